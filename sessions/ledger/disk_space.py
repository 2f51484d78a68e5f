"""Gives disk space back, which on a full disk SQLite can do only with some space to work in. This blocks."""

import errno
import os
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

RESERVE_BYTES = 512 * 1024
_NEARLY_NO_BYTES = 64 * 1024
_LARGEST_STEP = 4_096
_INCREMENTAL = 2  # a value of PRAGMA auto_vacuum


def is_disk_full(ledger: Path, error: BaseException) -> bool:
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return True

    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):  # as when a side file cannot be made
        with suppress(OSError):
            return shutil.disk_usage(ledger.parent).free < _NEARLY_NO_BYTES
    return code == sqlite3.SQLITE_FULL


def fill_reserve(ledger: Path) -> None:
    """Set aside the space that opening the ledger and deleting from it need, or as much of it as there is."""
    with suppress(OSError), _reserve_of(ledger).open("ab", buffering=0) as file:
        if (missing := RESERVE_BYTES - file.tell()) > 0:
            file.write(os.urandom(missing))  # zeros would take no space on a file system that compresses


def release_reserve(ledger: Path) -> None:
    with suppress(OSError):
        os.truncate(_reserve_of(ledger), 0)


def in_steps(db: sqlite3.Connection, ledger: Path, step: Callable[[int], bool]) -> None:
    """Repeat `step` while it returns True. It is given a size, which is halved whenever the disk fills."""
    size, has_more = _LARGEST_STEP, True
    while has_more:
        try:
            has_more = step(size)
        except sqlite3.Error as error:
            if size == 1 or not is_disk_full(ledger, error):
                raise
            size //= 2
        empty_log(db)


def empty_log(db: sqlite3.Connection) -> None:
    """The write-ahead log takes space, and deleted rows would linger in it."""
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


def shrink(db: sqlite3.Connection, ledger: Path) -> None:
    """Cut the unused pages off the file."""

    def cut_off(pages: int) -> bool:
        db.executescript(f"PRAGMA incremental_vacuum({pages})")
        return _pragma(db, "freelist_count") > 0

    if _pragma(db, "auto_vacuum") == _INCREMENTAL:
        in_steps(db, ledger, cut_off)
    elif _pragma(db, "freelist_count") > _pragma(db, "page_count") // 10:
        _rebuild(db, ledger)


def _rebuild(db: sqlite3.Connection, ledger: Path) -> None:
    """A ledger from before format 5 cannot shrink until it has been rewritten once."""
    db.execute("PRAGMA auto_vacuum = INCREMENTAL")
    try:
        db.execute("VACUUM")
    except sqlite3.Error as error:
        if not is_disk_full(ledger, error):  # if it is, new entries go into the unused pages
            raise
    empty_log(db)


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])


def _reserve_of(ledger: Path) -> Path:
    return ledger.with_suffix(".reserve")
