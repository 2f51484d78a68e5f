"""Notices when the files that something was loaded from have been edited."""

import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tools.backends.local_files import CLOCK_TICK_NS


class _FileStamp(NamedTuple):
    changed_ns: int
    size: int
    inode: int


_MATCHES_NO_FILE = _FileStamp(0, 0, 0)


class SourceFiles:
    """Watches files and folders, which need not exist. Create it before reading them. Its methods block."""

    def __init__(self) -> None:
        self._created_ns = time.time_ns()
        self._stamps: dict[Path, _FileStamp | None] = {}
        self.changed: list[Path] = []  # What the latest `check` found.

    def add(self, paths: Iterable[Path]) -> None:
        """Remember the present state of `paths`, which have just been read."""
        for path in paths:
            stamp = _read_stamp(path)
            if stamp and self._created_ns - CLOCK_TICK_NS <= stamp.changed_ns <= time.time_ns():
                # It may have been written after it was read, so the next check must count it as changed.
                stamp = _MATCHES_NO_FILE
            self._stamps[path] = stamp

    def check(self) -> None:
        """Set `changed` to the paths that were edited, created or deleted since they were added."""
        self.changed = [path for path, stamp in self._stamps.items() if _read_stamp(path) != stamp]

    def folders(self) -> list[Path]:
        """Return those of the paths that are folders."""
        return [path for path in self._stamps if os.path.isdir(path)]


def _read_stamp(path: Path) -> _FileStamp | None:
    """Return None if there is no such file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return _FileStamp(max(status.st_ctime_ns, status.st_mtime_ns), status.st_size, status.st_ino)
