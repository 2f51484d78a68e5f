"""What was at each path before a command changed it, in a log that outlasts a kill. This blocks."""

import json
import time
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import Literal, get_args

from tools.base import durable_writes
from tools.checkpoints.changes import PathVersion
from tools.checkpoints.store.trash import Trash

LOG_NAME = "originals"

_SYNCED_ONE_BY_ONE = 100
_SYNC_INTERVAL_S = 0.5

# damaged: a repository in which the command did what git would not.
# abandoned: build output with too much in it to keep.
# listed: a folder of which every file is noted, so that any other is new.
# moved_to: a path that a file of the workspace was moved to.
# untouched: a file that could not be kept, and was opened for writing but not written.
# pruned: a file that `git gc` deleted, with the only copy of an object.
Flag = Literal["damaged", "abandoned", "listed", "moved_to", "untouched", "pruned"]


class Originals:
    """Begins with what `log` already holds. Without a log, it is only in memory."""

    def __init__(self, trash: Trash, log: Path | None = None) -> None:
        self.versions: dict[str, PathVersion | None] = {}
        self.flagged: dict[Flag, set[str]] = {flag: set() for flag in get_args(Flag)}
        self._saves: set[str] = set()
        self._trash = trash
        self._log = log
        self._unwritten: list[str] = []
        self._unsynced: list[str] = []
        self._has_kept = False  # since the last sync
        self._syncs = 0
        self._last_sync_s = 0.0
        if log is not None and log.exists():
            self._load(log)

    def note(self, path: str, version: PathVersion | None) -> None:
        self.versions[path] = version
        self._unwritten.append(json.dumps(["version", path, version and astuple(version)]))

    def note_save(self, path: str, blob: str) -> None:
        """Someone else has saved `path` between two of the command's writes."""
        self._saves.add(blob)
        self._unwritten.append(json.dumps(["save", path, blob]))

    def note_kept(self, blob: str, *, is_link: bool = False) -> None:
        """A hard link has no new contents to sync, but only its name."""
        self._has_kept = True
        if not is_link:
            self._unsynced.append(blob)

    def flag(self, path: str, flag: Flag) -> None:
        if path not in self.flagged[flag]:
            self.flagged[flag].add(path)
            self._unwritten.append(json.dumps([flag, path, None]))

    def save(self, *, is_urgent: bool = False) -> None:
        """Call before the change is made. In a flood of small changes, syncs are shared among many."""
        # The log matters only after a kill. A full disk must not stop a command, which may be making room.
        with suppress(OSError):
            self._write(is_urgent)

    def blobs(self) -> set[str]:
        return self._saves | {version.blob for version in self.versions.values() if version and version.blob}

    def _write(self, is_urgent: bool) -> None:
        if self._log is not None and self._unwritten:
            with self._log.open("a", encoding="ascii") as file:
                file.writelines(f"\n{line}" for line in self._unwritten)
        self._unwritten.clear()

        is_due = self._syncs < _SYNCED_ONE_BY_ONE or time.monotonic() > self._last_sync_s + _SYNC_INTERVAL_S
        if self._has_kept and (is_urgent or is_due):
            self._trash.sync(self._unsynced)
            durable_writes.sync(self._trash.folder)
            if self._log is not None:
                durable_writes.sync_all([self._log, self._log.parent])
            self._unsynced.clear()
            self._has_kept = False
            self._syncs += 1
            self._last_sync_s = time.monotonic()

    def _load(self, log: Path) -> None:
        for line in log.read_bytes().splitlines():
            with suppress(ValueError):  # A power cut can tear the last line.
                what, path, fields = json.loads(line)
                if what == "version":
                    self.versions[path] = PathVersion(*fields) if fields else None
                elif what == "save":
                    self._saves.add(fields)
                else:
                    self.flagged[what].add(path)
