"""One SQLite connection on one thread.

A whole transaction is handed to that thread as a function. It therefore never waits on the event loop
while it holds the write lock, and cancelling the caller cannot leave it half done.
"""

import asyncio
import logging
import os
import sqlite3
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from sessions.ledger import disk_space, lost_file_rescue, migrations
from sessions.ledger.errors import LedgerError
from sessions.ledger.lost_file_rescue import Inodes
from sessions.ledger.overwrite_detection import OverwriteDetector, drop_foreign_log

log = logging.getLogger(__name__)

T = TypeVar("T")
Transaction = Callable[[sqlite3.Connection], T]

BUSY_TIMEOUT_S = 20
# WAL needs shared memory, which these file systems do not keep coherent between machines.
_SHARED_MOUNTS = ("nfs", "cifs", "smb", "9p", "virtiofs", "vboxsf", "fuse.", "ceph", "lustre", "gpfs")


class Database:
    """Opens the file on first use."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.warnings: deque[str] = deque()  # for whoever can next tell the user
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="ledger")
        self._connection: sqlite3.Connection | None = None
        self._opened = Inodes(None, None, None)
        self._detector: OverwriteDetector  # comes with the connection
        self._overwritten: LedgerError | None = None

    def read(self, transaction: Transaction[T]) -> "asyncio.Future[T]":
        """It begins at once, and so does a write."""
        return self.run(lambda db: transact(db, "BEGIN", transaction))

    def write(self, transaction: Transaction[T], *, durable: bool = True) -> "asyncio.Future[T]":
        """Every write survives a crash. A `durable` one, and all before it, survive a power cut too."""

        def work(db: sqlite3.Connection) -> T:
            if durable or self._opened.log is None:  # a rollback journal is unsafe unless it is synced
                return transact(db, "BEGIN IMMEDIATE", transaction)
            db.execute("PRAGMA synchronous = NORMAL")
            try:
                return transact(db, "BEGIN IMMEDIATE", transaction)
            finally:
                db.execute("PRAGMA synchronous = EXTRA")

        return self.run(work)

    def run(self, work: Callable[[sqlite3.Connection], T]) -> "asyncio.Future[T]":
        """For work that begins and ends its own transactions."""
        return asyncio.wrap_future(self._thread.submit(self._run, work))

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._disconnect))
        self._thread.shutdown()

    def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            result = work(self._current_connection())
        except (sqlite3.Error, OSError) as error:
            raise LedgerError(_explain(self.path, error)) from error
        self._detector.note_use()
        return result

    def _current_connection(self) -> sqlite3.Connection:
        """SQLite itself would go on writing to a file that has lost its name."""
        if self._overwritten:
            raise self._overwritten

        if self._connection is None:
            return self._adopt(_connect_with_reserve(self.path))
        if not self._has_lost_its_file():
            return self._connection

        if not self._detector.is_whole():
            lost_file_rescue.disown(self.path, self._opened)
            self._overwritten = LedgerError(
                f"The ledger {self.path} was overwritten while Talaria had it open, and what it held is "
                "gone. Restart Talaria to go on with what the file holds now."
            )
            raise self._overwritten
        return self._adopt(self._rescue(self._connection))

    def _adopt(self, connection: sqlite3.Connection) -> sqlite3.Connection:
        self._connection = connection
        self._opened = Inodes.of(self.path)
        self._detector = OverwriteDetector(connection, self.path)
        return connection

    def _has_lost_its_file(self) -> bool:
        """A file that was overwritten is first given up, and is then like one that was replaced."""
        found = Inodes.of(self.path)
        if found.main == self._opened.main and self._detector.is_overwritten():
            lost_file_rescue.disown(self.path, self._opened)
            return True
        return found != self._opened

    def _rescue(self, old: sqlite3.Connection) -> sqlite3.Connection:
        """A connection to the file that now has the ledger's name, with all that `old` holds added to it."""
        lost = f"The ledger {self.path} was deleted, moved or replaced while Talaria had it open."
        lost_file_rescue.detach(old, self.path, self._opened)
        try:
            new = _connect_with_reserve(self.path)
        except (LedgerError, sqlite3.Error) as error:
            copy = lost_file_rescue.set_aside(old, self.path, self._opened)
            raise LedgerError(
                f"{lost} The file that is there now cannot be used: {str(error).rstrip('.')}. "
                f"Move it away to go on. Your sessions are saved in {copy}."
            ) from error

        def merge(new: sqlite3.Connection) -> None:
            transact(old, "BEGIN", lambda old: lost_file_rescue.merge(old, new, self._opened))

        try:
            new.execute("PRAGMA foreign_keys = OFF")
            transact(new, "BEGIN IMMEDIATE", merge)
            new.execute("PRAGMA foreign_keys = ON")
        except BaseException:
            new.close()
            raise
        old.close()

        log.warning(lost)
        self.warnings.append(
            f"{lost} Every session has been written back there. To remove sessions, use "
            "`talaria sessions delete`, or close Talaria first."
        )
        return new

    def _disconnect(self) -> None:
        if self._connection is None:
            return

        try:
            # The log must go into the file that it belongs to, and not into one that has taken its name.
            if not self._overwritten and self.path.parent.is_dir() and self._has_lost_its_file():
                lost_file_rescue.detach(self._connection, self.path, self._opened)
        except (sqlite3.Error, OSError) as error:
            log.warning("The ledger's file was lost, and its log could not be saved: %s", error)
        self._connection.close()
        self._connection = None


def transact(db: sqlite3.Connection, begin: str, transaction: Transaction[T]) -> T:
    db.execute(begin)
    with db:
        return transaction(db)


def _connect_with_reserve(path: Path) -> sqlite3.Connection:
    """Even reading needs a little space, for SQLite's side files."""
    try:
        db = _connect(path)
    except (sqlite3.Error, OSError) as error:
        if not disk_space.is_disk_full(path, error):
            raise
        disk_space.release_reserve(path)
        db = _connect(path)
    disk_space.fill_reserve(path)
    return db


def _connect(path: Path) -> sqlite3.Connection:
    if not os.path.lexists(path):
        _create(path)
    drop_foreign_log(path)
    db = sqlite3.connect(path, timeout=BUSY_TIMEOUT_S, isolation_level=None)
    db.text_factory = lambda data: data.decode(errors="surrogateescape")  # damage is then one entry's alone
    try:
        version = transact(db, "BEGIN", lambda db: _check_origin(db, path))
        db.execute("PRAGMA synchronous = EXTRA")
        db.execute("PRAGMA fullfsync = ON")  # on macOS a plain sync leaves the data in the drive's cache
        if version == 0:
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")  # so that the file can shrink
        _choose_journal(db, path)
        db.execute("PRAGMA foreign_keys = ON")
        db.execute("PRAGMA secure_delete = ON")
        if migrations.version_of(db) < len(migrations.MIGRATIONS):  # this read also opens the side files
            transact(db, "BEGIN IMMEDIATE", migrations.migrate)
    except BaseException:
        db.close()
        raise
    return db


def _create(path: Path) -> None:
    with lost_file_rescue.folder_locked(path.parent):
        if path.exists():
            return
        for name in lost_file_rescue.side_files(
            path
        ):  # a deleted ledger's, which another process may still be using
            with suppress(FileNotFoundError):
                os.unlink(name)
        with suppress(FileExistsError):
            # Made here so that only its owner can read it. SQLite gives its side files the same mode.
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))


def _check_origin(db: sqlite3.Connection, path: Path) -> int:
    """The file's schema version, unless it is a file that this release must not write to."""
    version = migrations.version_of(db)
    has_tables = db.execute("SELECT 1 FROM sqlite_master").fetchone()
    if has_tables and db.execute("PRAGMA application_id").fetchone()[0] != migrations.APPLICATION_ID:
        raise LedgerError(f"{path} is another program's database. Move it, or set TALARIA_HOME elsewhere.")
    if version > len(migrations.MIGRATIONS):
        raise LedgerError(
            f"{path} was written by a newer Talaria (format {version}; this one reads up to "
            f"{len(migrations.MIGRATIONS)}). It was left untouched. Upgrade Talaria."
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
        case _ if disk_space.is_disk_full(path, error):
            remedy = "The disk is full. Free some space, as with `talaria sessions prune`, and try again."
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
