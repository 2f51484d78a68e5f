"""What every connection to the ledger shares: transactions, the wait for locks, and decoding of text."""

import sqlite3
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
Transaction = Callable[[sqlite3.Connection], T]

BUSY_TIMEOUT_S = 20


def in_read_transaction(db: sqlite3.Connection, transaction: Transaction[T]) -> T:
    """Call `transaction(db)` so that all its queries see the same state."""
    db.execute("BEGIN")
    with db:
        return transaction(db)


def in_write_transaction(db: sqlite3.Connection, transaction: Transaction[T]) -> T:
    """Call `transaction(db)` under the write lock. Commit if it returns, and roll back if it raises."""
    db.execute("BEGIN IMMEDIATE")
    with db:
        return transaction(db)


def decode_text(data: bytes) -> str:
    """Decode a text column without ever failing, so that damaged bytes spoil one entry and not the query."""
    return data.decode(errors="surrogateescape")
