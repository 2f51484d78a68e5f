"""Joins what two surveys show of a command with what was kept for it in the trash. This blocks."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tools.base.limits import ToolLimits
from tools.checkpoints.changes import PathChange, PathVersion, version_of
from tools.checkpoints.git import repository_damage
from tools.checkpoints.git.objects import ObjectFiles, companion_files
from tools.checkpoints.git.reflog import explains_new_repository
from tools.checkpoints.records.originals import Originals
from tools.checkpoints.retention.trash_quota import MAX_OUTPUT_FILES
from tools.checkpoints.store.trash import Trash
from tools.checkpoints.survey.creation_time import was_created_before
from tools.checkpoints.survey.folder_kinds import AreaClassifier

REWRITTEN_BY_EDITORS = ("index", "FETCH_HEAD")  # in a repository

_NOT_LOOKED_INTO = PathVersion("ignored")


@dataclass
class ChangeCompleter:
    trash: Trash
    originals: Originals
    areas: AreaClassifier  # not yet used, so that it judges folders as the command has left them
    limits: ToolLimits
    started_ns: int
    was_watched: bool
    command: str = ""  # its text, if that is known
    copies_results: bool = False  # The workspace is a copy, and will be gone when its changes are merged.
    _changes: dict[str, PathChange] = field(default_factory=dict)
    _copied: list[str] = field(default_factory=list)
    _new_bytes: int = 0

    def complete(self, surveyed: Iterable[PathChange]) -> list[PathChange]:
        """All that the command changed, given the differences between the surveys."""
        self._changes = {change.path: change for change in surveyed}
        untouched = self.originals.flagged["untouched"]
        befores = {
            path: version for path, version in self.originals.versions.items() if path not in untouched
        }
        if not self.was_watched:
            befores = dict.fromkeys(self._unlisted(), None) | befores
        self._drop_explained_marks(befores)

        in_repositories, created = defaultdict(list), defaultdict(list)
        for path, before in befores.items():
            area = self.areas.classify_path(path, is_folder=os.path.isdir(path) or _is_folder(before))
            if area.kind == "repository":
                in_repositories[area.top].append(path)
            elif before is not None:
                self._compare(path, before)
            elif area.is_skipped:
                self._mark_if_new(area.top, befores)
            elif not self._is_new_in_survey(path) and os.path.lexists(path):
                created[area.top].append(path)

        for top, paths in created.items():
            self._add_created(top, paths)
        for repository, paths in in_repositories.items():
            self._add_damage(repository, {path: befores[path] for path in paths})
        for top in self.originals.flagged["abandoned"]:
            self._changes[top] = PathChange(
                top, _NOT_LOOKED_INTO, _NOT_LOOKED_INTO if os.path.isdir(top) else None
            )
        self._identify_large_results(befores)
        self._spare_arrivals()

        self.trash.sync(self._copied)
        return [change for _, change in sorted(self._changes.items())]

    def _unlisted(self) -> list[str]:
        """Without a watch, new files are found by looking."""
        new_folders = [
            change.path
            for change in self._changes.values()
            if change.after == _NOT_LOOKED_INTO and change.before is None
        ]
        folders = [*self.originals.flagged["listed"], *new_folders]
        return [path for folder in folders for path, _, _ in self.areas.walk(folder)]

    def _drop_explained_marks(self, paths: Iterable[str]) -> None:
        """A survey only marks an ignored folder as changed. That can go where its files are known."""
        known = set()
        for path in paths:
            while path not in known:
                known.add(path)
                path = os.path.dirname(path)

        for path, change in list(self._changes.items()):
            is_mark = _NOT_LOOKED_INTO in (change.before, change.after)
            if is_mark and path in known and self.areas.classify_folder(path).is_undoable:
                del self._changes[path]

    def _is_new_in_survey(self, path: str) -> bool:
        change = self._changes.get(path)
        return change is not None and change.before is None

    def _mark_if_new(self, folder: str, befores: dict[str, PathVersion | None]) -> None:
        if folder in befores and befores[folder] is None and os.path.isdir(folder):
            self._changes[folder] = PathChange(folder, None, _NOT_LOOKED_INTO)

    def _add_created(self, output_folder: str, paths: list[str]) -> None:
        """`output_folder` is empty for files that are not build output."""
        if len(paths) <= (MAX_OUTPUT_FILES if output_folder else self.limits.checkpoint_files):
            for path in paths:
                self._compare(path, None)
        else:
            folder = output_folder or os.path.commonpath(paths)
            self._changes[folder] = PathChange(folder, _NOT_LOOKED_INTO, _NOT_LOOKED_INTO)

    def _add_damage(self, repository: str, befores: dict[str, PathVersion | None]) -> None:
        """New objects stay, since they do no harm and the user may come to build on them."""
        if repository in befores and befores[repository] is None:
            self._mark_if_new(repository, befores)
            if self._holds_work_of_others(repository):
                # Undo removes only a repository that is marked as new.
                self._changes[repository] = PathChange(repository, _NOT_LOOKED_INTO, _NOT_LOOKED_INTO)
            return
        is_flagged = repository in self.originals.flagged["damaged"]
        if self.was_watched and not is_flagged and os.path.isdir(repository):
            for path in self.originals.flagged["pruned"].intersection(befores):
                self._compare(path, befores[path])
            return

        compared = (PathChange(path, before, self._look(path, before)) for path, before in befores.items())
        changes = [change for change in compared if change.before != change.after]
        if not is_flagged and not repository_damage.shows_damage(repository, changes):
            self._add_pruned(repository, changes)
            return
        self._changes.pop(repository, None)
        for change in changes:
            if change.before or "objects" not in Path(change.path).relative_to(repository).parts:
                self._changes[change.path] = change

    def _holds_work_of_others(self, repository: str) -> bool:
        """Whether a new repository may hold something that the command did not make, such as a commit."""
        files = {
            path: status
            for path, status, _ in self.areas.walk(repository)
            if stat.S_ISREG(status.st_mode) and os.path.basename(path) not in REWRITTEN_BY_EDITORS
        }
        if self.was_watched:
            return any(path not in self.originals.versions for path in files)
        if all(status.st_mtime_ns < self.started_ns for status in files.values()):  # It was only moved.
            return False
        return not explains_new_repository(self.command, self.started_ns, Path(repository).parent)

    def _add_pruned(self, repository: str, changes: list[PathChange]) -> None:
        """Without a watch, all the object files were kept in advance. Most have only been packed anew."""
        gone = {
            change.path: change.before
            for change in changes
            if change.before and not change.after and repository_damage.is_object(change.path, repository)
        }
        objects = ObjectFiles()
        for path, before in gone.items():
            index = gone.get(companion_files(path)[-1], before)
            if objects.holds_only_copy(path, self.trash.path_of(index.blob)):
                self._changes[path] = PathChange(path, before, None)

    def _compare(self, path: str, before: PathVersion | None) -> None:
        surveyed = self._changes.get(path)
        if surveyed and surveyed.after and surveyed.after.blob:
            after: PathVersion | None = surveyed.after
        else:
            after = self._look(path, before)

        if before == after and (before is None or before.is_known):
            self._changes.pop(path, None)
        else:
            self._changes[path] = PathChange(path, before, after)

    def _identify_large_results(self, done: dict[str, PathVersion | None]) -> None:
        for path, change in self._changes.items():
            is_unknown = change.after is not None and change.after.kind == "file" and not change.after.blob
            is_unexamined = path not in done or change.before is None
            if is_unknown and is_unexamined and self.areas.classify_path(path).kind != "private":
                self._changes[path] = PathChange(path, change.before, self._look(path, change.before))

    def _spare_arrivals(self) -> None:
        """An old file that was moved here from out of sight may be the only copy."""
        accounted_for = self.originals.blobs() | {c.before.blob for c in self._changes.values() if c.before}
        moved_within = self.originals.flagged["moved_to"]
        for path, change in self._changes.items():
            is_noted = path in self.originals.versions or not self.was_watched
            if not is_noted or path in moved_within or change.before is not None or change.after is None:
                continue
            is_foreign = change.after.kind == "file" and change.after.blob not in accounted_for
            if is_foreign and was_created_before(path, self.started_ns):
                self._changes[path] = PathChange(path, PathVersion("file"), change.after)

    def _look(self, path: str, before: PathVersion | None) -> PathVersion | None:
        try:
            status = os.lstat(path)
        except OSError:
            return None
        try:
            blob = self._blob_at(path, status, is_new=before is None)
        except OSError:
            blob = ""
        return version_of(status.st_mode, blob)

    def _blob_at(self, path: str, status: os.stat_result, *, is_new: bool) -> str:
        if stat.S_ISLNK(status.st_mode):
            self._copied.append(self.trash.add(os.fsencode(os.readlink(path))))
            return self._copied[-1]

        # What would not fit in the trash is not worth reading, since undo could not keep it for redo.
        size = status.st_size + (self._new_bytes if is_new else 0)
        if not stat.S_ISREG(status.st_mode) or size > self.limits.trash_bytes:
            return ""
        if is_new:
            self._new_bytes = size
        if not self.copies_results:
            return self.trash.identify(path)
        self._copied.append(self.trash.keep(path))
        return self._copied[-1]


def _is_folder(version: PathVersion | None) -> bool:
    return version is not None and version.kind == "folder"
