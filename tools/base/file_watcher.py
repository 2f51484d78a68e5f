"""Tells of changes to the files in some folders, without ever holding up whoever asked."""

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

log = logging.getLogger(__name__)

WatchedChanges = dict[Path, Literal["created", "changed", "deleted"]]
_Batches = Iterator[set[tuple[Any, str]]]

_SKIPPED = frozenset({"node_modules", "__pycache__", "site-packages", "venv", "target"})
_STEP_MS, _LONGEST_BATCH_MS = 50, 500


class FileWatcher:
    """Watches `folders` from a thread. With `max_folders`, also those below them, the nearest first.

    Hidden folders and those of dependencies are left out, which the system's own recursive watch cannot do.
    `changed` and `failed` are called on the event loop. `failed` comes at most once, with what is missed.
    """

    def __init__(
        self,
        folders: Sequence[Path],
        changed: Callable[[WatchedChanges], None],
        failed: Callable[[str], None],
        *,
        max_folders: int = 0,
    ) -> None:
        self._roots, self._max_folders = list(folders), max_folders
        self._changed, self._failed = changed, failed
        self._has_failed = False
        self._outgoing: _Batches = iter(())  # a watch goes on until its successor has begun
        self._loop = asyncio.get_running_loop()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="watcher", daemon=True)
        self._thread.start()

    async def close(self) -> None:
        self._stop.set()
        await asyncio.to_thread(self._thread.join)
        self._outgoing = iter(())

    def _run(self) -> None:
        new: list[Path] = []
        while not self._stop.is_set() and (folders := self._folders()):
            try:
                new = self._watch(folders, new)
            except FileNotFoundError:  # one went between the listing and the watch
                self._stop.wait(_LONGEST_BATCH_MS / 1000)
            except (OSError, RuntimeError, UnicodeError) as error:
                self._fail(f"the system would not watch them ({error})")
                return

    def _watch(self, folders: list[Path], new: list[Path]) -> list[Path]:
        """Until some folders appear, which it returns, as they need watches of their own."""
        import watchfiles  # slow to import

        batches = watchfiles.watch(
            *folders,
            watch_filter=None,
            debounce=_LONGEST_BATCH_MS,
            step=_STEP_MS,
            stop_event=self._stop,
            rust_timeout=_LONGEST_BATCH_MS,
            yield_on_timeout=True,
            recursive=False,
            ignore_permission_denied=False,
        )
        for own in batches:
            batch, self._outgoing = own | next(self._outgoing, set()), iter(())
            added = {Path(name) for change, name in batch if change == watchfiles.Change.added}
            # What was written into a new folder before its watch began has made no event.
            added.update(
                path for f in folders if any(map(f.is_relative_to, new)) for path in _listing(f, False)
            )
            new, changes = [], WatchedChanges()
            for path in {*added, *(Path(name) for _, name in batch)}:
                exists = os.path.lexists(path)
                changes[path] = "deleted" if not exists else "created" if path in added else "changed"
                if self._max_folders and path in added and _is_worth_watching(path) and os.path.isdir(path):
                    new.append(path)
            if changes:
                self._call(partial(self._changed, changes))
            if new:
                self._outgoing = batches
                break
        return new

    def _folders(self) -> list[Path]:
        found, waiting = list[Path](), deque(filter(os.path.isdir, self._roots))
        while waiting and not self._stop.is_set():
            if self._max_folders and len(found) >= self._max_folders:
                self._fail(f"only the first {self._max_folders:,} folders are watched")
                break
            if os.access(folder := waiting.popleft(), os.R_OK):
                found.append(folder)
                waiting += filter(_is_worth_watching, _listing(folder, True) if self._max_folders else ())
        return found

    def _fail(self, why: str) -> None:
        if not self._has_failed:
            self._has_failed = True
            log.warning("Some changes in %s go unseen: %s", self._roots[0], why)
            self._call(lambda: self._failed(why))

    def _call(self, callback: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(lambda: None if self._stop.is_set() else callback())


def _listing(folder: Path, of_folders: bool) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            return sorted(Path(e.path) for e in entries if e.is_dir(follow_symlinks=False) == of_folders)
    except OSError:
        return []


def _is_worth_watching(folder: Path) -> bool:
    is_text = not any("\udc80" <= character <= "\udcff" for character in folder.name)
    return is_text and not folder.name.startswith(".") and folder.name not in _SKIPPED
