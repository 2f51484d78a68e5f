"""Ends every process that a command started, even one that left its process group.

It imports nothing of Talaria's, because it also runs as a script after Talaria has died.
"""

import io
import os
import re
import signal
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

_MARK = "TALARIA_COMMAND"  # as in marks.py
_GRACE_S = 0.5
_KILL = getattr(signal, "SIGKILL", signal.SIGTERM)  # on Windows either ends a process outright


class _Process(NamedTuple):
    pid: int
    parent: int
    session: int
    started: float  # which tells it from a later one with its id


def sweep(mark: str, brand: str, leaders: Collection[int], *, grace_s: float = _GRACE_S) -> bool:
    """End the processes that bear `mark` or `brand`, those in the sessions of `leaders`, and theirs.

    Returns whether there were any.
    """
    # What began before a command is none of its own, and need not be looked into.
    leader = _look_at(*leaders) if len(leaders) == 1 and mark.count("/") == 3 else None
    since, older = leader.started if leader else 0, {os.getpid()}
    for attempt in range(10):  # they may be forking as we go
        running = [each for pid in _pids() if pid not in older and (each := _look_at(pid))]
        older.update(each.pid for each in running if each.started < since)
        found = _find(mark, brand, leaders, [each for each in running if each.pid not in older])
        if not found:
            return attempt > 0
        if grace_s:
            _signal(found, signal.SIGTERM, grace_s)
        _signal(found, _KILL, _GRACE_S)
        grace_s = 0
    return True


def _find(mark: str, brand: str, leaders: Collection[int], running: list[_Process]) -> list[_Process]:
    found, children = list[_Process](), dict[int, list[_Process]]()
    for process in running:
        if process.session in leaders or _bears(process.pid, mark, brand):
            found.append(process)
        else:
            children.setdefault(process.parent, []).append(process)
    for process in found:  # grows as it is walked
        found.extend(children.pop(process.pid, []))
    return found


def _signal(processes: list[_Process], number: int, wait_s: float) -> None:
    def running() -> Iterator[_Process]:
        return (each for each in processes if (now := _look_at(each.pid)) and now.started == each.started)

    for process in running():
        with suppress(OSError):
            os.kill(process.pid, number)
    # Waiting for them would reap our own children behind asyncio's back.
    began = time.monotonic()
    while any(running()) and (waited_s := time.monotonic() - began) < wait_s:
        time.sleep(min(max(waited_s / 4, 0.000_2), 0.005))


if sys.platform == "linux":  # psutil takes several times as long, and a cancel waits for this

    def _pids() -> list[int]:
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]

    def _look_at(pid: int) -> _Process | None:
        """None if it has ended."""
        fields = _read(pid, "stat", 1024).rpartition(b")")[2].split(None, 20)
        if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1):  # its other threads may run on
            return None
        return _Process(pid, int(fields[1]), int(fields[3]), int(fields[19]))

    def _bears(pid: int, mark: str, brand: str) -> bool:
        marked = rf"(?:^|\0){_MARK}=[^\0]*{re.escape(mark)}".encode()
        branded = rf"Max file locks +{brand} ".encode()
        return bool(re.search(branded, _read(pid, "limits")) or re.search(marked, _read(pid, "environ")))

    def _read(pid: int, name: str, size: int = -1) -> bytes:
        try:
            with io.FileIO(f"/proc/{pid}/{name}") as file:
                return file.read(size)
        except OSError:
            return b""

else:
    import psutil

    def _pids() -> list[int]:
        return psutil.pids()

    def _look_at(pid: int) -> _Process | None:
        with suppress(psutil.Error, OSError):
            if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                session = pid if sys.platform == "win32" else os.getsid(pid)
                return _Process(pid, process.ppid(), session, process.create_time())
        return None

    def _bears(pid: int, mark: str, brand: str) -> bool:
        with suppress(psutil.Error, OSError):
            return mark in psutil.Process(pid).environ().get(_MARK, "")
        return False


if __name__ == "__main__":
    sweep(sys.argv[1], sys.argv[2], [int(pid) for pid in sys.argv[3:]], grace_s=0)
