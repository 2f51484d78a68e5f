"""A running command's log of what it writes. It is on disk, so that it outlives a kill."""

import marshal
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tools.checkpoints.survey.file_state import ABSENT, FileState

# watched: the command's writes are reported, so the log has them all.
# found:   the command is about to write the path. This begins a step.
# left:    the command has finished with the path, and nobody else has written it since the step began.
# shared:  someone else may have written the path since the step began.
# kept:    the path as someone else may have saved it in the middle of the step.
# moved:   the command has moved a folder here or away, and the files in it have no steps.
# inside:  the command writes somewhere in this folder, which surveys do not look into.
# saved:   the editor says that the user has saved the path.
LogEntryKind = Literal["watched", "found", "left", "shared", "kept", "moved", "inside", "saved"]


@dataclass
class WriteStep:
    """A run of the command's writes to one path, with nobody else's in between."""

    found: FileState
    time_ns: int
    left: FileState | None = None
    is_shared: bool = False
    save: FileState = ABSENT  # what someone else may have saved while the command had the file open


@dataclass
class LoggedWrites:
    """What a log says."""

    is_watched: bool = False
    steps: dict[str, list[WriteStep]] = field(default_factory=dict)
    moved: dict[str, int] = field(default_factory=dict)  # folders, and when
    inside: set[str] = field(default_factory=set)
    saved: set[str] = field(default_factory=set)
    contents: dict[str, bytes] = field(default_factory=dict)  # by blob id; they are not in the store
    current_ns: int = 0  # the log knows of everyone's writes up to this time


class WriteLog:
    """Any thread may add to it."""

    def __init__(self, path: Path) -> None:
        self.is_complete = True
        self._path = path
        self._file = path.open("ab", buffering=0)

    def add(
        self, kind: LogEntryKind, path: str = "", state: FileState = ABSENT, data: bytes | None = None
    ) -> None:
        """A full disk must not stop the command, which may be the one that makes room."""
        line = marshal.dumps((kind, path, time.time_ns(), tuple(state), data))
        try:
            if self._file.write(line) != len(line):
                self.is_complete = False
        except OSError:
            self.is_complete = False

    def mark_current(self) -> None:
        try:
            os.utime(self._path)
        except OSError:
            self.is_complete = False

    def close(self) -> None:
        self._file.close()


def read_writes(log: Path) -> LoggedWrites:
    writes = LoggedWrites(current_ns=log.stat().st_mtime_ns)
    for kind, path, time_ns, state, data in _lines_of(log):
        if data is not None:
            writes.contents[state.blob] = data
        match kind:
            case "watched":
                writes.is_watched = True
            case "found":
                _begin_step(writes.steps.setdefault(path, []), state, time_ns)
            case "left":
                writes.steps[path][-1].left = state
                writes.steps[path][-1].is_shared = False
            case "shared":
                writes.steps[path][-1].is_shared = True
            case "kept":
                writes.steps[path][-1].save = state
            case "moved":
                writes.moved[path] = time_ns
            case "inside":
                writes.inside.add(path)
            case "saved":
                writes.saved.add(path)
    return writes


def _begin_step(steps: list[WriteStep], found: FileState, time_ns: int) -> None:
    if steps and steps[-1].left is not None and steps[-1].left.is_same_as(found):
        found = steps.pop().found  # Nobody else came in between, so the two steps are one.
    steps.append(WriteStep(found, time_ns))


def _lines_of(log: Path) -> Iterator[tuple[LogEntryKind, str, int, FileState, bytes | None]]:
    with log.open("rb") as file:
        while True:
            try:
                kind, path, time_ns, state, data = marshal.load(file)
            except (EOFError, ValueError, TypeError):  # A kill can cut the last line short.
                return
            yield kind, path, time_ns, FileState(*state), data
