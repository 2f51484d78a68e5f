"""Checks a session's hash chain, and compares it with receipts that were kept elsewhere."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from sessions.ledger import hash_chain
from sessions.ledger.entries import Reported
from sessions.ledger.errors import UnknownSessionError
from sessions.ledger.hash_chain import EntryRow, entry_hash
from sessions.ledger.ledger import Ledger, SessionRecord, fetch_session
from sessions.ledger.snapshots import Snapshot
from sessions.reports.receipts import Receipt


@dataclass(frozen=True)
class ChainProblem:
    """What was done to an entry after it was stored. As a string, it is a sentence for the user."""

    seq: int
    what: Literal["altered", "removed", "reordered", "added"]
    detail: str = ""  # This continues the sentence.

    def __str__(self) -> str:
        return f"Entry {self.seq} was {self.what}{self.detail}."


async def read_chain(ledger: Ledger, session_id: str) -> tuple[list[EntryRow], ChainProblem | None]:
    """Return the session's rows, and the first problem in their hash chain, if there is one."""

    async def read(snapshot: Snapshot) -> tuple[SessionRecord, list[EntryRow]]:
        return await fetch_session(snapshot, session_id), await hash_chain.fetch_rows(snapshot, session_id)

    record, rows = await ledger.database.read_snapshot(read)
    problem = await asyncio.to_thread(first_chain_problem, rows, record.head, record.head_hash)
    return rows, problem


@dataclass
class SubagentVerifier:
    """Checks each subagent's session against the hash that its parent stored."""

    ledger: Ledger
    absent: list[str] = field(default_factory=list)  # These subagents did not come with a fork or import.
    _checked_ids: set[str] = field(default_factory=set)

    async def first_problem(self, record: SessionRecord, rows: Sequence[EntryRow]) -> str:
        """Describe the first problem in the subagents that `rows` report, at any depth. Return '' if none."""
        self._checked_ids.add(record.id)
        for row in rows:
            if row.kind != "reported":
                continue
            report = hash_chain.parse_row(record.id, row).entry
            if not isinstance(report, Reported) or not report.hash:
                continue

            is_copied = row.seq <= record.imported or row.time < record.created
            problem = await self._problem_in_subagent(report, is_copied=is_copied)
            if problem:
                return problem
        return ""

    async def _problem_in_subagent(self, report: Reported, *, is_copied: bool) -> str:
        """Describe what is wrong with the session that `report` is about, or return '' if nothing is.

        If the report `is_copied` by a fork or import, a missing session is only noted in `absent`. Earlier
        releases did not keep subagents' sessions for those.
        """
        try:
            child = await self.ledger.get(report.child)
        except UnknownSessionError:
            if not is_copied:
                return f"The session of the subagent {report.name} was removed."
            if report.name not in self.absent:
                self.absent.append(report.name)
            return ""

        rows, problem = await read_chain(self.ledger, child.id)
        if problem:
            return f"In the session of the subagent {report.name}: {problem}"
        if all(row.hash != report.hash for row in rows):
            return f"In the session of the subagent {report.name}: its entries were replaced."
        if child.id in self._checked_ids:
            return ""
        return await self.first_problem(child, rows)


def first_chain_problem(rows: Sequence[EntryRow], head: int, head_hash: str) -> ChainProblem | None:
    """Recompute every hash, and check that the rows end at the session's recorded head."""
    previous_hash = ""
    for seq, row in enumerate(rows, start=1):
        expected_hash = entry_hash(previous_hash, row.seq, row.parent, row.time, row.kind, row.body)
        if row.seq != seq or row.hash != expected_hash:
            return _diagnose_break(rows, seq, previous_hash)
        previous_hash = row.hash

    if len(rows) < head:
        return ChainProblem(len(rows) + 1, "removed")
    if len(rows) > head:
        return ChainProblem(head + 1, "added")
    if previous_hash != head_hash:
        return ChainProblem(head, "altered", ", or one before it")
    return None


def problem_against_receipts(rows: Sequence[EntryRow], kept: Sequence[Receipt]) -> ChainProblem | None:
    """Compare `rows` with receipts that were saved earlier, and return the first difference.

    This finds what the chain alone cannot: a forger who also made new hashes, or who cut off the end.
    """
    for receipt in sorted(kept, key=lambda receipt: receipt.turn):
        if any(row.hash == receipt.hash for row in rows):
            continue  # That hash vouches for every entry before it.

        since = f" since the receipt of turn {receipt.turn} was made, unless that receipt was edited"
        seq_before_turn = receipt.entries[0].seq - 1
        if 1 <= seq_before_turn <= len(rows) and rows[seq_before_turn - 1].hash != receipt.previous_hash:
            return ChainProblem(seq_before_turn, "altered", f", or one before it,{since}")

        for seal in receipt.entries:
            if seal.seq > len(rows):
                return ChainProblem(len(rows) + 1, "removed", since)
            if rows[seal.seq - 1].hash != seal.hash:
                return ChainProblem(seal.seq, "altered", f", moved or removed{since}")
    return None


def is_contained_in(kept: object, current: object) -> bool:
    """Return whether two JSON values are equal, except that objects in `current` may have more keys.

    A later release may say more in a receipt than the one that the user kept does.
    """
    if isinstance(kept, dict) and isinstance(current, dict):
        return all(key in current and is_contained_in(value, current[key]) for key, value in kept.items())
    if isinstance(kept, list) and isinstance(current, list):
        return len(kept) == len(current) and all(map(is_contained_in, kept, current))
    return kept == current


def _diagnose_break(rows: Sequence[EntryRow], seq: int, previous_hash: str) -> ChainProblem:
    """Work out whether the entry that belongs at `seq` was moved, removed or altered."""
    row = rows[seq - 1]
    for later in rows[seq:]:
        # Try each later entry in this place: first the whole of it, and then only its kind and body.
        hash_if_row_moved = entry_hash(previous_hash, seq, later.parent, later.time, later.kind, later.body)
        hash_if_body_moved = entry_hash(previous_hash, seq, row.parent, row.time, later.kind, later.body)
        if hash_if_row_moved in (later.hash, row.hash) or hash_if_body_moved == row.hash:
            return ChainProblem(seq, "reordered", f": it now stands at {later.seq}")

    # An entry's parent comes before it, unless the entries were renumbered to close a gap.
    was_renumbered = isinstance(row.parent, int) and row.parent >= seq
    if row.seq != seq or was_renumbered:
        return ChainProblem(seq, "removed")
    return ChainProblem(seq, "altered")
