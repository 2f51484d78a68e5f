"""One SQLite connection on one thread.

A whole transaction is handed to that thread as a function. It therefore never waits on the event loop
while it holds the write lock, and cancelling the caller cannot leave it half done.
"""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from sessions import schema
from sessions.errors import LedgerError

T = TypeVar("T")
Transaction = Callable[[sqlite3.Connection], T]

BUSY_TIMEOUT_S = 20
# WAL needs shared memory, which these file systems do not keep coherent between machines.
_SHARED_MOUNTS = ("nfs", "cifs", "smb", "9p", "virtiofs", "vboxsf", "fuse.", "ceph", "lustre", "gpfs")


class Database:
    """Opens the file on first use."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="ledger")
        self._connection: sqlite3.Connection | None = None

    def read(self, transaction: Transaction[T]) -> "asyncio.Future[T]":
        """It begins at once, and so does a write."""
        return asyncio.wrap_future(self._thread.submit(self._run, "BEGIN", transaction))

    def write(self, transaction: Transaction[T]) -> "asyncio.Future[T]":
        return asyncio.wrap_future(self._thread.submit(self._run, "BEGIN IMMEDIATE", transaction))

    async def scrub(self) -> None:
        """Empty the write-ahead log, where deleted rows would linger."""

        def transaction(db: sqlite3.Connection) -> None:
            db.execute("COMMIT")
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

        await self.read(transaction)

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._disconnect))
        self._thread.shutdown()

    def _run(self, begin: str, transaction: Transaction[T]) -> T:
        try:
            if self._connection is None:
                self._connection = _connect(self.path)
            return _transact(self._connection, begin, transaction)
        except (sqlite3.Error, OSError) as error:
            raise LedgerError(_explain(self.path, error)) from error

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


def _transact(db: sqlite3.Connection, begin: str, transaction: Transaction[T]) -> T:
    db.execute(begin)
    with db:
        return transaction(db)


def _connect(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        # Made here so that only its owner can read it. SQLite gives its side files the same mode.
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    db = sqlite3.connect(path, timeout=BUSY_TIMEOUT_S, isolation_level=None)
    db.text_factory = lambda data: data.decode(errors="surrogateescape")  # damage is then one entry's alone
    try:
        version = _transact(db, "BEGIN", lambda db: _check_origin(db, path))
        _choose_journal(db, path)
        db.execute("PRAGMA foreign_keys = ON")
        db.execute("PRAGMA secure_delete = ON")
        if version < len(schema.MIGRATIONS):
            _transact(db, "BEGIN IMMEDIATE", schema.migrate)
    except BaseException:
        db.close()
        raise
    return db


def _check_origin(db: sqlite3.Connection, path: Path) -> int:
    """The file's schema version, unless it is a file that this release must not write to."""
    version = schema.version_of(db)
    has_tables = db.execute("SELECT 1 FROM sqlite_master").fetchone()
    if has_tables and db.execute("PRAGMA application_id").fetchone()[0] != schema.APPLICATION_ID:
        raise LedgerError(f"{path} is another program's database. Move it, or set TALARIA_HOME elsewhere.")
    if version > len(schema.MIGRATIONS):
        raise LedgerError(
            f"{path} was written by a newer Talaria (format {version}; this one reads up to "
            f"{len(schema.MIGRATIONS)}). It was left untouched. Upgrade Talaria."
        )
    return version


def _choose_journal(db: sqlite3.Connection, path: Path) -> None:
    if _on_shared_mount(path):
        db.execute("PRAGMA journal_mode = DELETE")
        return
    # SQLite does not wait for its lock here, so processes that start together must take turns.
    deadline = time.monotonic() + BUSY_TIMEOUT_S
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    db.execute("PRAGMA synchronous = NORMAL")


def _on_shared_mount(path: Path) -> bool:
    try:
        mounts = [line.split() for line in Path("/proc/self/mounts").read_text(errors="replace").splitlines()]
    except OSError:
        return False
    real = path.resolve()
    holding = [(len(point), kind) for _, point, kind, *_ in mounts if real.is_relative_to(point)]
    return max(holding, default=(0, ""))[1].startswith(_SHARED_MOUNTS)


def _explain(path: Path, error: sqlite3.Error | OSError) -> str:
    match getattr(error, "sqlite_errorcode", 0) & 0xFF:
        case sqlite3.SQLITE_FULL:
            remedy = "The disk is full. Free some space and try again."
        case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
            remedy = (
                "It is damaged, and was left as it is. Restore a backup, salvage it with "
                "`sqlite3 ledger.db .recover`, or move it away to start an empty one."
            )
        case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
            remedy = f"Another process kept it locked for {BUSY_TIMEOUT_S} s. Resume or end that process."
        case _:
            remedy = "Check that its folder is writable and its disk has room, or set TALARIA_HOME elsewhere."
    return f"Cannot use the ledger {path}: {error}. {remedy}"
