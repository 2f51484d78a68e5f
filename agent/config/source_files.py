"""Notices that the files which something was read from have been edited."""

import os
import time
from collections.abc import Iterable
from pathlib import Path

from tools.backends.local_files import CLOCK_TICK_NS

_Stamp = tuple[int, int, int] | None


class SourceFiles:
    """Files and folders, present or not. Make one before reading them. Its methods block."""

    def __init__(self) -> None:
        self._began_ns = time.time_ns()
        self._stamps: dict[Path, _Stamp] = {}
        self.changed: list[Path] = []  # as of the last look

    def add(self, paths: Iterable[Path]) -> None:
        for path in paths:
            stamp = _stamp(path)
            # One that was written while it was read may have been read too early.
            is_doubtful = stamp and self._began_ns - CLOCK_TICK_NS <= stamp[0] <= time.time_ns()
            self._stamps[path] = (0, 0, 0) if is_doubtful else stamp

    def check(self) -> None:
        self.changed = [path for path, stamp in self._stamps.items() if _stamp(path) != stamp]

    def folders(self) -> list[Path]:
        return [path for path in self._stamps if os.path.isdir(path)]


def _stamp(path: Path) -> _Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return max(status.st_ctime_ns, status.st_mtime_ns), status.st_size, status.st_ino
