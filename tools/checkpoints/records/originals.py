"""What was at each path before a command changed it, in a log that outlasts a kill. This blocks.

Only the paths that no survey holds are noted here. Their contents are in the trash.
"""

import json
import time
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import Literal, get_args

from tools.base import durable_writes
from tools.checkpoints.changes import FileVersion
from tools.checkpoints.store.trash import Trash

LOG_NAME = "originals"

# A command's first changes are each synced. In a flood of them, the later ones share a sync.
_UNTHROTTLED_SYNCS = 100
_SYNC_INTERVAL_S = 0.5

# damaged: a repository in which the command did what git would not.
# abandoned: build output with too much in it to keep.
# listed: a folder of which every file is noted, so that any other is new.
# moved_to: a path that a file of the workspace was moved to.
# untouched: a file that could not be kept, and was opened for writing but not written.
# pruned: a file that `git gc` deleted, with the only copy of an object.
PathFlag = Literal["damaged", "abandoned", "listed", "moved_to", "untouched", "pruned"]


class Originals:
    """Begins with what `log` already holds. Without a log, it is only in memory."""

    def __init__(self, trash: Trash, log: Path | None = None) -> None:
        self.versions: dict[str, FileVersion | None] = {}  # None means that nothing was at the path.
        self.flagged: dict[PathFlag, set[str]] = {flag: set() for flag in get_args(PathFlag)}
        self._user_save_blobs: set[str] = set()
        self._trash = trash
        self._log = log
        self._unwritten_lines: list[str] = []
        self._unsynced_blobs: list[str] = []
        self._needs_sync = False
        self._sync_count = 0
        self._last_sync_s = 0.0
        if log is not None and log.exists():
            self._load(log)

    def note_version(self, path: str, version: FileVersion | None) -> None:
        self.versions[path] = version
        fields = astuple(version) if version else None
        self._unwritten_lines.append(json.dumps(["version", path, fields]))

    def note_user_save(self, path: str, blob: str) -> None:
        """Note that someone else has saved `path` between two of the command's writes."""
        self._user_save_blobs.add(blob)
        self._unwritten_lines.append(json.dumps(["save", path, blob]))

    def note_added_to_trash(self, blob: str, *, is_hard_link: bool = False) -> None:
        """Have a later `save` sync the blob. A hard link has no new contents to sync, but only its name."""
        self._needs_sync = True
        if not is_hard_link:
            self._unsynced_blobs.append(blob)

    def flag(self, path: str, flag: PathFlag) -> None:
        if path not in self.flagged[flag]:
            self.flagged[flag].add(path)
            self._unwritten_lines.append(json.dumps([flag, path, None]))

    def was_absent(self, path: str) -> bool:
        """Whether it is noted that nothing was at `path` before the command."""
        return path in self.versions and self.versions[path] is None

    def save(self, *, is_urgent: bool = False) -> None:
        """Write the new notes to the log, and sync if that is due or urgent. Call this before the change."""
        # The log matters only after a kill. A full disk must not stop a command, which may be making room.
        with suppress(OSError):
            self._append_to_log()
            if self._needs_sync and (is_urgent or self._is_sync_due()):
                self._sync()

    def blobs(self) -> set[str]:
        """Return the ids of all the contents that are noted here."""
        original_blobs = {version.blob for version in self.versions.values() if version and version.blob}
        return original_blobs | self._user_save_blobs

    def _append_to_log(self) -> None:
        if self._log is not None and self._unwritten_lines:
            with self._log.open("a", encoding="ascii") as file:
                file.writelines(f"\n{line}" for line in self._unwritten_lines)
        self._unwritten_lines.clear()

    def _is_sync_due(self) -> bool:
        return (
            self._sync_count < _UNTHROTTLED_SYNCS or time.monotonic() > self._last_sync_s + _SYNC_INTERVAL_S
        )

    def _sync(self) -> None:
        self._trash.sync(self._unsynced_blobs)
        durable_writes.sync(self._trash.folder)
        if self._log is not None:
            durable_writes.sync_all([self._log, self._log.parent])

        self._unsynced_blobs.clear()
        self._needs_sync = False
        self._sync_count += 1
        self._last_sync_s = time.monotonic()

    def _load(self, log: Path) -> None:
        for line in log.read_bytes().splitlines():
            with suppress(ValueError):  # A power cut can tear the last line.
                kind, path, value = json.loads(line)
                if kind == "version":
                    self.versions[path] = FileVersion(*value) if value else None
                elif kind == "save":
                    self._user_save_blobs.add(value)
                else:
                    self.flagged[kind].add(path)
