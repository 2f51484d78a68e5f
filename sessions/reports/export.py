"""A session as one JSON document, which another ledger can take in with its hashes intact."""

import sqlite3
import uuid
from datetime import datetime
from typing import Literal

from pydantic import ValidationError

from sessions.ledger import hash_chain
from sessions.ledger.entries import Delegated, Entry, Reported
from sessions.ledger.errors import LedgerError
from sessions.ledger.forks import subagents_of
from sessions.ledger.hash_chain import EntryRow
from sessions.ledger.ledger import Ledger, SessionRecord, insert_session, select_session
from sessions.ledger.values import Options, StoredModel
from sessions.reports.verify import first_chain_problem


class ExportedEntry(StoredModel):
    seq: int
    parent: int
    time: str
    kind: str
    body: str  # JSON, kept as the very text that was hashed
    hash: str


class ExportedSession(StoredModel):
    id: uuid.UUID
    title: str | None
    options: Options
    created: datetime
    head: int
    head_hash: str
    entries: tuple[ExportedEntry, ...]


class SessionExport(ExportedSession):
    # The second must account for every subagent. A session that has none is still written as the first.
    format: Literal["talaria-session-1", "talaria-session-2"]
    subagents: tuple[ExportedSession, ...] = ()  # of every depth
    absent_subagents: tuple[str, ...] = ()  # the ids of those that the exporting ledger lacked


async def export_session(ledger: Ledger, session_id: str) -> SessionExport:
    def transaction(db: sqlite3.Connection) -> SessionExport:
        record = select_session(db, session_id)
        subagents = subagents_of(db, record)
        return SessionExport.model_validate(
            {
                **_fields_of(db, record),
                "format": "talaria-session-2" if subagents else "talaria-session-1",
                "subagents": [_fields_of(db, child) for child in subagents.values() if child],
                "absent_subagents": [child_id for child_id, child in subagents.items() if not child],
            }
        )

    return await ledger.database.read(transaction)


def read_export(text: str) -> SessionExport:
    """Raises ValueError, with the reason, unless `text` is a whole and unaltered export."""
    try:
        export = SessionExport.model_validate_json(text)
    except ValidationError as error:
        fault = next((each for each in error.errors() if each["loc"] == ("format",)), error.errors()[0])
        place = ".".join(map(str, fault["loc"]))
        if place == "format" and str(fault["input"]).startswith("talaria-session-"):
            raise ValueError("A newer Talaria exported it. Upgrade Talaria.") from error
        problem = f"{place}: {fault['msg']}" if place else fault["msg"]
        raise ValueError(f"It is not what `talaria sessions export --json` writes ({problem}).") from error

    _check_chain(export)
    for child in export.subagents:
        try:
            _check_chain(child)
        except ValueError as error:
            raise ValueError(f"{error} That is in the session of the subagent {child.id}.") from error
    _check_subagents(export)
    return export


def missing_subagent_names(export: SessionExport) -> list[str]:
    """The names of the subagents whose own sessions `export` does not hold."""
    held = {str(child.id) for child in export.subagents}
    names = {
        entry.child: entry.name
        for session in (export, *export.subagents)
        for entry in _delegations_in(session)
        if entry.child not in held
    }
    return list(names.values())


async def import_session(
    ledger: Ledger, export: SessionExport, cwd: str | None = None
) -> tuple[SessionRecord, bool]:
    """The session, and whether it is new here. One that has the same id and has changed is left as it is.

    The file may be anyone's, so the session gets no mode, folder or grant that would let it do more unasked.
    """
    cwd = cwd or export.options.cwd

    def transaction(db: sqlite3.Connection) -> tuple[SessionRecord, bool]:
        query = "SELECT id FROM sessions WHERE head_hash = ? AND cwd = ? ORDER BY id != ?"
        same = db.execute(query, (export.head_hash, cwd, str(export.id))).fetchone()
        if same:
            session_id = same[0]
        else:
            is_taken = db.execute("SELECT 1 FROM sessions WHERE id = ?", (str(export.id),)).fetchone()
            session_id = str(uuid.uuid4() if is_taken else export.id)
            _insert(db, export, session_id, cwd, None)

        parents = _parents_in(export)
        for child in export.subagents:
            parent = parents[str(child.id)]
            _import_subagent(db, child, cwd, session_id if parent == str(export.id) else parent)
        return select_session(db, session_id), not same

    return await ledger.database.write(transaction)


def _import_subagent(db: sqlite3.Connection, child: ExportedSession, cwd: str, parent: str) -> None:
    """Its parent's entries name it, so it keeps its id. An earlier import of it is brought up to date."""
    query = "SELECT head, head_hash, imported FROM sessions WHERE id = ?"
    known = db.execute(query, (str(child.id),)).fetchone()
    if not known:
        _insert(db, child, str(child.id), cwd, parent)
        return

    head, head_hash, imported = known
    if 0 < head == imported < child.head and child.entries[head - 1].hash == head_hash:
        hash_chain.insert_rows(db, str(child.id), _rows(child)[head:])
        db.execute("UPDATE sessions SET imported = head WHERE id = ?", (str(child.id),))


def _insert(
    db: sqlite3.Connection, session: ExportedSession, session_id: str, cwd: str, parent: str | None
) -> None:
    mode = "plan" if session.options.mode == "plan" else "ask"
    options = session.options.model_copy(
        update={"cwd": cwd, "mode": mode, "extra_roots": (), "backend": None, "parent": parent}
    )
    insert_session(db, options, session.title, session_id)
    hash_chain.insert_rows(db, session_id, _rows(session))
    query = "UPDATE sessions SET imported = head, updated = created, created = ? WHERE id = ?"
    db.execute(query, (session.created.isoformat(timespec="microseconds"), session_id))


def _check_chain(session: ExportedSession) -> None:
    rows = _rows(session)
    if broken := first_chain_problem(rows, session.head, session.head_hash):
        raise ValueError(f"It has been changed since it was exported. {broken}")
    for row in rows:
        try:
            hash_chain.parse_row(str(session.id), row)
            is_sound = 0 <= row.parent < row.seq and datetime.fromisoformat(row.time).tzinfo is not None
        except (LedgerError, ValueError):
            is_sound = False
        if not is_sound:
            raise ValueError(f"Entry {row.seq} is malformed, or a newer Talaria wrote it.")


def _check_subagents(export: SessionExport) -> None:
    """Each must be there, as its parent sealed it, and nothing else may be."""
    changed = "It has been changed since it was exported."
    hashes = {str(child.id): {entry.hash for entry in child.entries} for child in export.subagents}
    if len(hashes) < len(export.subagents) or hashes.keys() - _parents_in(export).keys():
        raise ValueError(f"{changed} It holds a session that is not one of its subagents'.")

    for session in (export, *export.subagents):
        for entry in _delegations_in(session):
            if entry.child not in hashes:
                if export.format != "talaria-session-1" and entry.child not in export.absent_subagents:
                    raise ValueError(f"{changed} The session of the subagent {entry.name} is missing.")
            elif isinstance(entry, Reported) and entry.hash and entry.hash not in hashes[entry.child]:
                raise ValueError(f"{changed} The entries of the subagent {entry.name} were cut or replaced.")


def _parents_in(export: SessionExport) -> dict[str, str]:
    """The id of each subagent that the session leads to, and of its parent."""
    unvisited = {str(child.id): child for child in export.subagents if child.id != export.id}
    parents: dict[str, str] = {}
    waiting: list[ExportedSession] = [export]
    while waiting:
        session = waiting.pop()
        for entry in _delegations_in(session):
            if child := unvisited.pop(entry.child, None):
                parents[entry.child] = str(session.id)
                waiting.append(child)
    return parents


def _delegations_in(session: ExportedSession) -> list[Delegated | Reported]:
    rows = (row for row in _rows(session) if row.kind in ("delegated", "reported"))
    entries: list[Entry] = [hash_chain.parse_row(str(session.id), row).entry for row in rows]
    started = {entry.child for entry in entries if isinstance(entry, Delegated)}
    return [each for each in entries if isinstance(each, Delegated | Reported) and each.child in started]


def _fields_of(db: sqlite3.Connection, record: SessionRecord) -> dict[str, object]:
    return {**vars(record), "entries": hash_chain.select_rows(db, record.id)}


def _rows(session: ExportedSession) -> list[EntryRow]:
    return [EntryRow(**dict(entry)) for entry in session.entries]
