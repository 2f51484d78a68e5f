"""Keeps what a survey does not hold, such as ignored and large files, just before a command changes it.

Each file goes to the trash, and its old version is noted in `Originals`. How hard that is tried depends on
the file's area: data must be kept, build output is kept if it is cheap, and caches never are.
"""

import os
import stat
import time
from collections.abc import Container, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Literal

from tools.base.limits import MIB, ToolLimits
from tools.checkpoints.changes import version_of
from tools.checkpoints.git import repository_damage
from tools.checkpoints.git.objects import ObjectFiles, companion_files
from tools.checkpoints.records.originals import Originals
from tools.checkpoints.retention.trash_quota import TrashQuota
from tools.checkpoints.store.shadow_store import ShadowStore
from tools.checkpoints.survey.folder_kinds import AreaClassifier, DiskEntry
from tools.checkpoints.survey.stamps import Stamp, read_stamp, stamp_of
from tools.checkpoints.survey.survey import Survey
from tools.workspace.folders import Folders
from tools.workspace.write_observers import RefusedWriteError, WriteAttempt

# What is about to happen to a file's contents, which decides how they are kept.
# overwritten: they need a copy. So do those that move to where writes are not followed.
# removed: a hard link may do.
# stays: the file is only moved or given other permissions, so it needs an id but no copy.
Fate = Literal["overwritten", "removed", "stays"]

_Inode = tuple[int, int]

_REFUSAL = (
    "A change to {name} was refused, because it could not be undone: {why}. If it is meant, tell the user "
    'what would be lost for good, and send the command again with needs="unconfined" so that they are asked.'
)


class _CannotKeepError(Exception):
    """A file that must be kept cannot be. The message says why."""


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
        self._quota = TrashQuota(store, limits)

        # For each folder, this holds the stamps of the files that the survey copied.
        self._surveyed_stamps: dict[str, dict[str, Stamp]] = {}
        self._left_to_survey: set[str] = set()  # Paths whose first change found them as the survey has them.
        self._uncopied_inodes: set[_Inode] = set()  # Files that have only been moved so far.
        self._blobs_by_linked_inode: dict[_Inode, str] = {}  # Files that the trash has a hard link to.
        self._unkept_stamps: dict[str, Stamp] = {}  # Files that could not be kept, as they were then.
        self._object_files = ObjectFiles()
        self._repacked_repositories: set[str] = set()  # Their old objects may now be in new files.

    def watch_started(self) -> None:
        pass

    def before_write(self, write: WriteAttempt) -> None:
        """Keep what `write` would destroy. Raise RefusedWriteError if that fails and refusing is allowed."""
        path = self._spell_as_surveyed(write.path)
        if self.areas.classify_path(path).is_skipped:
            return

        entries = self._entries_affected(path, write)
        target = self._spell_as_surveyed(write.moves_to) if write.moves_to else None
        try:
            if not os.path.lexists(path):
                self._note_absent(path)
            self._keep_entries(entries, self._fate_of(write, target))
            if target is not None:
                self._note_move(entries, path, target)
        except _CannotKeepError as error:
            raise self._refusal(path, str(error)) from error
        finally:
            self.originals.save(is_urgent=any(entry.status.st_size > MIB for entry in entries))

    def keep_user_save(self, path: str) -> str:
        """Keep a file that someone else has saved since the command wrote it.

        Return its blob id, or an empty string if it is not kept.
        """
        entry = next(self.areas.walk(path), None)
        if entry is None or not entry.is_file:
            return ""

        try:
            if quota_problem := self._quota.reserve(entry.status.st_size):
                raise OSError(quota_problem)
            blob = self._put_in_trash(entry, "overwritten")
        except FileNotFoundError:
            return ""
        except OSError as error:
            if self._may_refuse and entry.area.kind == "data":
                raise self._refusal(path, _reason_for(error)) from error
            return ""

        self.originals.note_user_save(path, blob)
        self.originals.save(is_urgent=True)
        return blob

    def copy_in_advance(self, entries: Sequence[DiskEntry]) -> bool:
        """Copy `entries`, which may or may not be about to change. Return whether all of them are kept."""
        try:
            for entry in entries:
                blob = self._put_in_trash(entry, "overwritten")
                if version := version_of(entry.status.st_mode, blob):
                    self.originals.note_version(entry.path, version)
        except OSError:
            return False
        return True

    def finish(self) -> None:
        """Call this when the command has ended. It tidies up after the writes that did not happen."""
        for inode in list(self._blobs_by_linked_inode):
            with suppress(_CannotKeepError):
                self._replace_link_with_copy(inode)
        for path, stamp in self._unkept_stamps.items():
            if read_stamp(path) == stamp:
                self.originals.flag(path, "untouched")
        self.originals.save(is_urgent=True)

    def _entries_affected(self, path: str, write: WriteAttempt) -> list[DiskEntry]:
        """Return what is at `path`, with all below it if the write removes, replaces or moves the name."""
        entries = self.areas.walk(path)
        return list(entries if write.kind == "entry" else islice(entries, 1))

    def _fate_of(self, write: WriteAttempt, target: str | None) -> Fate:
        """Return what `write` does to the contents at its path. `target` is where they move, if they do."""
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

    def _keep_entries(self, entries: Sequence[DiskEntry], fate: Fate) -> None:
        """Keep each entry by the rule of its area. Data goes first, to have first call on the quota."""
        if fate == "overwritten" and self._may_refuse and any(map(self._is_new_hard_link, entries)):
            raise _CannotKeepError("it is a new hard link, through which another file would change")

        self._keep_data([entry for entry in entries if entry.area.kind == "data"], fate)
        for entry in entries:
            if entry.area.kind == "output":
                self._keep_build_output(entry, fate)
            elif entry.area.kind == "repository":
                self._keep_repository_file(entry, fate)

            if fate == "overwritten" and entry.inode in self._blobs_by_linked_inode:
                self._replace_link_with_copy(entry.inode)  # The write would reach the trash through the link.

    def _keep_data(self, entries: Sequence[DiskEntry], fate: Fate) -> None:
        """Keep the user's own files, with one reservation in the quota for all of them."""
        unkept = [entry for entry in entries if self._needs_keeping(entry, fate)]
        sizes = [entry.status.st_size for entry in unkept if entry.is_file]
        quota_problem = self._quota.reserve(sum(sizes), len(sizes)) if sizes else ""
        if quota_problem and self._may_refuse:
            raise _CannotKeepError(quota_problem)

        for entry in unkept:
            self._keep_and_note(entry, fate, is_required=True, quota_problem=quota_problem)

    def _keep_build_output(self, entry: DiskEntry, fate: Fate) -> None:
        """Keep build output while its quota lasts, and then give up on its whole folder."""
        if not self._needs_keeping(entry, fate):
            return
        if not entry.is_file or self._quota.reserve_for_output(entry.status.st_size):
            self._keep_and_note(entry, fate, is_required=False)
        else:
            self.originals.flag(entry.area.top, "abandoned")

    def _keep_repository_file(self, entry: DiskEntry, fate: Fate) -> None:
        """Keep an entry in a folder such as `.git`, and flag the repository if the write damages it.

        Git's ordinary work is kept too, since damage may yet follow, but it is never refused.
        """
        repository = entry.area.top
        if repository_damage.is_being_repacked(entry.path, repository, self.originals.versions):
            self._repacked_repositories.add(repository)
            self._keep_if_pruned(entry)
            return
        if self.originals.was_absent(entry.path):
            was_repacked = repository in self._repacked_repositories
            if was_repacked and repository_damage.is_object(entry.path, repository):
                self._keep_if_pruned(entry)
            return

        if fate == "stays":
            fate = "overwritten"
        is_damaging = entry.is_file and repository_damage.is_damaging(entry.path, repository)
        if self._needs_keeping(entry, fate):
            is_required = is_damaging or os.path.basename(repository) != ".git"
            quota_problem = self._quota.reserve(entry.status.st_size) if is_required and entry.is_file else ""
            self._keep_and_note(entry, fate, is_required=is_required, quota_problem=quota_problem)
        if is_damaging:
            self.originals.flag(repository, "damaged")

    def _keep_if_pruned(self, entry: DiskEntry) -> None:
        """Keep an object file, even a new one, unless the repository has all of its objects elsewhere."""
        paths = companion_files(entry.path)
        files = [file for path in paths for file in self.areas.walk(path)]
        is_kept_already = self.originals.flagged["pruned"].issuperset(paths)
        if is_kept_already or len(files) < len(paths) or not self._object_files.holds_only_copy(entry.path):
            return

        quota_problem = self._quota.reserve(sum(file.status.st_size for file in files), len(files))
        for file in files:
            if self.originals.versions.get(file.path) is None:
                self.originals.versions.pop(file.path, None)  # A new pack is to count as an original too.
                self._keep_and_note(file, "removed", is_required=True, quota_problem=quota_problem)
        for path in paths:
            self.originals.flag(path, "pruned")

    def _needs_keeping(self, entry: DiskEntry, fate: Fate) -> bool:
        """Whether `entry` has yet to be noted or kept. If the survey holds it, that is remembered."""
        if entry.inode in self._uncopied_inodes and fate != "stays":
            return True
        if entry.path in self.originals.versions or entry.path in self._left_to_survey:
            return False
        if self._is_held_by_survey(entry):
            self._left_to_survey.add(entry.path)
            return False
        return True

    def _is_held_by_survey(self, entry: DiskEntry) -> bool:
        """Whether the survey has a copy of `entry` as it is now."""
        folder = os.path.dirname(entry.path)
        listing = self.survey.get(folder)
        if listing is None:
            return False

        if folder not in self._surveyed_stamps:
            listed = zip(listing.paths, listing.stamps, listing.blobs, strict=True)
            self._surveyed_stamps[folder] = {path: stamp for path, stamp, blob in listed if blob}
        return self._surveyed_stamps[folder].get(entry.path) == stamp_of(entry.status)

    def _is_new_hard_link(self, entry: DiskEntry) -> bool:
        """Whether the command has given an older file this second name."""
        if entry.area.kind != "data" or not self.originals.was_absent(entry.path):
            return False
        if entry.path in self.originals.flagged["moved_to"]:
            return False
        return entry.is_file and entry.status.st_nlink > 1 and entry.status.st_mtime_ns < self._started_ns

    def _keep_and_note(
        self, entry: DiskEntry, fate: Fate, *, is_required: bool, quota_problem: str = ""
    ) -> None:
        """Put `entry` in the trash, and note it as its path's original if that has none yet.

        If that fails, or the quota has no room, a required entry raises _CannotKeepError where refusing is
        allowed. Any other is noted without its contents.
        """
        try:
            if quota_problem and entry.is_file:
                raise OSError(quota_problem)
            blob = self._put_in_trash(entry, fate)
        except FileNotFoundError:  # Another process has just removed it.
            return
        except OSError as error:
            if is_required and self._may_refuse:
                raise _CannotKeepError(_reason_for(error)) from error
            blob = ""
            self._unkept_stamps.setdefault(entry.path, stamp_of(entry.status))

        version = version_of(entry.status.st_mode, blob)
        if version and entry.path not in self.originals.versions:
            self.originals.note_version(entry.path, version)

    def _put_in_trash(self, entry: DiskEntry, fate: Fate) -> str:
        """Keep an entry's contents as `fate` requires. Return their id, which is empty for a folder."""
        if stat.S_ISLNK(entry.status.st_mode):
            blob = self._trash.add(os.fsencode(os.readlink(entry.path)))
        elif not entry.is_file:
            return ""
        elif fate == "stays":
            blob = self._trash.identify(entry.path)
            self._uncopied_inodes.add(entry.inode)
            return blob
        else:
            blob = self._trash.keep(entry.path, will_be_deleted=fate == "removed")
            self._uncopied_inodes.discard(entry.inode)
            if os.path.samestat(entry.status, self._trash.path_of(blob).stat()):
                self._blobs_by_linked_inode[entry.inode] = blob

        self.originals.note_added_to_trash(blob, is_hard_link=entry.inode in self._blobs_by_linked_inode)
        return blob

    def _replace_link_with_copy(self, inode: _Inode) -> None:
        """Give the trash its own copy of a file that it shares by a hard link."""
        try:
            self._trash.detach(self._blobs_by_linked_inode[inode])
        except OSError as error:
            if self._may_refuse:
                raise _CannotKeepError(_reason_for(error)) from error
        del self._blobs_by_linked_inode[inode]

    def _note_move(self, entries: Sequence[DiskEntry], source: str, target: str) -> None:
        """Note the new path of each moving entry, and flag those that get an old file of the workspace."""
        originals = self.originals
        for entry in entries:
            destination = target + entry.path.removeprefix(source)
            if entry.path != source:  # The watch reports the target itself.
                self._note_absent(destination)

            existed_before = (
                entry.path in self._left_to_survey or originals.versions.get(entry.path) is not None
            )
            if existed_before or entry.path in originals.flagged["moved_to"]:
                originals.flag(destination, "moved_to")

    def _note_absent(self, path: str) -> None:
        """Note that nothing was at `path` before the command, unless something else is known of it."""
        if path not in self.originals.versions and path not in self._left_to_survey:
            self.originals.note_version(path, None)

    def _refusal(self, path: str, why: str) -> RefusedWriteError:
        return RefusedWriteError(_REFUSAL.format(name=self._folders.display_name(Path(path)), why=why))

    def _spell_as_surveyed(self, real_path: str) -> str:
        """Return a real path as surveys spell it, which differs where a root lies behind a link."""
        return str(self._folders.to_user_spelling(Path(real_path)))


def _reason_for(error: OSError) -> str:
    return error.strerror or str(error)
