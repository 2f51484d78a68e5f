"""Removes sessions from the ledger, and gives their space back even on a full disk. This blocks."""

import sqlite3
from functools import partial
from pathlib import Path

from sessions.ledger import disk_space
from sessions.ledger.database import transact
from sessions.reports import search


def delete_sessions(db: sqlite3.Connection, ledger: Path, session_ids: list[str]) -> None:
    def delete_all(db: sqlite3.Connection) -> None:
        search.forget(db, session_ids)
        db.executemany("DELETE FROM sessions WHERE id = ?", [(each,) for each in session_ids])

    disk_space.release_reserve(ledger)
    try:
        try:
            transact(db, "BEGIN IMMEDIATE", delete_all)
            disk_space.empty_log(db)
        except sqlite3.Error as error:
            if not disk_space.is_disk_full(ledger, error):
                raise
            _empty_sessions(db, ledger, session_ids)
            transact(db, "BEGIN IMMEDIATE", delete_all)
            disk_space.empty_log(db)
        disk_space.shrink(db, ledger)
    finally:
        disk_space.fill_reserve(ledger)


def _empty_sessions(db: sqlite3.Connection, ledger: Path, session_ids: list[str]) -> None:
    """A transaction needs as much space as it changes, so this takes many small ones."""
    disk_space.empty_log(db)
    # Overwriting what is deleted would need space too. Shrinking the file removes it instead.
    db.execute("PRAGMA secure_delete = FAST")
    try:
        transact(db, "BEGIN IMMEDIATE", search.drop_index)
        for session_id in session_ids:
            disk_space.in_steps(db, ledger, partial(_cut_back, db, session_id))
    finally:
        db.execute("PRAGMA secure_delete = ON")


def _cut_back(db: sqlite3.Connection, session_id: str, count: int) -> bool:
    """Remove the last `count` entries, leaving a sound session. Says whether there were any."""

    def transaction(db: sqlite3.Connection) -> bool:
        query = """UPDATE sessions SET head = max(head - ?2, 0), head_hash = coalesce(
            (SELECT hash FROM entries WHERE session = ?1 AND seq = head - ?2), '') WHERE id = ?1"""
        db.execute(query, (session_id, count))
        query = "DELETE FROM entries WHERE session = ?1 AND seq > (SELECT head FROM sessions WHERE id = ?1)"
        return db.execute(query, (session_id,)).rowcount > 0

    return transact(db, "BEGIN IMMEDIATE", transaction)
