"""Checks a session's hash chain, and holds it against receipts that were kept elsewhere."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from sessions.ledger import hash_chain
from sessions.ledger.entries import Reported
from sessions.ledger.errors import UnknownSessionError
from sessions.ledger.hash_chain import EntryRow
from sessions.ledger.ledger import Ledger, SessionRecord, select_session
from sessions.reports.receipts import Receipt


@dataclass(frozen=True)
class ChainProblem:
    seq: int
    what: Literal["altered", "removed", "reordered", "added"]
    detail: str = ""

    def __str__(self) -> str:
        return f"Entry {self.seq} was {self.what}{self.detail}."


async def read_chain(ledger: Ledger, session_id: str) -> tuple[list[EntryRow], ChainProblem | None]:
    """The session's rows, and the first thing wrong with them."""

    def transaction(db: sqlite3.Connection) -> tuple[list[EntryRow], ChainProblem | None]:
        record, rows = select_session(db, session_id), hash_chain.select_rows(db, session_id)
        return rows, first_chain_problem(rows, record.head, record.head_hash)

    return await ledger.database.read(transaction)


@dataclass
class SubagentVerifier:
    """Holds each subagent's session against the hash that its parent stored."""

    ledger: Ledger
    absent: list[str] = field(default_factory=list)  # the names of those that a copy came without
    _seen: set[str] = field(default_factory=set)

    async def first_problem(self, record: SessionRecord, rows: Sequence[EntryRow]) -> str:
        """Empty if all agree."""
        self._seen.add(record.id)
        for row in rows:
            report = hash_chain.parse_row(record.id, row).entry if row.kind == "reported" else None
            if isinstance(report, Reported) and report.hash:
                is_copy = row.seq <= record.imported or row.time < record.created
                if problem := await self._fault_in_child(report, is_copy):
                    return problem
        return ""

    async def _fault_in_child(self, report: Reported, is_copy: bool) -> str:
        try:
            child = await self.ledger.get(report.child)
        except UnknownSessionError:
            if not is_copy:
                return f"The session of the subagent {report.name} was removed."
            if report.name not in self.absent:  # earlier releases did not keep them for exports and forks
                self.absent.append(report.name)
            return ""

        rows, fault = await read_chain(self.ledger, child.id)
        if fault or all(row.hash != report.hash for row in rows):
            return f"In the session of the subagent {report.name}: {fault or 'its entries were replaced.'}"
        return "" if child.id in self._seen else await self.first_problem(child, rows)


def first_chain_problem(rows: Sequence[EntryRow], head: int, head_hash: str) -> ChainProblem | None:
    previous = ""
    for seq, row in enumerate(rows, 1):
        if row.seq != seq or hash_chain.entry_hash(previous, *row[:-1]) != row.hash:
            return _diagnose(rows, seq, previous)
        previous = row.hash
    if len(rows) != head:
        return ChainProblem(min(len(rows), head) + 1, "removed" if len(rows) < head else "added")
    return None if previous == head_hash else ChainProblem(head, "altered", ", or one before it")


def problem_against_receipts(rows: Sequence[EntryRow], kept: Sequence[Receipt]) -> ChainProblem | None:
    """Finds what the chain alone cannot: a forger who also made new hashes, or cut off the end."""
    for receipt in sorted(kept, key=lambda receipt: receipt.turn):
        if any(row.hash == receipt.hash for row in rows):  # which vouches for all before it
            continue
        first = receipt.entries[0].seq
        source = f" since the receipt of turn {receipt.turn} was made, unless that receipt was edited"
        if 1 < first <= len(rows) + 1 and rows[first - 2].hash != receipt.previous_hash:
            return ChainProblem(first - 1, "altered", f", or one before it,{source}")
        for seal in receipt.entries:
            if seal.seq > len(rows):
                return ChainProblem(len(rows) + 1, "removed", source)
            if rows[seal.seq - 1].hash != seal.hash:
                return ChainProblem(seal.seq, "altered", f", moved or removed{source}")
    return None


def is_contained_in(kept: object, current: object) -> bool:
    """Whether all that a kept receipt says is in the current one, which a later release may say more in."""
    if isinstance(kept, dict) and isinstance(current, dict):
        return all(key in current and is_contained_in(value, current[key]) for key, value in kept.items())
    if isinstance(kept, list) and isinstance(current, list):
        return len(kept) == len(current) and all(map(is_contained_in, kept, current))
    return kept == current


def _diagnose(rows: Sequence[EntryRow], seq: int, previous: str) -> ChainProblem:
    """What became of the entry that belongs at `seq`, after the hash `previous`."""
    here = rows[seq - 1]
    for other in rows[seq:]:
        whole = hash_chain.entry_hash(previous, seq, other.parent, other.time, other.kind, other.body)
        words = hash_chain.entry_hash(previous, seq, here.parent, here.time, other.kind, other.body)
        if whole in (other.hash, here.hash) or words == here.hash:
            return ChainProblem(seq, "reordered", f": it now stands at {other.seq}")
    renumbered = isinstance(here.parent, int) and here.parent >= seq
    if here.seq != seq or renumbered:
        return ChainProblem(seq, "removed")
    return ChainProblem(seq, "altered")
