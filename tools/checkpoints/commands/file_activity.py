"""Tells, for one path, a command's writes from anyone else's.

The watch announces each system call of the command before it is made. inotify reports everyone's afterwards,
without saying whose they are. So an event that was not announced is someone else's.
"""

import time
from dataclasses import dataclass, field

from tools.checkpoints.commands import inotify
from tools.checkpoints.survey.file_state import ABSENT, FileState

# A call that has caused no event for this long has failed, and a later event is not surely its own.
_MAX_EVENT_DELAY_NS = 2_000_000_000

_ENTRY_EVENTS = inotify.CREATE | inotify.DELETE | inotify.MOVED_FROM | inotify.MOVED_TO
CHANGE_EVENTS = _ENTRY_EVENTS | inotify.MODIFY | inotify.CLOSE_WRITE


@dataclass
class FileActivity:
    """One step of a command on a path: from its first call until it has finished with the file.

    An event says that the file was opened or closed, but not by whom, so open descriptors are counted.
    """

    # The kind of write that the command has announced and no event has confirmed yet, and when it did.
    pending_writes: dict[str, int] = field(default_factory=dict)
    state_when_announced: FileState = ABSENT

    all_descriptors: int = 0  # Everyone's that are open.
    command_writers: int = 0  # Those that the command opened for writing.
    unannounced_descriptors: int = 0  # The rest: the command's for reading, and other programs'.
    was_opened_by_command: bool = False  # Only an opening for writing counts.

    is_shared: bool = False  # Someone else has written the file during the step.
    is_doubt_logged: bool = False
    may_hold_unkept_save: bool = False  # The file may hold someone else's save, of which there is no copy.
    has_kept_save: bool = False

    @property
    def has_finished(self) -> bool:
        """Whether the command has no call under way, and no descriptor that can write the file."""
        return not self.pending_writes and not self.command_writers

    @property
    def is_in_doubt(self) -> bool:
        """Whether someone else may have written the file.

        If it is still open, the last writer to close it may not have been the command.
        """
        return self.is_shared or (self.has_finished and self.all_descriptors > 0)

    @property
    def is_in_doubt_at_exit(self) -> bool:
        """Whether someone else may have written the file, asked once the command has ended.

        inotify reports two closes in a row as one, which can hide another writer.
        """
        return self.is_shared or (self.is_in_doubt and (self.may_hold_unkept_save or self.has_kept_save))

    def announce(self, kind: str, state: FileState) -> None:
        """Note a write that the command is about to make. An earlier one without an event has failed."""
        self.pending_writes = {kind: time.time_ns()}
        self.state_when_announced = state

    def apply_event(self, mask: int) -> None:
        """Update the counts and doubts with one inotify event about the path."""
        if mask & inotify.OPEN:
            self._on_open()
        elif mask & inotify.CLOSE_NOWRITE:
            self._on_reader_close()
        elif mask & inotify.CLOSE_WRITE:
            self._on_writer_close()
        elif mask & inotify.ATTRIB:
            self._confirm_pending("attributes")
        elif mask & (inotify.MODIFY | inotify.CREATE) and "contents" in self.pending_writes:
            pass  # Opening a file can create or truncate it first.
        elif mask & inotify.MODIFY:
            # To set the time of a new folder or link counts as modifying it, though it is never opened.
            if self.command_writers == 0 and self.was_opened_by_command:
                self.is_shared = True
        elif mask & _ENTRY_EVENTS:
            self._on_entry_change()

    def inherit_from(self, source: "FileActivity") -> None:
        """Take over the descriptors and doubts of a file that has been renamed to this path."""
        self.command_writers = source.command_writers
        self.all_descriptors = source.all_descriptors
        if source.is_shared:
            self.is_shared = True

    def explains(self, state: FileState, *, has_all_events: bool) -> bool:
        """Whether the command's own calls account for `state`, which is the file at the command's end."""
        if not self.pending_writes:
            return True
        if has_all_events:  # The last call caused none, so it failed.
            return state.is_same_as(self.state_when_announced)
        return state.changed_ns < max(self.pending_writes.values()) + _MAX_EVENT_DELAY_NS

    def _on_open(self) -> None:
        self.all_descriptors += 1
        if self._confirm_pending("contents"):
            self.command_writers += 1
            self.was_opened_by_command = True
        else:
            self.unannounced_descriptors += 1

    def _on_reader_close(self) -> None:
        # The counts have floors, since the file may have been opened before the step began.
        self.all_descriptors = max(self.all_descriptors - 1, self.command_writers)
        self.unannounced_descriptors = max(self.unannounced_descriptors - 1, 0)

    def _on_writer_close(self) -> None:
        """Count the close of a descriptor that could write, which may be anyone's that is open."""
        if self.command_writers == 0:
            self.is_shared = True
        if self.unannounced_descriptors > 0:
            self.may_hold_unkept_save = True

        self.command_writers = max(self.command_writers - 1, 0)
        self.all_descriptors = max(self.all_descriptors - 1, 0)
        self.unannounced_descriptors = max(self.unannounced_descriptors - 1, 0)

    def _on_entry_change(self) -> None:
        """Handle the creation, deletion or renaming of the path."""
        is_someone_elses = not self._confirm_pending("entry")
        self.may_hold_unkept_save = is_someone_elses
        if is_someone_elses:
            self.is_shared = True

        # The open descriptors belong to the file that had this name.
        self.command_writers = 0
        self.all_descriptors = 0
        self.unannounced_descriptors = 0

    def _confirm_pending(self, kind: str) -> bool:
        """Use up the command's announcement of such a write. Return whether there was a recent one."""
        announced_ns = self.pending_writes.pop(kind, None)
        return announced_ns is not None and time.time_ns() < announced_ns + _MAX_EVENT_DELAY_NS
