"""What a session shares with its forks: the sessions of its subagents, and the long output that it names.

A fork copies entries unchanged, so these keep their ids and paths, and stay until no copy needs them.
"""

import re
import sqlite3
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from sessions.ledger import hash_chain
from sessions.ledger.entries import Delegated, Entry, Note, Reported, Result
from sessions.ledger.errors import DamagedEntryError, UnknownSessionError
from sessions.ledger.ledger import PARENT_ID_SQL, Ledger, SessionRecord, select_session

_OUTPUT_PATH = re.compile(r"output[/\\]+([0-9a-f-]{36})[/\\]+([0-9a-f]{12}\.\w+)")


class OutputFile(NamedTuple):
    session: str  # in whose folder it lies
    name: str


@dataclass(frozen=True)
class DeletionPlan:
    sessions: list[str]
    kept_output: set[OutputFile]  # which forks still need
    freed_output: set[OutputFile]  # of sessions that were deleted earlier


def output_named_in(entry: Entry) -> set[OutputFile]:
    """The long output that the model was told of."""
    return _output_in(entry.text) if isinstance(entry, Result | Note) else set()


def subagents_of(db: sqlite3.Connection, record: SessionRecord) -> dict[str, SessionRecord | None]:
    """The sessions of its subagents and of theirs, by id. None stands for one that this ledger lacks."""
    found: dict[str, SessionRecord | None] = {}
    parents = [record]
    while parents:
        for child_id, child in _children_of(db, parents.pop()).items():
            if child_id not in found and child_id != record.id:
                found[child_id] = child
                if child:
                    parents.append(child)
    return found


async def plan_deletion(ledger: Ledger, session_ids: Collection[str]) -> DeletionPlan:
    """All that goes with these sessions."""

    def transaction(db: sqlite3.Connection) -> DeletionPlan:
        inherited = _with_subagents(db, _forks_among(db, session_ids))
        doomed = _with_dependants(db, session_ids, inherited)
        needed = _with_subagents(db, _copies_of(db, doomed) - doomed) - set(session_ids)

        kept = _output_of(db, needed)
        freed = {file for file in _output_of(db, inherited) - kept if not _exists(db, file.session)}
        return DeletionPlan(sorted(doomed - needed), kept, freed)

    return await ledger.database.read(transaction)


def _children_of(db: sqlite3.Connection, record: SessionRecord) -> dict[str, SessionRecord | None]:
    named: dict[str, bool] = {}  # and whether that was written here, since an import may name any session
    query = """SELECT seq, parent, time, kind, body, hash FROM entries
        WHERE session = ? AND kind IN ('delegated', 'reported') ORDER BY seq"""
    for row in db.execute(query, (record.id,)).fetchall():
        try:
            stored = hash_chain.parse_row(record.id, hash_chain.EntryRow(*row))
        except DamagedEntryError:  # a damaged session can still be deleted
            continue
        match stored.entry:
            case Delegated(child=child_id) if not named.get(child_id):
                named[child_id] = stored.seq > record.imported
            case Reported(child=child_id, hash=seal) if child_id in named:
                named[child_id] |= _has_hash(db, child_id, seal)

    children: dict[str, SessionRecord | None] = dict.fromkeys(named)
    for child_id, is_proven in named.items():
        try:
            child = select_session(db, child_id)
        except UnknownSessionError:
            continue
        if child.options.parent == record.id or (is_proven and child.options.parent):
            children[child_id] = child
    return children


def _with_subagents(db: sqlite3.Connection, session_ids: Iterable[str]) -> set[str]:
    found = set(session_ids)
    for session_id in list(found):
        subagents = subagents_of(db, select_session(db, session_id))
        found.update(child.id for child in subagents.values() if child)
    return found


def _with_dependants(db: sqlite3.Connection, session_ids: Iterable[str], inherited: set[str]) -> set[str]:
    """With their own subagents, and those that they `inherited` from a session that is gone."""
    parents = dict(
        db.execute(f"SELECT id, {PARENT_ID_SQL} FROM sessions WHERE {PARENT_ID_SQL} IS NOT NULL").fetchall()
    )
    found = set(session_ids)
    found.update(child for child in inherited & parents.keys() if not _exists(db, parents[child]))
    while children := {child for child, parent in parents.items() if parent in found} - found:
        found |= children
    return found


def _forks_among(db: sqlite3.Connection, session_ids: Iterable[str]) -> list[str]:
    """Those whose first entry was written elsewhere."""
    query = """SELECT 1 FROM sessions JOIN entries ON session = sessions.id AND seq = 1
        WHERE sessions.id = ? AND (imported OR time < created)"""
    return [each for each in session_ids if db.execute(query, (each,)).fetchone()]


def _copies_of(db: sqlite3.Connection, session_ids: set[str]) -> set[str]:
    """The sessions that begin as one of these does."""
    query = "SELECT sessions.id, hash FROM sessions CROSS JOIN entries ON session = sessions.id AND seq = 1"
    first_hashes = dict(db.execute(query).fetchall())
    wanted = {first_hashes.get(each) for each in session_ids}
    return {session_id for session_id, first in first_hashes.items() if first in wanted}


def _output_of(db: sqlite3.Connection, session_ids: Iterable[str]) -> set[OutputFile]:
    query = "SELECT body FROM entries WHERE session = ? AND instr(body, 'output')"
    return {
        file for each in session_ids for (body,) in db.execute(query, (each,)) for file in _output_in(body)
    }


def _output_in(text: str) -> set[OutputFile]:
    return {OutputFile(*found) for found in _OUTPUT_PATH.findall(text)}


def _exists(db: sqlite3.Connection, session_id: str) -> bool:
    return bool(db.execute("SELECT 1 FROM sessions WHERE id = ?", (session_id,)).fetchone())


def _has_hash(db: sqlite3.Connection, session_id: str, entry_hash: str) -> bool:
    query = "SELECT 1 FROM entries WHERE session = ? AND hash = ?"
    return bool(db.execute(query, (session_id, entry_hash)).fetchone())
