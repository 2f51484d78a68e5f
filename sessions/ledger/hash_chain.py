"""Entries as rows: their JSON text, and the hash chain that runs through them in order of writing."""

import hashlib
import json
import re
import sqlite3
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from pydantic import BaseModel

from sessions.ledger.entries import ENTRY_TYPES, Entry
from sessions.ledger.errors import DamagedEntryError

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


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
    """An entry and its place in the session."""

    seq: int
    parent: int
    time: str
    hash: str
    entry: Entry


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def storable(text: str) -> str:
    """Replace lone surrogates, which neither SQLite nor a provider accepts."""
    return text if text.isascii() else _LONE_SURROGATE.sub("\ufffd", text)


def to_json(shape: BaseModel) -> str:
    # Defaults are written too, so that a later change of default cannot alter what was stored.
    return storable(json.dumps(shape.model_dump(), ensure_ascii=False, separators=(",", ":")))


def entry_hash(previous: str, seq: int, parent: int, time: str, kind: str, body: str) -> str:
    """The hash of an entry, given the hash of the one written before it ('' for the first)."""
    text = f"{previous}\n{seq}\n{parent}\n{time}\n{kind}\n{body}"
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def parse_row(session_id: str, row: EntryRow) -> StoredEntry:
    try:
        entry = ENTRY_TYPES[row.kind].model_validate_json(row.body)
    except (KeyError, ValueError) as error:
        raise DamagedEntryError(
            f"Entry {row.seq} of session {session_id} cannot be read: it is damaged, or a newer Talaria "
            "wrote it. Upgrade Talaria, or restore the ledger from a backup."
        ) from error
    return StoredEntry(row.seq, row.parent, row.time, row.hash, entry)


def select_rows(db: sqlite3.Connection, session_id: str, after: int = 0) -> list[EntryRow]:
    query = (
        "SELECT seq, parent, time, kind, body, hash FROM entries WHERE session = ? AND seq > ? ORDER BY seq"
    )
    return [EntryRow(*row) for row in db.execute(query, (session_id, after))]


def insert_rows(db: sqlite3.Connection, session_id: str, rows: list[EntryRow]) -> None:
    """Store `rows` and make the last one the session's head."""
    db.executemany(
        "INSERT INTO entries (session, seq, parent, time, kind, body, hash) VALUES (?, ?, ?, ?, ?, ?, ?)",
        [(session_id, *row) for row in rows],
    )
    if rows:
        db.execute(
            "UPDATE sessions SET head = ?, head_hash = ?, updated = ? WHERE id = ?",
            (rows[-1].seq, rows[-1].hash, rows[-1].time, session_id),
        )


def append_entries(
    db: sqlite3.Connection, session_id: str, entries: tuple[Entry, ...], parent: int | None = None
) -> list[EntryRow]:
    """Append `entries` after the head, or as a new branch from `parent`."""
    seq, previous = db.execute("SELECT head, head_hash FROM sessions WHERE id = ?", (session_id,)).fetchone()
    parent = seq if parent is None else parent
    rows = []
    for entry in entries:
        seq += 1
        fields = (seq, parent, now(), entry.kind, to_json(entry))
        previous = entry_hash(previous, *fields)
        rows.append(EntryRow(*fields, previous))
        parent = seq
    insert_rows(db, session_id, rows)
    return rows
