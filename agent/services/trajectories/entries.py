"""The entries that a trajectory is made of: a session's branch, and those of its subagents."""

from contextlib import suppress
from dataclasses import dataclass

from agent.subagents.reports import first_run
from agent.transcript.history import History
from sessions.ledger.entries import Delegated
from sessions.ledger.errors import UnknownSessionError
from sessions.ledger.hash_chain import StoredEntry
from sessions.ledger.ledger import Ledger, SessionRecord


@dataclass(frozen=True)
class Course:
    record: SessionRecord
    branch: list[StoredEntry]
    children: dict[str, "Course"]  # by their ids; without those that this ledger lacks


async def read_course(ledger: Ledger, session_id: str) -> Course:
    return await _read(ledger, await ledger.get(session_id), None)


async def _read(ledger: Ledger, record: SessionRecord, last_start: Delegated | None) -> Course:
    stored, history = await ledger.entries(record.id), History()
    if last_start:  # a later run belongs to a turn that was undone, or to another fork
        stored = stored[: last_start.after] + first_run(stored[last_start.after :])
    for each in stored:
        history.add(each)
    starts = {s.entry.child: (s.seq, s.entry) for s in history.branch if isinstance(s.entry, Delegated)}
    children = {}
    for seq, start in starts.values():
        with suppress(UnknownSessionError):
            child = await ledger.get(start.child)
            if seq > record.imported or child.options.parent == record.id:  # an import may name any session
                children[child.id] = await _read(ledger, child, start)
    return Course(record, history.branch, children)
