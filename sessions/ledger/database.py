"""Runs transactions on the ledger's file without blocking the event loop.

Writes and short lookups use one connection on one thread, the writer's. A whole transaction is handed to that
thread as a function. It therefore never waits on the event loop while it holds the write lock, and cancelling
the caller cannot leave it half done.

Reads that grow with the ledger, such as lists, searches and exports, use read-only snapshots instead.
"""

import asyncio
import logging
import sqlite3
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from sessions.ledger import disk_space, lost_file_rescue
from sessions.ledger.connection import open_ledger
from sessions.ledger.errors import LedgerError, primary_error_code
from sessions.ledger.lost_file_rescue import Inodes
from sessions.ledger.overwrite_detection import OverwriteDetector
from sessions.ledger.snapshots import SnapshotRead, SnapshotReaders
from sessions.ledger.transactions import (
    BUSY_TIMEOUT_S,
    Transaction,
    in_read_transaction,
    in_write_transaction,
)

log = logging.getLogger(__name__)

T = TypeVar("T")


class Database:
    """The ledger's file, which is opened on first use. Failures are raised as LedgerError."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.warnings: deque[str] = deque()  # The next session that can show these to the user removes them.
        self._writer_thread = ThreadPoolExecutor(1, thread_name_prefix="ledger")
        self._readers = SnapshotReaders(path)
        self._is_closing = False

        # Only the writer's thread uses the rest.
        self._connection: sqlite3.Connection | None = None
        self._opened_files = Inodes(None, None, None)
        self._overwrite_detector: OverwriteDetector  # It is set along with the connection.
        self._overwritten_error: LedgerError | None = None

    def write(self, transaction: Transaction[T], *, durable: bool = True) -> "asyncio.Future[T]":
        """Queue `transaction` on the writer's thread at once, without waiting to be awaited.

        Every write survives a crash. A `durable` one, and all before it, survive a power cut too.
        """

        def run_transaction(db: sqlite3.Connection) -> T:
            uses_rollback_journal = self._opened_files.log is None  # That is unsafe unless it is synced.
            if durable or uses_rollback_journal:
                return in_write_transaction(db, transaction)

            db.execute("PRAGMA synchronous = NORMAL")
            try:
                return in_write_transaction(db, transaction)
            finally:
                db.execute("PRAGMA synchronous = EXTRA")

        return self._submit(run_transaction)

    async def execute(self, statement: str, parameters: Sequence[object] = ()) -> int:
        """Run one statement as a durable write, and return how many rows it changed."""
        return await self.write(lambda db: db.execute(statement, parameters).rowcount)

    def read(self, transaction: Transaction[T]) -> "asyncio.Future[T]":
        """Queue a short read on the writer's thread at once. Writes wait for it, so keep it to lookups."""
        return self._submit(lambda db: in_read_transaction(db, transaction))

    async def look_up(self, query: str, parameters: Sequence[object] = ()) -> Any:
        """Return the first row of a short query, or None if it has none. It runs on the writer's thread."""
        return await self.read(lambda db: db.execute(query, parameters).fetchone())

    async def read_snapshot(self, read: SnapshotRead[T]) -> T:
        """Call `read` with a read-only snapshot that holds every earlier write.

        Later writes do not wait, except on a shared file system. There the ledger has a rollback journal, so
        a write waits for the snapshot to close, and fails after BUSY_TIMEOUT_S.

        `read` is stopped and called again if sessions are deleted or the file is replaced meanwhile. So it
        must have no side effects, and must not use this Database itself.
        """
        while True:
            generation = await self._check_file_for_readers()
            try:
                result = await self._readers.run(read, generation)
            except sqlite3.Error as error:
                if await self._check_file_for_readers() == generation:
                    raise LedgerError(_describe_failure(self.path, error)) from error
            else:
                if await self._check_file_for_readers() == generation:
                    return result

    async def fetch_all(self, query: str, parameters: Sequence[object] = ()) -> list[Any]:
        """Return every row of `query`, from a read-only snapshot."""
        return await self.read_snapshot(lambda snapshot: snapshot.fetch_all(query, parameters))

    def run_without_readers(self, work: Callable[[sqlite3.Connection], T]) -> "asyncio.Future[T]":
        """Queue `work`, which runs its own transactions, and for which no snapshot may be open.

        An open snapshot keeps SQLite from emptying its log and from shrinking the file.
        """

        def stop_readers_and_work(db: sqlite3.Connection) -> T:
            self._readers.stop_all()
            return work(db)

        return self._submit(stop_readers_and_work)

    async def close(self) -> None:
        """Finish the queued transactions, interrupt the snapshot reads, and close the file."""
        self._is_closing = True
        await asyncio.wrap_future(self._writer_thread.submit(self._disconnect))
        self._writer_thread.shutdown()

    async def _check_file_for_readers(self) -> int:
        """Have the writer open, migrate or rescue the file as needed, and return the readers' generation."""
        if self._is_closing:
            raise LedgerError("The ledger cannot be read, because Talaria is shutting down.")
        return await self._submit(lambda _db: self._readers.generation)

    def _submit(self, work: Callable[[sqlite3.Connection], T]) -> "asyncio.Future[T]":
        return asyncio.wrap_future(self._writer_thread.submit(self._run_on_writer_thread, work))

    def _run_on_writer_thread(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            result = work(self._current_connection())
        except (sqlite3.Error, OSError) as error:
            raise LedgerError(_describe_failure(self.path, error)) from error

        self._overwrite_detector.record_use()
        return result

    def _current_connection(self) -> sqlite3.Connection:
        """Return a connection to the file that is at the ledger's path now.

        SQLite by itself would go on writing to a file that has been deleted, moved or replaced.
        """
        if self._overwritten_error:
            raise self._overwritten_error
        if self._connection is None:
            return self._use_connection(open_ledger(self.path))
        if not self._has_lost_its_file():
            return self._connection

        self._readers.stop_all()
        if not self._overwrite_detector.is_intact():
            lost_file_rescue.abandon_files(self.path, self._opened_files)
            self._overwritten_error = LedgerError(
                f"The ledger {self.path} was overwritten while Talaria had it open, and what it held is "
                "gone. Restart Talaria to go on with what the file holds now."
            )
            raise self._overwritten_error
        return self._use_connection(self._rescue(self._connection))

    def _use_connection(self, connection: sqlite3.Connection) -> sqlite3.Connection:
        """Make `connection` the writer's, note which files it has open, and return it."""
        self._connection = connection
        self._opened_files = Inodes.at(self.path)
        self._overwrite_detector = OverwriteDetector(connection, self.path, self._readers.stop_all)
        return connection

    def _has_lost_its_file(self) -> bool:
        """Return whether the open files were deleted, moved, replaced or overwritten.

        An overwritten file is abandoned here, after which it can be treated like one that was replaced.
        """
        current_files = Inodes.at(self.path)
        is_same_main_file = current_files.main == self._opened_files.main
        if is_same_main_file and self._overwrite_detector.is_overwritten():
            lost_file_rescue.abandon_files(self.path, self._opened_files)
            return True
        return current_files != self._opened_files

    def _rescue(self, old: sqlite3.Connection) -> sqlite3.Connection:
        """Open the file that is at the ledger's path now, add all that `old` holds to it, and close `old`."""
        what_happened = f"The ledger {self.path} was deleted, moved or replaced while Talaria had it open."
        lost_file_rescue.flush_and_abandon_files(old, self.path, self._opened_files)
        try:
            new = open_ledger(self.path)
        except (LedgerError, sqlite3.Error) as error:
            copy = lost_file_rescue.save_copy(old, self.path, self._opened_files)
            raise LedgerError(
                f"{what_happened} The file that is there now cannot be used: {str(error).rstrip('.')}. "
                f"Move it away to go on. Your sessions are saved in {copy}."
            ) from error

        def merge_old_into(new: sqlite3.Connection) -> None:
            in_read_transaction(old, lambda old: lost_file_rescue.merge(old, new, self._opened_files))

        try:
            new.execute("PRAGMA foreign_keys = OFF")
            in_write_transaction(new, merge_old_into)
            new.execute("PRAGMA foreign_keys = ON")
        except BaseException:
            new.close()
            raise
        old.close()

        log.warning(what_happened)
        self.warnings.append(
            f"{what_happened} Every session has been written back there. To remove sessions, use "
            "`talaria sessions delete`, or close Talaria first."
        )
        return new

    def _disconnect(self) -> None:
        if self._connection is None:
            return

        self._readers.stop_all()  # Only the last connection to close moves the log into the file.
        try:
            # The log must go into the file that it belongs to, and not into one that has taken its name.
            if not self._overwritten_error and self.path.parent.is_dir() and self._has_lost_its_file():
                lost_file_rescue.flush_and_abandon_files(self._connection, self.path, self._opened_files)
        except (sqlite3.Error, OSError) as error:
            log.warning("The ledger's file was lost, and its log could not be saved: %s", error)

        self._connection.close()
        self._connection = None


def _describe_failure(path: Path, error: sqlite3.Error | OSError) -> str:
    """Return a message for the user that names the error and its likely remedy."""
    code = primary_error_code(error)
    if disk_space.is_disk_full(path, error):
        remedy = "The disk is full. Free some space, as with `talaria sessions prune`, and try again."
    elif code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        remedy = (
            "It is damaged, and was left as it is. Restore a backup, salvage it with "
            "`sqlite3 ledger.db .recover`, or move it away to start an empty one."
        )
    elif code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        remedy = f"Another process kept it locked for {BUSY_TIMEOUT_S} s. Resume or end that process."
    else:
        remedy = "Check that its folder is writable and its disk has room, or set TALARIA_HOME elsewhere."
    return f"Cannot use the ledger {path}: {error}. {remedy}"
