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


class Sum(Protocol):
    def add(self, record: SessionRecord, receipts: list[Receipt]) -> None:
        """A receipt that is added again changes nothing."""


T = TypeVar("T")
S = TypeVar("S", bound=Sum)


@dataclass(frozen=True)
class ReceiptReader:
    host: Host
    resident: ResidentServer

    async def digest(self, record: SessionRecord, digest: Callable[[list[Receipt]], T]) -> T:
        """Read one session, and return what `digest` makes of its receipts."""
        rows = await self.host.ledger.database.read_snapshot(lambda snapshot: fetch_rows(snapshot, record.id))
        return await self.digest_rows(record, rows, digest)

    async def digest_rows(
        self, record: SessionRecord, rows: list[EntryRow], digest: Callable[[list[Receipt]], T]
    ) -> T:
        """Call `digest` with the receipts in a session's `rows`, on a worker thread, and return its result.

        That thread competes with turns for the interpreter. So while a turn runs, this rests afterwards for
        as long as it has worked.
        """
        began = time.monotonic()
        result = await asyncio.to_thread(lambda: digest(receipts_of(record.id, parse_rows(record.id, rows))))

        if self.resident.busy_session_ids():
            await asyncio.sleep(time.monotonic() - began)
        return result


class RunningSum(Generic[S]):
    """Of the sessions used since a time, subagents' too. Each is read again only once it has grown."""

    def __init__(self, reader: ReceiptReader, since: str, begin: Callable[[], S]) -> None:
        self._reader, self._since, self._begin = reader, since, begin
        self._sum = begin()
        self._heads: dict[str, str] = {}
        self._lock = asyncio.Lock()
        self.unreadable: set[str] = set()

    async def current(self) -> S:
        """Use it before awaiting anything else, since the next caller's thread adds to it."""
        async with self._lock:
            recent = await self._reader.host.ledger.recent(with_children=True)
            records = [record for record in recent if record.updated >= self._since]
            if self._heads.keys() - {record.id for record in records}:  # one was deleted
                self._sum, self._heads, self.unreadable = self._begin(), {}, set()
            changed = [record for record in records if self._heads.get(record.id) != record.head_hash]
            async for record, rows in self._reader.host.ledger.entry_rows_of_many(changed):
                await self._add(record, rows)
            return self._sum

    async def _add(self, record: SessionRecord, rows: list[EntryRow]) -> None:
        try:
            await self._reader.digest_rows(record, rows, lambda receipts: self._sum.add(record, receipts))
        except DamagedEntryError:
            self.unreadable.add(record.id)
        self._heads[record.id] = record.head_hash
