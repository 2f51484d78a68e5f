"""What the file tools' moves and deletions change, and whether that can be undone. This blocks."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tools.base.limits import ToolLimits
from tools.checkpoints.changes import IGNORED_FOLDER, FileChange, FileVersion, read_version
from tools.checkpoints.preserve.preserver import Preserver
from tools.checkpoints.records.originals import Originals
from tools.checkpoints.retention.trash_quota import TrashQuota
from tools.checkpoints.store.shadow_store import ShadowStore
from tools.checkpoints.survey.differences import compare_surveys
from tools.checkpoints.survey.folder_kinds import AreaClassifier
from tools.checkpoints.survey.private_paths import PrivatePaths
from tools.checkpoints.survey.survey import Survey, Surveyor, TooManyFilesError
from tools.workspace.folders import Folders
from tools.workspace.write_observers import WriteAttempt


def why_not_undoable(store: ShadowStore, path: Path, areas: AreaClassifier, limits: ToolLimits) -> str:
    """Return why undo could not bring back what is at `path`, or an empty string if it could."""
    sizes = {
        entry.path: entry.status.st_size
        for entry in areas.walk(str(path))
        if stat.S_ISREG(entry.status.st_mode) and entry.area.kind != "output"
    }
    if not all(os.access(file, os.R_OK) for file in sizes):
        return "it cannot be read"

    total_bytes = sum(sizes.values())
    if total_bytes <= limits.checkpoint_file_bytes and len(sizes) <= limits.checkpoint_files:
        return ""
    if not store.trash.has_disk_space_for(path, total_bytes):
        return "the disk has no room for a copy"
    return TrashQuota(store, limits).reserve(total_bytes, len(sizes))


@dataclass
class Relocation:
    """A move, or a deletion if `target` is None. Call `plan` before making it, and `finish` after."""

    source: Path
    target: Path | None
    folders: Folders
    limits: ToolLimits
    private: PrivatePaths
    _preserver: Preserver | None = None

    def plan(self, store: ShadowStore, stop: Callable[[], bool]) -> list[FileChange]:
        """Keep what is at the source, and return the changes that the move or deletion will make."""
        source = str(self.source)
        version, data = read_version(source, self.limits.checkpoint_file_bytes)
        old_versions = {source: version}
        if data is not None:
            store.put([data])
        elif version is not None:
            old_versions |= self._keep_folder_or_large_file(store, stop)

        removals = [FileChange(path, before, None) for path, before in old_versions.items()]
        if self.target is None:
            return removals
        return [*removals, *missing_parent_folders(self.target), *self._changes_at(self.target, removals)]

    def finish(self) -> None:
        if self._preserver:
            self._preserver.finish()

    def _keep_folder_or_large_file(
        self, store: ShadowStore, stop: Callable[[], bool]
    ) -> dict[str, FileVersion | None]:
        """Put the source's small files in the store and the rest in the trash. Return each path's version."""
        survey = Survey()
        with suppress(TooManyFilesError):
            survey = Surveyor(store, self.limits, self.private, {}, stop).take([self.source])

        originals = Originals(store.trash)
        self._preserver = Preserver(
            store,
            originals,
            self.folders,
            self.limits,
            private=self.private.never_copied,
            survey=survey,
            may_refuse=False,  # The gate has asked about whatever does not fit.
        )
        moves_to = None if self.target is None else str(self.target)
        self._preserver.before_write(WriteAttempt(str(self.source), "entry", moves_to))

        surveyed = {change.path: change.before for change in compare_surveys(survey, {}, 0)}
        trashed = {path: version for path, version in originals.versions.items() if version}
        return surveyed | trashed

    def _changes_at(self, target: Path, removals: list[FileChange]) -> list[FileChange]:
        """Return the creation below `target` of each path that leaves the source.

        A repository counts as one ignored folder, so that undo does not take it apart at its new place,
        where the user may commit to it.
        """
        areas = AreaClassifier(self.folders)
        creations = []
        for removal in removals:
            is_in_repository = areas.classify_path(removal.path).kind == "repository"
            if is_in_repository and removal.path != str(self.source):
                continue

            is_folder = removal.before is not None and removal.before.kind == "folder"
            is_repository = is_folder and areas.classify_folder(removal.path).kind == "repository"
            new_path = target / Path(removal.path).relative_to(self.source)
            creations.append(
                FileChange(str(new_path), None, IGNORED_FOLDER if is_repository else removal.before)
            )
        return creations


def missing_parent_folders(path: Path) -> list[FileChange]:
    """Return the creation of each folder above `path` that does not exist yet, outermost first."""
    missing = [parent for parent in path.parents if not os.path.lexists(parent)]
    return [FileChange(str(parent), None, FileVersion("folder")) for parent in reversed(missing)]
