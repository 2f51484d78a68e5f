"""Saves a ledger whose file was deleted, moved or replaced while it was open. This blocks.

An open file stays readable without its name, so all that it holds is merged into whatever ledger now has
that name. Windows lets nobody take the name from an open ledger.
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

# Nothing refers to the ids in these, so a row whose id is taken gets another.
_RENUMBERED = ("memory_changes", "memory_uses", "charges")


class Inodes(NamedTuple):
    """Which files bear the ledger's three names. None stands for no file."""

    main: int | None
    log: int | None
    shared_memory: int | None

    @classmethod
    def of(cls, path: Path) -> "Inodes":
        return cls(_inode(path), *map(_inode, side_files(path)))


def side_files(path: Path) -> tuple[str, str]:
    real = os.path.realpath(path) if path.is_symlink() else path
    return f"{real}-wal", f"{real}-shm"


@contextmanager
def folder_locked(folder: Path) -> Iterator[None]:
    """One process at a time may make the ledger's file, or remove its side files."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            with suppress(OSError):  # some network mounts lock no folders
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def detach(old: sqlite3.Connection, path: Path, opened: Inodes) -> None:
    """Leave no file of `old` under the ledger's names, where it would be mixed with another ledger's."""
    with folder_locked(path.parent):
        found = Inodes.of(path)
        if found.main != opened.main or found.log in (None, opened.log):
            old.execute("PRAGMA wal_checkpoint(FULL)").fetchall()  # so that a moved file is whole

        _free_names(path, opened)


def disown(path: Path, opened: Inodes) -> None:
    """Put what was copied over the file out of its connections' reach, so that they cannot damage it."""
    with folder_locked(path.parent):
        _free_names(path, opened)


def merge(old: sqlite3.Connection, new: sqlite3.Connection, opened: Inodes) -> None:
    """Add to `new` all that `old` has. The caller holds a transaction on each, and checks no foreign keys."""
    counters = old.execute("SELECT total(seq) FROM sqlite_sequence").fetchone()[0]
    state = f"{opened.main} {counters} {old.execute('SELECT max(updated) FROM sessions').fetchone()[0]}"
    if not new.execute("INSERT OR IGNORE INTO rescues VALUES (?)", (state,)).rowcount:
        return  # another process has done it, and doing it again would bring back what was deleted since

    for session in old.execute("SELECT * FROM sessions").fetchall():
        _merge_session(old, new, session)

    query = """SELECT name FROM sqlite_master WHERE type = 'table'
        AND name NOT IN ('sessions', 'entries') AND name NOT GLOB 'search_*' AND name NOT GLOB 'sqlite_*'"""
    for (table,) in old.execute(query).fetchall():
        for row in old.execute(f"SELECT * FROM {table}"):
            _merge_row(new, table, row)


def set_aside(old: sqlite3.Connection, path: Path, opened: Inodes) -> Path:
    """Copy `old` to a file of its own, for when it cannot be merged."""
    copy = path.with_name(f"rescued-{opened.main}-{path.name}")
    copy.touch(0o600)
    with closing(sqlite3.connect(copy)) as target:
        old.backup(target)
    return copy


def _free_names(path: Path, opened: Inodes) -> None:
    if _inode(path) == opened.main:
        real = path.resolve()
        draft = real.with_name(f"{real.name}.{uuid.uuid4().hex}")
        shutil.copy(real, draft)
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(real)

    for name, inode in zip(side_files(path), opened[1:], strict=True):
        if inode is not None and _inode(name) == inode:
            os.unlink(name)


def _merge_session(old: sqlite3.Connection, new: sqlite3.Connection, session: tuple[object, ...]) -> None:
    session_id = str(session[0])
    our_head, our_hash = _head(old, session_id)
    their_head, their_hash = _head(new, session_id)

    if their_head and not _has_entry(old, session_id, their_head, their_hash):
        if not our_head or _has_entry(new, session_id, our_head, our_hash):
            return  # theirs has gone further
        # They have gone separate ways. This process may be in the middle of ours, so theirs gets a new id.
        renaming = (str(uuid.uuid4()), session_id)
        new.execute("UPDATE sessions SET id = ? WHERE id = ?", renaming)
        new.execute("UPDATE entries SET session = ? WHERE session = ?", renaming)
        their_head = 0

    for table in ("admissions", "leases"):  # a backup's prompts have been run since
        new.execute(f"DELETE FROM {table} WHERE session = ?", (session_id,))
    hash_chain.insert_rows(new, session_id, hash_chain.select_rows(old, session_id, their_head))
    _merge_row(new, "sessions", session)


def _merge_row(new: sqlite3.Connection, table: str, row: tuple[object, ...]) -> None:
    if table in _RENUMBERED:
        theirs = new.execute(f"SELECT * FROM {table} WHERE id = ?", row[:1]).fetchone()
        if theirs not in (None, row):
            row = (None, *row[1:])
    new.execute(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(row))})", row)


def _head(db: sqlite3.Connection, session_id: str) -> tuple[int, str]:
    query = "SELECT head, head_hash FROM sessions WHERE id = ?"
    return db.execute(query, (session_id,)).fetchone() or (0, "")


def _has_entry(db: sqlite3.Connection, session_id: str, seq: int, entry_hash: str) -> bool:
    query = "SELECT 1 FROM entries WHERE session = ? AND seq = ? AND hash = ?"
    return bool(db.execute(query, (session_id, seq, entry_hash)).fetchone())


def _inode(path: str | Path) -> int | None:
    try:
        return os.stat(path).st_ino
    except (FileNotFoundError, NotADirectoryError):
        return None
