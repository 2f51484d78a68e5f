"""Reads many receipts in the process that also runs turns, without holding those up."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from acp_server.resident.server import ResidentServer
from agent.host.host import Host
from sessions.ledger.errors import DamagedEntryError
from sessions.ledger.hash_chain import EntryRow, fetch_rows, parse_rows
from sessions.ledger.ledger import SessionRecord
from sessions.reports.receipts import Receipt, receipts_of


class ReceiptAccumulator(Protocol):
    def add(self, record: SessionRecord, receipts: list[Receipt]) -> None:
        """Take in a session's receipts. Adding a receipt for a second time must change nothing."""


T = TypeVar("T")
S = TypeVar("S", bound=ReceiptAccumulator)


@dataclass(frozen=True)
class ReceiptReader:
    host: Host
    resident: ResidentServer

    async def summarise(self, record: SessionRecord, summarise: Callable[[list[Receipt]], T]) -> T:
        """Read one session, and return what `summarise` makes of its receipts."""
        rows = await self.host.ledger.database.read_snapshot(lambda snapshot: fetch_rows(snapshot, record.id))
        return await self.summarise_rows(record, rows, summarise)

    async def summarise_rows(
        self, record: SessionRecord, rows: list[EntryRow], summarise: Callable[[list[Receipt]], T]
    ) -> T:
        """Return what `summarise` makes of the receipts in a session's `rows`, on a worker thread.

        That thread competes with turns for the interpreter. So while a turn runs, this rests afterwards for
        as long as it has worked.
        """
        started_at = time.monotonic()
        result = await asyncio.to_thread(
            lambda: summarise(receipts_of(record.id, parse_rows(record.id, rows)))
        )

        if self.resident.busy_session_ids():
            await asyncio.sleep(time.monotonic() - started_at)
        return result


class RunningSum(Generic[S]):
    """Keeps an accumulator up to date with the receipts of all sessions used since a time, subagents' too.

    A session is read again only once it has grown.
    """

    def __init__(self, reader: ReceiptReader, since: str, make_accumulator: Callable[[], S]) -> None:
        self._reader = reader
        self._since = since
        self._make_accumulator = make_accumulator
        self._accumulator = make_accumulator()
        self._head_hashes: dict[str, str] = {}
        self._lock = asyncio.Lock()
        self.unreadable: set[str] = set()

    async def current(self) -> S:
        """Add the sessions that have changed, and return the accumulator.

        Use it before awaiting anything else, since the next caller's thread adds to it.
        """
        async with self._lock:
            recent = await self._reader.host.ledger.recent(with_children=True)
            records = [record for record in recent if record.updated >= self._since]
            deleted_ids = self._head_hashes.keys() - {record.id for record in records}
            if deleted_ids:  # Nothing can be subtracted from an accumulator, so it starts afresh.
                self._accumulator = self._make_accumulator()
                self._head_hashes = {}
                self.unreadable = set()
            changed = [record for record in records if self._head_hashes.get(record.id) != record.head_hash]
            async for record, rows in self._reader.host.ledger.entry_rows_of_many(changed):
                await self._add_session(record, rows)
            return self._accumulator

    async def _add_session(self, record: SessionRecord, rows: list[EntryRow]) -> None:
        try:
            await self._reader.summarise_rows(
                record, rows, lambda receipts: self._accumulator.add(record, receipts)
            )
        except DamagedEntryError:
            self.unreadable.add(record.id)
        self._head_hashes[record.id] = record.head_hash
