"""Removes sessions from the ledger, and gives their space back even on a full disk. This blocks."""

import sqlite3
from functools import partial
from pathlib import Path

from sessions.ledger import disk_space, search_index
from sessions.ledger.transactions import in_write_transaction


def delete_sessions(db: sqlite3.Connection, ledger_path: Path, session_ids: list[str]) -> None:
    """Delete the sessions and shrink the file. The disk reserve provides room to work in meanwhile."""
    disk_space.release_reserve(ledger_path)
    try:
        try:
            _delete_in_one_transaction(db, session_ids)
        except sqlite3.Error as error:
            if not disk_space.is_disk_full(ledger_path, error):
                raise
            _delete_entries_in_small_steps(db, ledger_path, session_ids)
            _delete_in_one_transaction(db, session_ids)

        disk_space.shrink_file(db, ledger_path)
    finally:
        disk_space.fill_reserve(ledger_path)


def _delete_in_one_transaction(db: sqlite3.Connection, session_ids: list[str]) -> None:
    """Delete the sessions and their indexed words. Foreign keys remove their entries, leases and jobs."""

    def transaction(db: sqlite3.Connection) -> None:
        search_index.remove_sessions(db, session_ids)
        db.executemany("DELETE FROM sessions WHERE id = ?", [(session_id,) for session_id in session_ids])

    in_write_transaction(db, transaction)
    disk_space.empty_log(db)


def _delete_entries_in_small_steps(db: sqlite3.Connection, ledger_path: Path, session_ids: list[str]) -> None:
    """Empty the sessions on a full disk, where a transaction needs as much free space as it changes."""
    disk_space.empty_log(db)
    # Overwriting what is deleted would need space too. Shrinking the file removes it instead.
    db.execute("PRAGMA secure_delete = FAST")
    try:
        in_write_transaction(db, search_index.drop_index)
        for session_id in session_ids:
            disk_space.repeat_in_steps_that_fit(
                db, ledger_path, partial(_delete_last_entries, db, session_id)
            )
    finally:
        db.execute("PRAGMA secure_delete = ON")


def _delete_last_entries(db: sqlite3.Connection, session_id: str, count: int) -> bool:
    """Delete a session's last `count` entries, keeping its chain valid. Return whether there were any."""
    move_head_back = """UPDATE sessions SET head = max(head - ?2, 0), head_hash = coalesce(
        (SELECT hash FROM entries WHERE session = ?1 AND seq = head - ?2), '') WHERE id = ?1"""
    delete_past_head = (
        "DELETE FROM entries WHERE session = ?1 AND seq > (SELECT head FROM sessions WHERE id = ?1)"
    )

    def transaction(db: sqlite3.Connection) -> bool:
        db.execute(move_head_back, (session_id, count))
        return db.execute(delete_past_head, (session_id,)).rowcount > 0

    return in_write_transaction(db, transaction)
