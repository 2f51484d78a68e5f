"""Stores entries as rows: their JSON text, and the hash chain that runs through them in order of writing."""

import hashlib
import json
import re
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from pydantic import BaseModel

from sessions.ledger.entries import ENTRY_TYPES, Entry
from sessions.ledger.errors import DamagedEntryError
from sessions.ledger.snapshots import Snapshot

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_SELECT_ROWS = (
    "SELECT seq, parent, time, kind, body, hash FROM entries WHERE session = ? AND seq > ? ORDER BY seq"
)


class EntryRow(NamedTuple):
    """An entry as stored. `seq` counts from 1; `parent` is the entry it follows in the tree, or 0."""

    seq: int
    parent: int
    time: str
    kind: str
    body: str
    hash: str


@dataclass(frozen=True, slots=True)
class StoredEntry:
    """A parsed entry and its place in the session."""

    seq: int
    parent: int
    time: str
    hash: str
    entry: Entry


def now() -> str:
    """Return the current time in the ledger's format, which sorts as text."""
    return datetime.now(UTC).isoformat(timespec="microseconds")


def storable(text: str) -> str:
    """Replace lone surrogates, which neither SQLite nor a provider accepts."""
    return text if text.isascii() else _LONE_SURROGATE.sub("\ufffd", text)


def to_json(model: BaseModel) -> str:
    """Return the JSON to store. It includes defaults, so that a later change of default cannot alter it."""
    return storable(json.dumps(model.model_dump(), ensure_ascii=False, separators=(",", ":")))


def entry_hash(previous_hash: str, seq: int, parent: int, time: str, kind: str, body: str) -> str:
    """Return the hash of an entry, given the hash of the one written before it ('' for the first)."""
    text = f"{previous_hash}\n{seq}\n{parent}\n{time}\n{kind}\n{body}"
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def parse_row(session_id: str, row: EntryRow) -> StoredEntry:
    """Turn a row's JSON into its entry. Raises DamagedEntryError, whose message names `session_id`."""
    try:
        entry = ENTRY_TYPES[row.kind].model_validate_json(row.body)
    except (KeyError, ValueError) as error:
        raise DamagedEntryError(
            f"Entry {row.seq} of session {session_id} cannot be read: it is damaged, or a newer Talaria "
            "wrote it. Upgrade Talaria, or restore the ledger from a backup."
        ) from error
    return StoredEntry(row.seq, row.parent, row.time, row.hash, entry)


def parse_rows(session_id: str, rows: Iterable[EntryRow]) -> list[StoredEntry]:
    return [parse_row(session_id, row) for row in rows]


def select_rows(db: sqlite3.Connection, session_id: str, after: int = 0) -> list[EntryRow]:
    """Return a session's rows whose `seq` is above `after`, in order, on the writer's connection."""
    return [EntryRow(*row) for row in db.execute(_SELECT_ROWS, (session_id, after))]


async def fetch_rows(snapshot: Snapshot, session_id: str, after: int = 0) -> list[EntryRow]:
    """Return a session's rows whose `seq` is above `after`, in order, from a read-only snapshot."""
    return [EntryRow(*row) for row in await snapshot.fetch_all(_SELECT_ROWS, (session_id, after))]


def insert_rows(db: sqlite3.Connection, session_id: str, rows: list[EntryRow]) -> None:
    """Store `rows` and make the last one the session's head."""
    db.executemany(
        "INSERT INTO entries (session, seq, parent, time, kind, body, hash) VALUES (?, ?, ?, ?, ?, ?, ?)",
        [(session_id, *row) for row in rows],
    )
    if rows:
        head = rows[-1]
        db.execute(
            "UPDATE sessions SET head = ?, head_hash = ?, updated = ? WHERE id = ?",
            (head.seq, head.hash, head.time, session_id),
        )


def append_entries(
    db: sqlite3.Connection, session_id: str, entries: tuple[Entry, ...], parent: int | None = None
) -> list[EntryRow]:
    """Hash and store `entries` after the head, or as a new branch from `parent`. Return their rows."""
    query = "SELECT head, head_hash FROM sessions WHERE id = ?"
    head, previous_hash = db.execute(query, (session_id,)).fetchone()
    parent_seq: int = head if parent is None else parent

    rows = []
    for seq, entry in enumerate(entries, start=head + 1):
        fields = (seq, parent_seq, now(), entry.kind, to_json(entry))
        row = EntryRow(*fields, entry_hash(previous_hash, *fields))
        rows.append(row)
        previous_hash = row.hash
        parent_seq = seq

    insert_rows(db, session_id, rows)
    return rows
