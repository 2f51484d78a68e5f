"""What the file tools' moves and deletions change, and whether that can be undone. This blocks."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tools.base.limits import ToolLimits
from tools.checkpoints.changes import PathChange, PathVersion, read_version
from tools.checkpoints.preserve.preserver import Preserver
from tools.checkpoints.records.originals import Originals
from tools.checkpoints.retention.trash_quota import TrashQuota
from tools.checkpoints.store.shadow_store import ShadowStore
from tools.checkpoints.survey import survey
from tools.checkpoints.survey.folder_kinds import AreaClassifier
from tools.checkpoints.survey.private_paths import PrivatePaths
from tools.checkpoints.survey.survey import Survey, Surveyor, TooManyFilesError
from tools.workspace.folders import Folders
from tools.workspace.write_observers import WriteAttempt


def why_not_undoable(store: ShadowStore, path: Path, areas: AreaClassifier, limits: ToolLimits) -> str:
    """Empty if what is at `path` could be brought back after being replaced, moved or deleted."""
    sizes = {
        name: status.st_size
        for name, status, area in areas.walk(str(path))
        if stat.S_ISREG(status.st_mode) and area.kind != "output"
    }
    if not all(os.access(name, os.R_OK) for name in sizes):
        return "it cannot be read"

    total = sum(sizes.values())
    if total <= limits.checkpoint_file_bytes and len(sizes) <= limits.checkpoint_files:
        return ""
    if not store.trash.has_disk_space_for(path, total):
        return "the disk has no room for a copy"
    return TrashQuota(store, limits).reserve(total, len(sizes))


@dataclass
class Relocation:
    """A move, or with no `target` a deletion. Call `plan` before it and `finish` after."""

    source: Path
    target: Path | None
    folders: Folders
    limits: ToolLimits
    private: PrivatePaths
    _preserver: Preserver | None = None

    def plan(self, store: ShadowStore, stop: Callable[[], bool]) -> list[PathChange]:
        source = str(self.source)
        version, data = read_version(source, self.limits.checkpoint_file_bytes)
        befores = {source: version}
        if data is not None:
            store.put([data])
        elif version is not None:
            befores |= self._keep(store, stop)

        gone = [PathChange(path, before, None) for path, before in befores.items()]
        if self.target is None:
            return gone
        return [*gone, *missing_parent_folders(self.target), *self._arrivals(gone, self.target)]

    def finish(self) -> None:
        if self._preserver:
            self._preserver.finish()

    def _keep(self, store: ShadowStore, stop: Callable[[], bool]) -> dict[str, PathVersion | None]:
        within = Survey()
        with suppress(TooManyFilesError):
            within = Surveyor(store, self.limits, self.private, {}, stop).take([self.source])

        originals = Originals(store.trash)
        self._preserver = Preserver(
            store,
            originals,
            self.folders,
            self.limits,
            private=self.private.never_copied,
            survey=within,
            may_refuse=False,  # The gate has asked about whatever does not fit.
        )
        moves_to = None if self.target is None else str(self.target)
        self._preserver.before_write(WriteAttempt(str(self.source), "entry", moves_to))

        surveyed = {change.path: change.before for change in survey.differences(within, {}, 0)}
        return surveyed | {path: version for path, version in originals.versions.items() if version}

    def _arrivals(self, gone: list[PathChange], target: Path) -> list[PathChange]:
        """A repository is not taken apart at its new place, where the user may commit to it."""
        areas, arrivals = AreaClassifier(self.folders), []
        for change in gone:
            if areas.classify_path(change.path).kind == "repository" and change.path != str(self.source):
                continue
            is_folder = change.before is not None and change.before.kind == "folder"
            is_repository = is_folder and areas.classify_folder(change.path).kind == "repository"
            path = target / Path(change.path).relative_to(self.source)
            arrivals.append(
                PathChange(str(path), None, PathVersion("ignored") if is_repository else change.before)
            )
        return arrivals


def missing_parent_folders(path: Path) -> list[PathChange]:
    missing = [parent for parent in path.parents if not os.path.lexists(parent)]
    return [PathChange(str(parent), None, PathVersion("folder")) for parent in reversed(missing)]
