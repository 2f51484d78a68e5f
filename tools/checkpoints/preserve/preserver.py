"""Keeps what a survey does not hold, such as ignored and large files, just before a command changes it."""

import os
import stat
import time
from collections.abc import Container, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from tools.base.limits import MIB, ToolLimits
from tools.checkpoints.changes import version_of
from tools.checkpoints.git import repository_damage
from tools.checkpoints.git.objects import ObjectFiles, companion_files
from tools.checkpoints.records.originals import Originals
from tools.checkpoints.retention.trash_quota import TrashQuota
from tools.checkpoints.store.shadow_store import ShadowStore
from tools.checkpoints.survey.folder_kinds import Area, AreaClassifier
from tools.checkpoints.survey.survey import Stamp, Survey, stamp_of
from tools.workspace.folders import Folders
from tools.workspace.write_observers import RefusedWriteError, WriteAttempt

# What is about to happen to a file's contents. Those that stay need an id, but no copy. Those that move
# to where their writes are not followed count as overwritten.
Fate = Literal["overwritten", "removed", "stays"]

_REFUSAL = (
    "A change to {name} was refused, because it could not be undone: {why}. If it is meant, tell the user "
    'what would be lost for good, and send the command again with needs="unconfined" so that they are asked.'
)


class DiskEntry(NamedTuple):
    path: str
    status: os.stat_result
    area: Area

    @property
    def inode(self) -> tuple[int, int]:
        return self.status.st_dev, self.status.st_ino

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.status.st_mode)


class CannotKeepError(Exception):
    """Says why."""


class Preserver:
    """A WriteObserver for one command. Everything here blocks."""

    def __init__(
        self,
        store: ShadowStore,
        originals: Originals,
        folders: Folders,
        limits: ToolLimits,
        *,
        private: Container[str],
        survey: Survey,
        may_refuse: bool,
    ) -> None:
        """Unless it `may_refuse`, a write goes ahead even if what it replaces cannot be kept."""
        self.originals = originals
        self.areas = AreaClassifier(folders, private)
        self.survey = survey
        self._trash = store.trash
        self._folders = folders
        self._may_refuse = may_refuse
        self._started_ns = time.time_ns()
        self._room = TrashQuota(store, limits)
        self._surveyed: dict[str, dict[str, Stamp]] = {}  # by folder, the files that the survey holds
        self._held: set[str] = set()  # paths whose first change found them as the survey has them
        self._uncopied: set[tuple[int, int]] = set()  # inodes that have only been moved so far
        self._linked: dict[tuple[int, int], str] = {}  # inodes that the trash shares, and their ids
        self._unkept: dict[str, Stamp] = {}
        self._objects = ObjectFiles()
        self._repacked: set[str] = set()  # repositories whose old objects may now be in new files

    def watch_started(self) -> None:
        pass

    def before_write(self, write: WriteAttempt) -> None:
        path = self._respell(write.path)
        if self.areas.classify_path(path).is_skipped:
            return

        entries = self._entries_at(path, write)
        target = self._respell(write.moves_to) if write.moves_to else None
        try:
            if not os.path.lexists(path):
                self._note_absent(path)
            self.keep(entries, self._fate_of(write, target))
            if target is not None:
                self._note_move(entries, path, target)
        except CannotKeepError as error:
            raise self._refusal(path, error) from error
        finally:
            self.originals.save(is_urgent=any(entry.status.st_size > MIB for entry in entries))

    def keep_save(self, path: str) -> str:
        """Keep a file that someone else has saved since the command wrote it. Returns its id, or nothing."""
        found = next(self.areas.walk(path), None)
        if found is None or not (entry := DiskEntry(*found)).is_file:
            return ""
        try:
            if no_room := self._room.reserve(entry.status.st_size):
                raise OSError(no_room)
            blob = self._blob_of(entry, "overwritten")
        except FileNotFoundError:
            return ""
        except OSError as error:
            if self._may_refuse and entry.area.kind == "data":
                raise self._refusal(path, error.strerror or error) from error
            return ""

        self.originals.note_save(path, blob)
        self.originals.save(is_urgent=True)
        return blob

    def keep(self, entries: Sequence[DiskEntry], fate: Fate) -> None:
        """Raises CannotKeepError if it may refuse."""
        if fate == "overwritten" and self._may_refuse and any(map(self._is_new_link, entries)):
            raise CannotKeepError("it is a new hard link, through which another file would change")

        data = [entry for entry in entries if entry.area.kind == "data" and self._is_owed(entry, fate)]
        files = [entry for entry in data if entry.is_file]
        no_room = (
            self._room.reserve(sum(entry.status.st_size for entry in files), len(files)) if files else ""
        )
        if no_room and self._may_refuse:
            raise CannotKeepError(no_room)

        for entry in data:
            self._keep(entry, fate, no_room, is_vital=True)
        for entry in entries:
            if entry.area.kind == "output":
                self._keep_output(entry, fate)
            elif entry.area.kind == "repository":
                self._keep_in_repository(entry, fate)
            if fate == "overwritten" and entry.inode in self._linked:
                self._detach(entry.inode)

    def copy(self, entries: Sequence[DiskEntry]) -> bool:
        """Keep `entries`, which may or may not be about to change. Returns whether all of them are kept."""
        try:
            for entry in entries:
                if version := version_of(entry.status.st_mode, self._blob_of(entry, "overwritten")):
                    self.originals.note(entry.path, version)
        except OSError:
            return False
        return True

    def finish(self) -> None:
        """Call when the command has ended."""
        for inode in list(self._linked):
            with suppress(CannotKeepError):
                self._detach(inode)
        for path, stamp in self._unkept.items():
            with suppress(OSError):
                if stamp_of(os.lstat(path)) == stamp:
                    self.originals.flag(path, "untouched")
        self.originals.save(is_urgent=True)

    def _refusal(self, path: str, why: object) -> RefusedWriteError:
        return RefusedWriteError(_REFUSAL.format(name=self._folders.display_name(Path(path)), why=why))

    def _entries_at(self, path: str, write: WriteAttempt) -> list[DiskEntry]:
        found = self.areas.walk(path)
        if write.kind == "entry":
            return [DiskEntry(*each) for each in found]
        first = next(found, None)
        return [DiskEntry(*first)] if first else []

    def _fate_of(self, write: WriteAttempt, target: str | None) -> Fate:
        if write.kind == "contents" or write.moves_out:
            return "overwritten"
        if write.kind == "attributes":
            return "stays"
        if target is None:
            return "removed"
        target_area = self.areas.classify_path(target, is_folder=os.path.isdir(write.path))
        if target_area.is_skipped:
            return "overwritten"
        return "stays" if target_area.kind == "data" else "removed"

    def _is_owed(self, entry: DiskEntry, fate: Fate) -> bool:
        """Whether anything has yet to be noted or kept for `entry`."""
        if entry.inode in self._uncopied and fate != "stays":
            return True
        if entry.path in self.originals.versions or entry.path in self._held:
            return False
        if self._is_surveyed(entry):
            self._held.add(entry.path)
            return False
        return True

    def _is_new_link(self, entry: DiskEntry) -> bool:
        """Whether the command has given an older file this second name."""
        versions = self.originals.versions
        is_new = entry.path in versions and versions[entry.path] is None
        if not is_new or entry.area.kind != "data" or entry.path in self.originals.flagged["moved_to"]:
            return False
        return entry.is_file and entry.status.st_nlink > 1 and entry.status.st_mtime_ns < self._started_ns

    def _is_surveyed(self, entry: DiskEntry) -> bool:
        folder = os.path.dirname(entry.path)
        listing = self.survey.get(folder)
        if listing is None:
            return False
        if folder not in self._surveyed:
            listed = zip(listing.paths, listing.stamps, listing.blobs, strict=True)
            self._surveyed[folder] = {path: stamp for path, stamp, blob in listed if blob}
        return self._surveyed[folder].get(entry.path) == stamp_of(entry.status)

    def _keep_output(self, entry: DiskEntry, fate: Fate) -> None:
        if not self._is_owed(entry, fate):
            return
        if not entry.is_file or self._room.reserve_for_output(entry.status.st_size):
            self._keep(entry, fate, "", is_vital=False)
        else:
            self.originals.flag(entry.area.top, "abandoned")

    def _keep_in_repository(self, entry: DiskEntry, fate: Fate) -> None:
        """All is kept, since damage may yet follow. Only damage is refused."""
        repository, versions = entry.area.top, self.originals.versions
        is_new = entry.path in versions and versions[entry.path] is None
        if repository_damage.is_repacked(entry.path, repository, versions):
            self._repacked.add(repository)
            self._keep_pruned(entry)
            return
        if is_new:
            if repository in self._repacked and repository_damage.is_object(entry.path, repository):
                self._keep_pruned(entry)
            return
        if fate == "stays":
            fate = "overwritten"

        is_damaging = entry.is_file and repository_damage.is_damaging(entry.path, repository)
        if self._is_owed(entry, fate):
            is_vital = is_damaging or os.path.basename(repository) != ".git"
            no_room = self._room.reserve(entry.status.st_size) if is_vital and entry.is_file else ""
            self._keep(entry, fate, no_room, is_vital=is_vital)
        if is_damaging:
            self.originals.flag(repository, "damaged")

    def _keep_pruned(self, entry: DiskEntry) -> None:
        """Keep an object file, even a new one, unless the repository has all of its objects elsewhere."""
        paths = companion_files(entry.path)
        files = [DiskEntry(*found) for path in paths for found in self.areas.walk(path)]
        is_kept = self.originals.flagged["pruned"].issuperset(paths)
        if is_kept or len(files) < len(paths) or not self._objects.holds_only_copy(entry.path):
            return

        no_room = self._room.reserve(sum(file.status.st_size for file in files), len(files))
        for file in files:
            if self.originals.versions.get(file.path) is None:
                self.originals.versions.pop(file.path, None)
                self._keep(file, "removed", no_room, is_vital=True)
        for path in paths:
            self.originals.flag(path, "pruned")

    def _keep(self, entry: DiskEntry, fate: Fate, no_room: str, *, is_vital: bool) -> None:
        try:
            if no_room and entry.is_file:
                raise OSError(no_room)
            blob = self._blob_of(entry, fate)
        except FileNotFoundError:  # Another process has just removed it.
            return
        except OSError as error:
            if is_vital and self._may_refuse:
                raise CannotKeepError(error.strerror or str(error)) from error
            blob = ""
            self._unkept.setdefault(entry.path, stamp_of(entry.status))

        version = version_of(entry.status.st_mode, blob)
        if version and entry.path not in self.originals.versions:
            self.originals.note(entry.path, version)

    def _blob_of(self, entry: DiskEntry, fate: Fate) -> str:
        if stat.S_ISLNK(entry.status.st_mode):
            blob = self._trash.add(os.fsencode(os.readlink(entry.path)))
        elif not entry.is_file:
            return ""
        elif fate == "stays":
            blob = self._trash.identify(entry.path)
            self._uncopied.add(entry.inode)
            return blob
        else:
            blob = self._trash.keep(entry.path, is_leaving=fate == "removed")
            self._uncopied.discard(entry.inode)
            if os.path.samestat(entry.status, self._trash.path_of(blob).stat()):
                self._linked[entry.inode] = blob
        self.originals.note_kept(blob, is_link=entry.inode in self._linked)
        return blob

    def _detach(self, inode: tuple[int, int]) -> None:
        try:
            self._trash.detach(self._linked[inode])
        except OSError as error:
            if self._may_refuse:
                raise CannotKeepError(error.strerror or str(error)) from error
        del self._linked[inode]

    def _note_move(self, entries: Sequence[DiskEntry], source: str, target: str) -> None:
        originals = self.originals
        for entry in entries:
            destination = target + entry.path.removeprefix(source)
            if entry.path != source:  # The watch reports the target itself.
                self._note_absent(destination)
            was_here = entry.path in self._held or originals.versions.get(entry.path) is not None
            if was_here or entry.path in originals.flagged["moved_to"]:
                originals.flag(destination, "moved_to")

    def _note_absent(self, path: str) -> None:
        if path not in self.originals.versions and path not in self._held:
            self.originals.note(path, None)

    def _respell(self, path: str) -> str:
        return str(self._folders.to_user_spelling(Path(path)))
