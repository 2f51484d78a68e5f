"""Notices that another file was copied over an open ledger, as by `cp`. This blocks.

SQLite would go on laying its write-ahead log over the new contents, and so damage them. Each Talaria process
notes the file's time and size in `ledger.stamp` when it has changed them. Only a change that nobody has noted
is looked into, since that reads the whole ledger.
"""

import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from sessions.ledger import lost_file_rescue

_QUIET_S = 0.05  # a file that stays the same for this long is no longer being copied
_MAX_WAITS = 200
_NO_LEDGER_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class _NewestEntry(NamedTuple):
    id: int
    hash: bytes


class OverwriteDetector:
    """Serves one connection."""

    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self._db = db
        self._path = path
        self._newest: _NewestEntry | None = None
        self._stamp = _note_stamp(path)

    def note_use(self) -> None:
        """Call this after each use of the connection."""
        with suppress(sqlite3.Error):  # the work is done, and damage is for the next use to report
            self._newest = _newest_entry(self._db)
        if _stamp_of(self._path) != self._stamp:
            self._stamp = _note_stamp(self._path)

    def is_overwritten(self) -> bool:
        if not self._has_unexplained_change():
            return False
        if not _is_sound(self._db) or _log_is_anothers(self._db, self._path):
            return True

        if not _has_stored(self._db, self._newest):
            _apply_copied_log(self._db, self._path)
            return True

        self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()  # SQLite discards an empty file's log
        self._stamp = _note_stamp(self._path)
        return False

    def is_whole(self) -> bool:
        """Whether the connection still reads a sound ledger that has not gone back in time."""
        return _is_sound(self._db) and _has_stored(self._db, self._newest)

    def _has_unexplained_change(self) -> bool:
        """Waits for a copy, or another process's write, to end."""
        stamp = _stamp_of(self._path)
        earlier = None
        for _ in range(_MAX_WAITS):
            if stamp == self._stamp or stamp == _noted_stamp(self._path):
                self._stamp = stamp
                return False
            if stamp == earlier:
                break
            time.sleep(_QUIET_S)
            earlier = stamp
            stamp = _stamp_of(self._path)
        return True


def drop_foreign_log(path: Path) -> None:
    """Call this before connecting. A process that was killed leaves its log, even to a restored backup."""
    if _stamp_of(path) == _noted_stamp(path) or not _has_log(path):
        return
    with closing(sqlite3.connect(path)) as db:
        if _log_is_anothers(db, path):
            lost_file_rescue.disown(path, lost_file_rescue.Inodes.of(path))


def _log_is_anothers(db: sqlite3.Connection, path: Path) -> bool:
    """Whether the file is a sound ledger by itself, and the log damages it or hides its entries."""
    if not _has_log(path):
        return False
    with _without_log(path) as file:
        if not _is_sound(file):
            return False
        newest = _newest_entry(file)
    return not (_is_sound(db) and _has_stored(db, newest))


def _apply_copied_log(db: sqlite3.Connection, path: Path) -> None:
    """A log that has entries, but not our newest, is not ours: it was copied along with the file."""
    with _without_log(path) as file:
        log_has_entries = not _is_sound(file) or _newest_entry(file) != _newest_entry(db)
    if log_has_entries:
        db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()


def _without_log(path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True))


def _has_log(path: Path) -> bool:
    log, _ = lost_file_rescue.side_files(path)
    try:
        return Path(log).stat().st_size > 0
    except OSError:
        return False


def _is_sound(db: sqlite3.Connection) -> bool:
    try:
        db.execute("PRAGMA shrink_memory")  # cached pages would hide the damage
        _newest_entry(db)  # an empty file passes the check below, but is no ledger
        return db.execute("PRAGMA integrity_check(1)").fetchall() == [("ok",)]
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF not in _NO_LEDGER_CODES:
            raise
        return False


def _note_stamp(path: Path) -> bytes:
    stamp = _stamp_of(path)
    if stamp != _noted_stamp(path):
        with suppress(OSError):  # without it, other processes only have to look closer
            path.with_suffix(".stamp").write_bytes(stamp)
    return stamp


def _noted_stamp(path: Path) -> bytes | None:
    try:
        return path.with_suffix(".stamp").read_bytes()
    except OSError:
        return None


def _stamp_of(path: Path) -> bytes:
    try:
        status = path.stat()
    except OSError:
        return b""
    return f"{status.st_mtime_ns} {status.st_size}".encode()


def _newest_entry(db: sqlite3.Connection) -> _NewestEntry | None:
    query = "SELECT id, CAST(hash AS BLOB) FROM entries ORDER BY id DESC LIMIT 1"
    rows = db.execute(query).fetchall()
    return _NewestEntry(*rows[0]) if rows else None


def _has_stored(db: sqlite3.Connection, entry: _NewestEntry | None) -> bool:
    """Also true of an entry that has been deleted since, whose id is never used again."""
    if entry is None:
        return True
    if rows := db.execute("SELECT CAST(hash AS BLOB) FROM entries WHERE id = ?", (entry.id,)).fetchall():
        return bool(rows[0][0] == entry.hash)
    query = "SELECT 1 FROM sqlite_sequence WHERE name = 'entries' AND seq >= ?"
    return bool(db.execute(query, (entry.id,)).fetchall())
