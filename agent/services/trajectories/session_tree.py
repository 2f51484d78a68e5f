"""Reads the entries that a trajectory is made of: a session's branch, and those of its subagents."""

from contextlib import suppress
from dataclasses import dataclass

from agent.subagents.reports import first_run
from agent.transcript.history import History
from sessions.ledger.entries import Delegated
from sessions.ledger.errors import UnknownSessionError
from sessions.ledger.hash_chain import StoredEntry
from sessions.ledger.ledger import Ledger, SessionRecord


@dataclass(frozen=True)
class SessionTree:
    record: SessionRecord
    branch: list[StoredEntry]
    children: dict[str, "SessionTree"]  # By session id. Subagents that this ledger lacks are left out.


async def read_session_tree(ledger: Ledger, session_id: str) -> SessionTree:
    return await _read_tree(ledger, await ledger.get(session_id), None)


async def _read_tree(ledger: Ledger, record: SessionRecord, last_delegation: Delegated | None) -> SessionTree:
    """Read a session and its subagents. For a subagent, `last_delegation` started its last run."""
    stored_entries = await ledger.entries(record.id)
    if last_delegation:
        # Any later run of this subagent belongs to a turn that was undone, or to another fork.
        start = last_delegation.after
        stored_entries = stored_entries[:start] + first_run(stored_entries[start:])

    history = History()
    for stored in stored_entries:
        history.add(stored)

    last_delegations: dict[str, tuple[int, Delegated]] = {}
    for stored in history.branch:
        if isinstance(stored.entry, Delegated):
            last_delegations[stored.entry.child] = (stored.seq, stored.entry)

    children = {}
    for seq, delegation in last_delegations.values():
        with suppress(UnknownSessionError):
            child = await ledger.get(delegation.child)
            # An imported entry could name any session, so it is believed only if that one is its child.
            is_imported = seq <= record.imported
            if not is_imported or child.options.parent == record.id:
                children[child.id] = await _read_tree(ledger, child, delegation)
    return SessionTree(record, history.branch, children)
