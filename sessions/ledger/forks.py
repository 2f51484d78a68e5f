"""Finds what a session shares with its forks, so that deleting one does not break the other.

A fork copies its source's entries unchanged. So both name the same subagent sessions, and the same files of
long tool output. Those must stay until no session needs them.
"""

import asyncio
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from sessions.ledger import hash_chain
from sessions.ledger.entries import Delegated, Entry, Note, Reported, Result
from sessions.ledger.errors import DamagedEntryError, UnknownSessionError
from sessions.ledger.ledger import PARENT_ID_SQL, Ledger, SessionRecord, fetch_session
from sessions.ledger.snapshots import Snapshot

# This matches "output/SESSION_ID/FILE_NAME" with either kind of slash. JSON doubles a backslash.
_OUTPUT_PATH = re.compile(r"output[/\\]+([0-9a-f-]{36})[/\\]+([0-9a-f]{12}\.\w+)")


class OutputFile(NamedTuple):
    """A file that holds tool output which was too long for an entry."""

    session: str  # The file is in this session's output folder.
    name: str


@dataclass(frozen=True)
class DeletionPlan:
    sessions: list[str]  # These are the ids to delete.
    kept_output: set[OutputFile]  # Surviving forks still need these files.
    freed_output: set[OutputFile]  # These outlived their own sessions, and are now needed by none.


def output_named_in(entry: Entry) -> set[OutputFile]:
    """Return the files of long output whose paths `entry` gives to the model."""
    return _output_files_in([entry.text]) if isinstance(entry, Result | Note) else set()


async def subagents_of(snapshot: Snapshot, record: SessionRecord) -> dict[str, SessionRecord | None]:
    """Return a session's subagents at every depth, by id. None stands for one that this ledger lacks."""
    subagents: dict[str, SessionRecord | None] = {}
    unvisited = [record]
    while unvisited:
        children = await _direct_subagents(snapshot, unvisited.pop())
        for child_id, child in children.items():
            if child_id in subagents or child_id == record.id:
                continue
            subagents[child_id] = child
            if child:
                unvisited.append(child)
    return subagents


async def plan_deletion(ledger: Ledger, session_ids: Collection[str]) -> DeletionPlan:
    """Work out which sessions and output files go when the user deletes `session_ids`.

    A session's subagents go with it, unless a surviving fork names them too. In that case they outlive their
    parent, and go with the last such fork. The same holds for files of long output.
    """
    return await ledger.database.read_snapshot(lambda snapshot: _plan_deletion(snapshot, set(session_ids)))


async def _plan_deletion(snapshot: Snapshot, requested: set[str]) -> DeletionPlan:
    # The requested forks may be the last users of what an already deleted session left behind.
    requested_forks = await _forks_among(snapshot, requested)
    used_by_requested_forks = await _with_subagents(snapshot, requested_forks)

    # The candidates are the requested sessions, those left-behind subagents, and all their descendants.
    parent_ids = await _parent_ids(snapshot)
    orphans = await _orphans_among(snapshot, used_by_requested_forks, parent_ids)
    candidates = _with_descendants(requested | orphans, parent_ids)

    # Spare whatever a surviving copy of a candidate still names.
    surviving_copies = await _sessions_with_same_first_entry(snapshot, candidates) - candidates
    still_needed = await _with_subagents(snapshot, surviving_copies) - requested
    kept_output = await _output_named_by(snapshot, still_needed)

    unneeded_output = await _output_named_by(snapshot, used_by_requested_forks) - kept_output
    freed_output = {file for file in unneeded_output if not await _session_exists(snapshot, file.session)}
    return DeletionPlan(sorted(candidates - still_needed), kept_output, freed_output)


async def _direct_subagents(snapshot: Snapshot, record: SessionRecord) -> dict[str, SessionRecord | None]:
    """Return the subagents that a session's entries name, by id.

    An id maps to None if this ledger lacks that session, or if the session is not really this one's subagent.
    """
    children: dict[str, SessionRecord | None] = {}
    for child_id, is_trusted in (await _named_subagents(snapshot, record)).items():
        try:
            child = await fetch_session(snapshot, child_id)
        except UnknownSessionError:
            children[child_id] = None
            continue

        is_own = child.options.parent == record.id
        is_inherited = is_trusted and bool(child.options.parent)
        children[child_id] = child if is_own or is_inherited else None
    return children


async def _named_subagents(snapshot: Snapshot, record: SessionRecord) -> dict[str, bool]:
    """Return the ids that a session's entries name as subagents, and whether each claim can be trusted.

    An imported file could name any session. So a claim is trusted only if it was written in this ledger, or
    if the subagent's report holds the hash of one of the named session's entries.
    """
    query = """SELECT seq, parent, time, kind, body, hash FROM entries
        WHERE session = ? AND kind IN ('delegated', 'reported') ORDER BY seq"""
    is_trusted: dict[str, bool] = {}
    for row in await snapshot.fetch_all(query, (record.id,)):
        try:
            stored = hash_chain.parse_row(record.id, hash_chain.EntryRow(*row))
        except DamagedEntryError:
            continue  # It must be possible to delete a damaged session.

        match stored.entry:
            case Delegated(child=child_id) if not is_trusted.get(child_id):
                is_trusted[child_id] = stored.seq > record.imported
            case Reported(child=child_id, hash=last_hash) if child_id in is_trusted:
                is_trusted[child_id] |= await _has_entry_with_hash(snapshot, child_id, last_hash)
    return is_trusted


async def _with_subagents(snapshot: Snapshot, session_ids: Collection[str]) -> set[str]:
    """Return `session_ids` together with the subagents that their entries name, at every depth."""
    found = set(session_ids)
    for session_id in session_ids:
        subagents = await subagents_of(snapshot, await fetch_session(snapshot, session_id))
        found.update(child.id for child in subagents.values() if child)
    return found


async def _parent_ids(snapshot: Snapshot) -> dict[str, str]:
    """Map the id of every subagent's session to that of the session which started it."""
    query = f"SELECT id, {PARENT_ID_SQL} FROM sessions WHERE {PARENT_ID_SQL} IS NOT NULL"
    return dict(await snapshot.fetch_all(query))


async def _orphans_among(snapshot: Snapshot, session_ids: set[str], parent_ids: dict[str, str]) -> set[str]:
    """Return those of `session_ids` that are subagents of a session which no longer exists."""
    subagent_ids = session_ids & parent_ids.keys()
    return {child for child in subagent_ids if not await _session_exists(snapshot, parent_ids[child])}


def _with_descendants(session_ids: set[str], parent_ids: dict[str, str]) -> set[str]:
    """Return `session_ids` together with their children, grandchildren and so on."""
    found = set(session_ids)
    while True:
        children = {child for child, parent in parent_ids.items() if parent in found}
        if children <= found:
            return found
        found |= children


async def _forks_among(snapshot: Snapshot, session_ids: Iterable[str]) -> list[str]:
    """Return those of `session_ids` whose first entry was copied from another session, or imported."""
    query = """SELECT 1 FROM sessions JOIN entries ON session = sessions.id AND seq = 1
        WHERE sessions.id = ? AND (imported OR time < created)"""
    return [session_id for session_id in session_ids if await snapshot.fetch_one(query, (session_id,))]


async def _sessions_with_same_first_entry(snapshot: Snapshot, session_ids: set[str]) -> set[str]:
    """Return every session that begins as one of `session_ids` does: itself, its source and its forks."""
    query = "SELECT sessions.id, hash FROM sessions CROSS JOIN entries ON session = sessions.id AND seq = 1"
    first_hashes = dict(await snapshot.fetch_all(query))
    wanted_hashes = {first_hashes.get(session_id) for session_id in session_ids}
    return {session_id for session_id, first_hash in first_hashes.items() if first_hash in wanted_hashes}


async def _output_named_by(snapshot: Snapshot, session_ids: Iterable[str]) -> set[OutputFile]:
    """Return the files of long output whose paths appear in any entry of these sessions."""
    query = "SELECT body FROM entries WHERE session = ? AND instr(body, 'output')"
    files: set[OutputFile] = set()
    for session_id in session_ids:
        bodies = [body for (body,) in await snapshot.fetch_all(query, (session_id,))]
        files |= await asyncio.to_thread(_output_files_in, bodies)
    return files


def _output_files_in(texts: Iterable[str]) -> set[OutputFile]:
    files = set()
    for text in texts:
        for session_id, name in _OUTPUT_PATH.findall(text):
            files.add(OutputFile(session_id, name))
    return files


async def _session_exists(snapshot: Snapshot, session_id: str) -> bool:
    return bool(await snapshot.fetch_one("SELECT 1 FROM sessions WHERE id = ?", (session_id,)))


async def _has_entry_with_hash(snapshot: Snapshot, session_id: str, entry_hash: str) -> bool:
    query = "SELECT 1 FROM entries WHERE session = ? AND hash = ?"
    return bool(await snapshot.fetch_one(query, (session_id, entry_hash)))
