"""Saves a ledger whose file was deleted, moved or replaced while it was open. This blocks.

An open file stays readable without its name, so all that it holds is merged into whatever ledger now has
that name. Below, `old` is the connection to the lost file, and `new` is one to the file that has the name.
Windows lets nobody take the name from an open ledger.
"""

import os
import shutil
import sqlite3
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from sessions.ledger import hash_chain

# Nothing refers to the ids in these tables, so a row whose id is taken can get another.
_RENUMBERED_TABLES = ("memory_changes", "memory_uses", "charges")


class Inodes(NamedTuple):
    """Identifies the ledger's file and its two side files. None stands for a file that does not exist."""

    main: int | None
    log: int | None
    shared_memory: int | None

    @classmethod
    def at(cls, path: Path) -> "Inodes":
        """Return the inodes of the files that have the names of the ledger at `path` now."""
        log, shared_memory = side_files(path)
        return cls(_inode(path), _inode(log), _inode(shared_memory))


class _Head(NamedTuple):
    """A session's last entry. `seq` is 0 if the session is empty or missing."""

    seq: int
    hash: str


def side_files(path: Path) -> tuple[str, str]:
    """Return the paths of SQLite's write-ahead log and shared-memory file for the database at `path`."""
    real_path = os.path.realpath(path) if path.is_symlink() else path
    return f"{real_path}-wal", f"{real_path}-shm"


@contextmanager
def folder_locked(folder: Path) -> Iterator[None]:
    """Lock the ledger's folder, so that one process at a time creates the file or removes its side files."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            with suppress(OSError):  # Some network mounts cannot lock a folder.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def flush_and_abandon_files(old: sqlite3.Connection, path: Path, opened: Inodes) -> None:
    """Move the log of `old` into its file, so that a moved file is complete. Then do as `abandon_files`."""
    with folder_locked(path.parent):
        current = Inodes.at(path)
        file_has_another_log = current.main == opened.main and current.log not in (None, opened.log)
        if not file_has_another_log:
            old.execute("PRAGMA wal_checkpoint(FULL)").fetchall()

        _unlink_opened_files(path, opened)


def abandon_files(path: Path, opened: Inodes) -> None:
    """Unlink the `opened` files from the ledger's path, so that their connections cannot write there."""
    with folder_locked(path.parent):
        _unlink_opened_files(path, opened)


def merge(old: sqlite3.Connection, new: sqlite3.Connection, opened: Inodes) -> None:
    """Add to `new` all that `old` has. The caller holds a transaction on each, and checks no foreign keys."""
    rows_ever_added = old.execute("SELECT total(seq) FROM sqlite_sequence").fetchone()[0]
    last_update = old.execute("SELECT max(updated) FROM sessions").fetchone()[0]
    fingerprint = f"{opened.main} {rows_ever_added} {last_update}"
    is_first_rescue = new.execute("INSERT OR IGNORE INTO rescues VALUES (?)", (fingerprint,)).rowcount
    if not is_first_rescue:
        return  # Another process has done it, and doing it again would bring back what was deleted since.

    for session_row in old.execute("SELECT * FROM sessions").fetchall():
        _merge_session(old, new, session_row)

    select_other_tables = """SELECT name FROM sqlite_master WHERE type = 'table'
        AND name NOT IN ('sessions', 'entries') AND name NOT GLOB 'search_*' AND name NOT GLOB 'sqlite_*'"""
    for (table,) in old.execute(select_other_tables).fetchall():
        for row in old.execute(f"SELECT * FROM {table}"):
            _merge_row(new, table, row)


def save_copy(old: sqlite3.Connection, path: Path, opened: Inodes) -> Path:
    """Copy `old` to a file beside the ledger, for when it cannot be merged. Return that file's path."""
    copy = path.with_name(f"rescued-{opened.main}-{path.name}")
    copy.touch(0o600)
    with closing(sqlite3.connect(copy)) as target:
        old.backup(target)
    return copy


def _unlink_opened_files(path: Path, opened: Inodes) -> None:
    """Unlink those of the `opened` files that still have their names. A copy replaces the main file."""
    if _inode(path) == opened.main:
        real_path = path.resolve()
        copy = real_path.with_name(f"{real_path.name}.{uuid.uuid4().hex}")
        shutil.copy(real_path, copy)
        with copy.open("r+b") as file:
            os.fsync(file.fileno())
        copy.replace(real_path)

    for name, inode in zip(side_files(path), (opened.log, opened.shared_memory), strict=True):
        if inode is not None and _inode(name) == inode:
            os.unlink(name)


def _merge_session(old: sqlite3.Connection, new: sqlite3.Connection, session_row: tuple[object, ...]) -> None:
    """Copy to `new` the entries of one session that it lacks. If the two versions diverge, keep both."""
    session_id = str(session_row[0])
    old_head = _select_head(old, session_id)
    new_head = _select_head(new, session_id)
    shared_entries = new_head.seq

    if new_head.seq and not _has_entry(old, session_id, new_head):
        new_is_ahead = not old_head.seq or _has_entry(new, session_id, old_head)
        if new_is_ahead:
            return

        # This process may be in the middle of its version, so it is the other that gets a new id.
        fresh_id = str(uuid.uuid4())
        new.execute("UPDATE sessions SET id = ? WHERE id = ?", (fresh_id, session_id))
        new.execute("UPDATE entries SET session = ? WHERE session = ?", (fresh_id, session_id))
        shared_entries = 0

    # If `new` is a restored backup, the prompts that were waiting in it have been run since.
    for table in ("admissions", "leases"):
        new.execute(f"DELETE FROM {table} WHERE session = ?", (session_id,))

    hash_chain.insert_rows(new, session_id, hash_chain.select_rows(old, session_id, after=shared_entries))
    _merge_row(new, "sessions", session_row)


def _merge_row(new: sqlite3.Connection, table: str, row: tuple[object, ...]) -> None:
    """Write `row` to `table`. It replaces a row with the same key, except in the renumbered tables."""
    if table in _RENUMBERED_TABLES:
        row_id, *other_columns = row
        existing = new.execute(f"SELECT * FROM {table} WHERE id = ?", (row_id,)).fetchone()
        if existing is not None and existing != row:
            row = (None, *other_columns)  # SQLite then picks a free id.

    placeholders = ", ".join("?" * len(row))
    new.execute(f"REPLACE INTO {table} VALUES ({placeholders})", row)


def _select_head(db: sqlite3.Connection, session_id: str) -> _Head:
    row = db.execute("SELECT head, head_hash FROM sessions WHERE id = ?", (session_id,)).fetchone()
    return _Head(*row) if row else _Head(0, "")


def _has_entry(db: sqlite3.Connection, session_id: str, entry: _Head) -> bool:
    query = "SELECT 1 FROM entries WHERE session = ? AND seq = ? AND hash = ?"
    return bool(db.execute(query, (session_id, entry.seq, entry.hash)).fetchone())


def _inode(path: str | Path) -> int | None:
    try:
        return os.stat(path).st_ino
    except (FileNotFoundError, NotADirectoryError):
        return None
