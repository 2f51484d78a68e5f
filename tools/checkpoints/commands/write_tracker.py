"""Follows a running command's writes, and logs each file as the command finds it and as it leaves it."""

import logging
import os
import select
import threading
import time
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from tools.base.git_blob import blob_id
from tools.checkpoints.changes import read_content
from tools.checkpoints.commands import inotify
from tools.checkpoints.commands.file_activity import CHANGE_EVENTS, FileActivity
from tools.checkpoints.commands.inotify import Inotify, InotifyEvent
from tools.checkpoints.preserve.preserver import Preserver
from tools.checkpoints.records.write_log import WriteLog
from tools.checkpoints.survey.file_state import ABSENT, FileState
from tools.checkpoints.survey.index import CoverageForecast, SurveyIndex
from tools.checkpoints.survey.survey import MODE, SIZE, Survey, list_folder, read_stamps
from tools.workspace.write_observers import WriteAttempt

log = logging.getLogger(__name__)

# A copy of what the command left lets undo merge a later save of the user's. Without one, undo asks.
_COPIED_BYTES_PER_FILE = 1024 * 1024
_COPIED_BYTES_IN_ALL = 32 * 1024 * 1024
_POLL_MS = 100
_PAUSE_S = 0.002  # In a burst of writes, each takes the events of the one before, with no switch of threads.


class WriteTracker:
    """A WriteObserver. Call `finish` when the command has ended."""

    def __init__(
        self,
        write_log: WriteLog,
        before: Survey,
        roots: Sequence[str],
        excluded: Container[str],
        max_file_bytes: int,
        preserver: Preserver,
    ) -> None:
        self.nested_commands = 0  # While one runs, the writes are its own, and it logs them itself.
        self._log = write_log
        self._before = SurveyIndex(before)
        self._coverage = CoverageForecast(before, roots, excluded)
        self._roots = {os.path.join(os.path.realpath(root), ""): root for root in roots}
        self._excluded = excluded
        self._preserver = preserver
        self._areas = preserver.areas
        self._max_file_bytes = max_file_bytes

        self._lock = threading.Lock()
        self._has_finished = False
        self._events: Inotify | None = None
        self._active: dict[str, FileActivity] = {}
        self._left: dict[str, FileState] = {}
        self._written_by_others: set[str] = set()  # since the command left them
        self._moving_with: dict[str, list[str]] = {}  # by the folder that is about to move
        self._last_move = (0, FileActivity())  # its cookie, and the activity at its source
        self._skipped_folders: set[str] = set()
        self._copied_bytes: Counter[str] = Counter()
        self._room_bytes = _COPIED_BYTES_IN_ALL

    def watch_started(self) -> None:
        with self._lock:
            if not self._has_finished:
                self._log.add("watched")

    def before_write(self, write: WriteAttempt) -> None:
        path = self._in_workspace(write.path)
        with self._lock:
            if self._has_finished or self.nested_commands or not self._is_covered(path):
                return

            self._watch(os.path.dirname(path))
            self._catch_up()
            if write.kind != "attributes" and write.moves_to is None:
                self._keep_save(path, is_removal=write.kind == "entry")
            self._announce(path, write.kind)
            if write.moves_to is not None and self._is_covered_folder(path):
                self._announce_folder_move(path, self._in_workspace(write.moves_to))

    def finish(self) -> None:
        with self._lock:
            self._catch_up()
            self._has_finished = True
            has_events = self._events is not None and not self._events.misses_folders
            for path, activity in self._active.items():
                state, data = self._copy(path)
                is_explained = activity.explains(state, has_events=has_events)
                is_own_since_save = activity.has_kept_save and not activity.may_hold_save
                if is_explained and (is_own_since_save or not activity.ends_in_doubt):
                    self._log.add("left", path, state, data)
                if activity.ends_in_doubt or not is_explained:
                    self._log.add("shared", path)

    def _in_workspace(self, real_path: str) -> str:
        """The path as surveys spell it, where a root lies behind a link."""
        for real_root, root in self._roots.items():
            if real_path.startswith(real_root):
                return os.path.join(root, real_path.removeprefix(real_root))
        return real_path

    def _is_covered(self, path: str) -> bool:
        skipped = self._coverage.skipped_folder(os.path.dirname(path))
        if skipped and skipped not in self._skipped_folders:
            self._skipped_folders.add(skipped)
            self._log.add("inside", skipped)
        return not skipped or self._areas.classify_path(path).is_undoable

    def _is_covered_folder(self, path: str) -> bool:
        if not os.path.isdir(path) or os.path.islink(path):
            return False
        return not self._coverage.skipped_folder(path) or self._areas.classify_folder(path).is_undoable

    def _keep_save(self, path: str, *, is_removal: bool) -> None:
        """Keep what someone else may have saved while the command had the file open."""
        activity = self._active.get(path)
        if activity is None or not activity.may_hold_save:
            return

        state, data = self._read(path, self._max_file_bytes)
        if not state.is_known:
            state = FileState(state.stamp, self._preserver.keep_save(path))
        self._log.add("kept", path, state, data)
        activity.may_hold_save = False
        activity.has_kept_save = True
        activity.is_shared |= is_removal  # No later event could show that the other program only read it.
        self._catch_up()  # Our own reading must not be taken for the command's call.

    def _announce(self, path: str, kind: str) -> None:
        if path not in self._active:
            self._log.add("found", path, *self._find(path))
            self._catch_up()  # Our own reading must not be taken for the command's call.
            self._active[path] = FileActivity()
        self._active[path].announce(kind, _state_of(path))

    def _announce_folder_move(self, source: str, target: str) -> None:
        """The files in a folder move with it, and no event names them."""
        paths = list(self._paths_within(source))
        if self._is_covered(target):
            paths += [target + path.removeprefix(source) for path in paths]
        for path in paths:
            self._announce(path, "entry")
        self._moving_with[source] = self._moving_with[target] = paths

    def _paths_within(self, folder: str) -> Iterator[str]:
        for path in list_folder(folder)[0]:
            yield path
            if self._is_covered_folder(path):
                yield from self._paths_within(path)

    def _find(self, path: str) -> tuple[FileState, bytes | None]:
        """The file as it is, with its contents if the user has saved it since it was last seen."""
        state = _state_of(path)
        if path in self._left:
            last = self._left[path]
            is_reliable = path not in self._written_by_others
        else:
            last = self._before.state_of(path)
            is_reliable = self._before.is_settled(path)

        if is_reliable and state.stamp == last.stamp:
            return last, None
        state, data = self._read(path, self._max_file_bytes)
        if path in self._left and not state.is_known and not state.is_same_as(last):
            return FileState(state.stamp, self._preserver.keep_save(path)), None
        return state, None if state.blob == last.blob else data

    def _copy(self, path: str) -> tuple[FileState, bytes | None]:
        room = min(self._room_bytes, _COPIED_BYTES_PER_FILE - self._copied_bytes[path], self._max_file_bytes)
        state, data = self._read(path, room)
        self._copied_bytes[path] += len(data or b"")
        self._room_bytes -= len(data or b"")
        return state, data

    def _read(self, path: str, max_bytes: int) -> tuple[FileState, bytes | None]:
        """A private or ignored file, or one of over `max_bytes`, gives only its stamp."""
        state = _state_of(path)
        if state.stamp is None or state.stamp[SIZE] > max_bytes or path in self._excluded:
            return state, None
        if self._coverage.skipped_folder(os.path.dirname(path)):
            return state, None
        data = read_content(path, state.stamp[MODE], max_bytes)
        return (state, None) if data is None else (FileState(state.stamp, blob_id(data)), data)

    def _watch(self, folder: str) -> None:
        if self._events is None:
            try:
                self._events = Inotify()
            except OSError as error:
                log.debug("File times must tell the user's saves from the command's writes: %s", error)
                return
            threading.Thread(target=self._follow, args=[self._events], name="writes", daemon=True).start()
        self._events.watch(folder)

    def _follow(self, events: Inotify) -> None:
        waiting = select.poll()
        waiting.register(events.descriptor, select.POLLIN)
        try:
            while True:
                waiting.poll(_POLL_MS)
                with self._lock:
                    if self._has_finished:
                        return
                    self._catch_up()
                time.sleep(_PAUSE_S)
        finally:
            events.close()  # This takes several milliseconds, for which the command's result need not wait.

    def _catch_up(self) -> None:
        """Take the events so far, and end the steps that they finish."""
        stirred = self._take_events()
        if not stirred:
            return

        while stirred:
            finished = [path for path in stirred if self._can_end_step(path)]
            copies = {path: self._copy(path) for path in finished}
            stirred = self._take_events()  # Someone may have begun to write while we read.
            for path, (state, data) in copies.items():
                if self._can_end_step(path):
                    self._end_step(path, state, data)
            stirred = {path for path in stirred if path in self._active}
        self._log.mark_current()

    def _can_end_step(self, path: str) -> bool:
        activity = self._active[path]
        if activity.is_in_doubt and not activity.is_doubt_logged:
            activity.is_doubt_logged = True
            self._log.add("shared", path)
        return activity.has_finished and not activity.is_in_doubt

    def _end_step(self, path: str, state: FileState, data: bytes | None) -> None:
        self._log.add("left", path, state, data)
        del self._active[path]
        self._left[path] = state
        self._written_by_others.discard(path)

    def _take_events(self) -> set[str]:
        """Returns the paths of the unfinished steps that they concern."""
        stirred = set()
        for event in self._events.read() if self._events else ():
            if event.mask & inotify.MOVED_FROM:
                self._note_move(event)
            if event.mask & inotify.OVERFLOW:
                stirred.update(self._take_overflow())
            elif event.path in self._active:
                stirred.update(self._take_event(event))
            elif event.path in self._left and event.mask & CHANGE_EVENTS:
                self._written_by_others.add(event.path)
            elif event.mask & inotify.ATTRIB and self._is_known_by_stamp(event.path):
                # The watch does not report the setting of a file's times, so its stamp is taken again.
                self._active[event.path] = FileActivity()
                stirred.add(event.path)
        return stirred

    def _is_known_by_stamp(self, path: str) -> bool:
        left = self._left.get(path)
        return left is not None and not left.is_known and path not in self._written_by_others

    def _note_move(self, event: InotifyEvent) -> None:
        """A rename that the command did not announce, such as an atomic save, brings someone else's file."""
        source = self._active.get(event.path)
        if source is None or "entry" not in source.announced:
            source = FileActivity(is_shared=True)
        self._last_move = (event.cookie, replace(source))

    def _take_event(self, event: InotifyEvent) -> list[str]:
        activity = self._active[event.path]
        activity.take_event(event.mask)
        cookie, source = self._last_move
        if event.mask & inotify.MOVED_TO and event.cookie == cookie:
            activity.take_over(source)

        is_folder_move = event.mask & inotify.IS_FOLDER and event.mask & (
            inotify.MOVED_FROM | inotify.MOVED_TO
        )
        if not is_folder_move or activity.is_shared:
            return [event.path]
        if event.path not in self._moving_with:
            self._log.add("moved", event.path)
        moved = [path for path in self._moving_with.pop(event.path, []) if path in self._active]
        for path in moved:
            self._active[path] = FileActivity(is_shared=self._active[path].is_shared)
        return [event.path, *moved]

    def _take_overflow(self) -> list[str]:
        self._written_by_others.update(self._left)
        for activity in self._active.values():
            activity.is_shared = True
        return list(self._active)


def _state_of(path: str) -> FileState:
    stamps = read_stamps([path])
    return FileState(stamps[0]) if stamps else ABSENT
