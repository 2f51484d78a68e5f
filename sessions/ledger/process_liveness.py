"""Tells whether the process behind an admission or a lease is still alive.

Each process holds a lock on a file of its own, which the system drops the moment it dies. Unlike a
process id, that works across containers and is never reused. SQLite does the locking, as it is portable.
"""

import sqlite3
import uuid
from contextlib import closing, suppress
from pathlib import Path


class ProcessLiveness:
    """Use from the ledger's thread, inside a write transaction, so that no two probes overlap."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._name = uuid.uuid4().hex
        self._lock: sqlite3.Connection | None = None

    def register(self) -> str:
        """This process's name. The call makes it known as alive, also after its file has been deleted."""
        if self._lock is None or not (self._folder / self._name).exists():
            self.close()
            self._folder.mkdir(mode=0o700, exist_ok=True)
            for left_over in self._folder.iterdir():
                if not self.is_alive(left_over.name):
                    left_over.unlink(missing_ok=True)
            lock = sqlite3.connect(self._folder / self._name, isolation_level=None, check_same_thread=False)
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
            self._lock = lock
        return self._name

    def is_alive(self, name: str | None) -> bool:
        if name is None:
            return False
        if name == self._name:
            return True
        try:
            uri = (self._folder / name).as_uri() + "?mode=ro"
            with closing(sqlite3.connect(uri, uri=True, timeout=0)) as probe:
                probe.execute("PRAGMA schema_version")
        except sqlite3.DatabaseError as error:
            return error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
        return False

    def close(self) -> None:
        if self._lock is not None:
            self._lock.close()
            self._lock = None
            with suppress(OSError):
                (self._folder / self._name).unlink()
