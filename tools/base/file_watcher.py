"""Reports changes to the files in some folders. It watches from a thread, so it never blocks its caller."""

import asyncio
import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

from tools.base.encoding import has_undecoded_bytes

log = logging.getLogger(__name__)

WatchedChanges = dict[Path, Literal["created", "changed", "deleted"]]
# A running `watchfiles.watch`. Each batch is a set of (kind of change, path).
_EventBatches = Iterator[set[tuple[Any, str]]]

_SKIPPED_FOLDERS = frozenset({"node_modules", "__pycache__", "site-packages", "venv", "target"})
_QUIET_MS = 50  # A batch ends after this long without an event.
_MAX_BATCH_MS = 500


class FileWatcher:
    """Watches `folders`. With `max_folders`, it watches the folders below them too, the nearest first.

    Hidden folders and those of dependencies are left out, which the system's own recursive watch cannot do.
    Both callbacks run on the event loop. `on_failure` is called at most once, with why changes are missed.
    """

    def __init__(
        self,
        folders: Sequence[Path],
        on_changes: Callable[[WatchedChanges], None],
        on_failure: Callable[[str], None],
        *,
        max_folders: int = 0,
    ) -> None:
        self._roots = list(folders)
        self._max_folders = max_folders
        self._on_changes = on_changes
        self._on_failure = on_failure
        self._has_failed = False
        # A watch is kept until its successor has begun, so that no event falls between the two.
        self._previous_watch: _EventBatches = iter(())
        self._loop = asyncio.get_running_loop()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch_until_stopped, name="watcher", daemon=True)
        self._thread.start()

    async def close(self) -> None:
        self._stop.set()
        await asyncio.to_thread(self._thread.join)
        self._previous_watch = iter(())

    def _watch_until_stopped(self) -> None:
        new_folders: list[Path] = []
        while not self._stop.is_set():
            folders = self._find_folders()
            if not folders:
                return
            try:
                new_folders = self._watch_until_folders_appear(folders, new_folders)
            except FileNotFoundError:  # A folder was removed between the listing and the watch.
                self._stop.wait(_MAX_BATCH_MS / 1000)
            except (OSError, RuntimeError, UnicodeError) as error:
                self._report_failure(f"the system would not watch them ({error})")
                return

    def _watch_until_folders_appear(self, folders: list[Path], new_folders: list[Path]) -> list[Path]:
        """Report changes in `folders`. Returns the folders that appeared, which need a new watch.

        `new_folders` is what the previous call returned.
        """
        import watchfiles  # It is slow to import.

        watch = watchfiles.watch(
            *folders,
            watch_filter=None,
            debounce=_MAX_BATCH_MS,
            step=_QUIET_MS,
            stop_event=self._stop,
            rust_timeout=_MAX_BATCH_MS,
            yield_on_timeout=True,
            recursive=False,
            ignore_permission_denied=False,
        )
        for batch in watch:
            events = batch | next(self._previous_watch, set())
            self._previous_watch = iter(())

            added = {Path(name) for change, name in events if change == watchfiles.Change.added}
            # What was written into a new folder before its watch began has made no event.
            added.update(_files_in_new_folders(folders, new_folders))
            changes = _classify_changes({Path(name) for _, name in events}, added)
            new_folders = [path for path in added if self._needs_own_watch(path)]

            if changes:
                self._call_on_loop(partial(self._on_changes, changes))
            if new_folders:
                self._previous_watch = watch
                break
        return new_folders

    def _needs_own_watch(self, path: Path) -> bool:
        return bool(self._max_folders) and _is_worth_watching(path) and os.path.isdir(path)

    def _find_folders(self) -> list[Path]:
        """List the readable folders to watch, breadth first."""
        found: list[Path] = []
        waiting = deque(filter(os.path.isdir, self._roots))
        while waiting and not self._stop.is_set():
            if self._max_folders and len(found) >= self._max_folders:
                self._report_failure(f"only the first {self._max_folders:,} folders are watched")
                break
            folder = waiting.popleft()
            if not os.access(folder, os.R_OK):
                continue
            found.append(folder)
            if self._max_folders:
                waiting.extend(filter(_is_worth_watching, _list_children(folder, want_folders=True)))
        return found

    def _report_failure(self, reason: str) -> None:
        if self._has_failed:
            return
        self._has_failed = True
        log.warning("Some changes in %s go unseen: %s", self._roots[0], reason)
        self._call_on_loop(partial(self._on_failure, reason))

    def _call_on_loop(self, callback: Callable[[], None]) -> None:
        def call_unless_stopped() -> None:
            if not self._stop.is_set():
                callback()

        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(call_unless_stopped)


def _classify_changes(touched: set[Path], added: set[Path]) -> WatchedChanges:
    changes: WatchedChanges = {}
    for path in added | touched:
        if not os.path.lexists(path):
            changes[path] = "deleted"
        elif path in added:
            changes[path] = "created"
        else:
            changes[path] = "changed"
    return changes


def _files_in_new_folders(watched_folders: list[Path], new_folders: list[Path]) -> Iterator[Path]:
    """Yield the files of each watched folder that is one of `new_folders`, or lies below one."""
    for folder in watched_folders:
        if any(map(folder.is_relative_to, new_folders)):
            yield from _list_children(folder, want_folders=False)


def _list_children(folder: Path, *, want_folders: bool) -> list[Path]:
    """List either the subfolders of `folder`, or all its other entries."""
    try:
        with os.scandir(folder) as entries:
            return sorted(
                Path(entry.path) for entry in entries if entry.is_dir(follow_symlinks=False) == want_folders
            )
    except OSError:
        return []


def _is_worth_watching(folder: Path) -> bool:
    name = folder.name
    return not has_undecoded_bytes(name) and not name.startswith(".") and name not in _SKIPPED_FOLDERS
