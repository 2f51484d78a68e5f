"""Tells, for one path, a command's writes from anyone else's.

The watch reports each system call of the command before it is made. inotify reports everyone's afterwards,
without saying whose they are. So an event that no report has announced is someone else's.
"""

import time
from dataclasses import dataclass, field

from tools.checkpoints.commands import inotify
from tools.checkpoints.survey.file_state import ABSENT, FileState

# A call that has caused no event for this long has failed, and a later event is not surely its own.
CALL_DELAY_NS = 2_000_000_000

_ENTRY_EVENTS = inotify.CREATE | inotify.DELETE | inotify.MOVED_FROM | inotify.MOVED_TO
CHANGE_EVENTS = _ENTRY_EVENTS | inotify.MODIFY | inotify.CLOSE_WRITE


@dataclass
class FileActivity:
    """One step of a command on a path: from its first call until it has finished with the file."""

    announced: dict[str, int] = field(default_factory=dict)  # the kinds of write that are to come, and since
    announced_state: FileState = ABSENT  # the file at the latest announcement
    writers: int = 0  # the command's open descriptors that can write
    handles: int = 0  # everyone's open descriptors
    other_handles: int = 0  # those that the command did not open for writing
    was_opened: bool = False  # by the command, for writing
    is_shared: bool = False
    is_doubt_logged: bool = False
    may_hold_save: bool = False  # of someone else's, of which there is no copy yet
    has_kept_save: bool = False

    @property
    def has_finished(self) -> bool:
        return not self.announced and not self.writers

    @property
    def is_in_doubt(self) -> bool:
        """If the file is still open, the last writer to close it may not have been the command."""
        return self.is_shared or (self.has_finished and self.handles > 0)

    @property
    def ends_in_doubt(self) -> bool:
        """At the command's end. inotify reports two closes in a row as one, which can hide another writer."""
        return self.is_shared or (self.is_in_doubt and (self.may_hold_save or self.has_kept_save))

    def announce(self, kind: str, state: FileState) -> None:
        """An earlier call that has caused no event has failed."""
        self.announced = {kind: time.time_ns()}
        self.announced_state = state

    def take_event(self, mask: int) -> None:
        if mask & inotify.OPEN:
            self.handles += 1
            if self._claim("contents"):
                self.writers += 1
                self.was_opened = True
            else:
                self.other_handles += 1
        elif mask & inotify.CLOSE_NOWRITE:
            self.handles = max(self.handles - 1, self.writers)
            self.other_handles = max(self.other_handles - 1, 0)
        elif mask & inotify.CLOSE_WRITE:
            self.is_shared |= self.writers == 0
            self.writers = max(self.writers - 1, 0)
            self.handles = max(self.handles - 1, 0)
            self.may_hold_save |= self.other_handles > 0
            self.other_handles = max(self.other_handles - 1, 0)
        elif mask & inotify.ATTRIB:
            self._claim("attributes")
        elif mask & (inotify.MODIFY | inotify.CREATE) and "contents" in self.announced:
            pass  # Opening a file can create or truncate it first.
        elif mask & inotify.MODIFY:
            # To set the time of a new folder or link counts as modifying it.
            self.is_shared |= self.writers == 0 and self.was_opened
        elif mask & _ENTRY_EVENTS:
            self.may_hold_save = not self._claim("entry")
            self.is_shared |= self.may_hold_save
            self.writers = self.handles = self.other_handles = (
                0  # They belong to the file that had this name.
            )

    def take_over(self, source: "FileActivity") -> None:
        """The file of `source` has been renamed to this path."""
        self.writers = source.writers
        self.handles = source.handles
        self.is_shared |= source.is_shared

    def explains(self, state: FileState, *, has_events: bool) -> bool:
        """Whether the file's state at the command's end is as the command left it."""
        if not self.announced:
            return True
        if has_events:  # The last call caused none, so it failed.
            return state.is_same_as(self.announced_state)
        return state.changed_ns < max(self.announced.values()) + CALL_DELAY_NS

    def _claim(self, kind: str) -> bool:
        """Whether the command has announced such a write."""
        since_ns = self.announced.pop(kind, None)
        return since_ns is not None and time.time_ns() < since_ns + CALL_DELAY_NS
