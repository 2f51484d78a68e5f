"""A session's one way to the ledger: an entry is stored, then known in memory, then shown."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from agent.transcript.events import Event, Notice
from agent.transcript.frontend import Listener
from agent.transcript.history import History
from agent.transcript.narrator import Narrator
from agent.transcript.turn_ids import TurnIds
from sessions.ledger.entries import Entry
from sessions.ledger.forks import OutputFile, output_named_in
from sessions.ledger.hash_chain import StoredEntry
from sessions.ledger.ledger import Ledger, SessionRecord
from sessions.ledger.turn_queue import Lease
from tools.base.cancellation import uninterrupted


class Journal:
    def __init__(self, ledger: Ledger, record: SessionRecord) -> None:
        self.session_id = record.id
        self.history = History(record.imported)
        self.listeners: list[Listener] = []
        self.lease: Lease | None = None  # set while this process may write
        self.mask_entry: Callable[[Entry], Awaitable[Entry]] | None = (
            None  # gives what is stored for an entry
        )
        self.on_stored: Callable[[Entry], Awaitable[None]] | None = None  # given each entry once it is stored
        self.on_shown: Callable[[StoredEntry, bool], None] | None = (
            None  # told what was shown, and if it was live
        )
        self.queue = ledger.queue(record.id)
        self.inherited_output: set[OutputFile] = set()  # of the session that this is a fork of
        self._created = record.created
        self._ledger = ledger
        self._narrator = Narrator()
        self._turn_ids = TurnIds()
        self._in_order = asyncio.Lock()
        self._held: list[Entry] = []
        self._pauses = 0
        self._unshown: list[Event] = []

    def store_with_next(self, *entries: Entry) -> None:
        """Have `entries` stored with the next, which is about to come, to save a transaction."""
        self._held += entries

    async def record(
        self,
        *entries: Entry,
        parent: int | None = None,
        admission: int | None = None,
        live: bool = True,
        durable: bool = True,
    ) -> None:
        """Store `entries`, all or none. A cancel waits, so memory never falls behind the ledger.

        Those that an effect or a promise rests on are on the disk afterwards, unless `durable` is false.
        """

        entries, self._held = (*self._held, *entries), []

        async def step() -> None:
            async with self._in_order:
                assert self.lease is not None
                screened = [await self.mask_entry(entry) if self.mask_entry else entry for entry in entries]
                stored = await self.lease.append(
                    *screened, parent=parent, admission=admission, durable=durable
                )
                self._warn_about_ledger()
                self._take(stored, live=live)
            if self.on_stored:
                for entry in screened:
                    await self.on_stored(entry)

        await uninterrupted(step())

    async def catch_up(self) -> None:
        """Take in, and show, what other processes have written."""
        async with self._in_order:
            self._take(await self._ledger.entries(self.session_id, after=self.history.head), live=False)

    def emit(self, event: Event) -> None:
        if self._pauses:
            self._unshown.append(event)
            return
        for listener in self.listeners:
            listener.show(event)

    @contextmanager
    def pause(self) -> Iterator[None]:
        """What is emitted meanwhile is shown afterwards."""
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            unshown, self._unshown = self._unshown, []
            for event in unshown:
                self.emit(event)

    async def listeners_caught_up(self) -> None:
        for listener in self.listeners:
            await listener.caught_up()

    def abandon_calls(self, why: str) -> None:
        for event in self._narrator.abandon(why):
            self.emit(event)

    def _warn_about_ledger(self) -> None:
        warnings = self._ledger.database.warnings
        while warnings and self.listeners:
            self.emit(Notice("warning", "The ledger was restored", warnings.popleft()))

    def _take(self, new: list[StoredEntry], *, live: bool) -> None:
        for stored in new:
            self.history.add(stored)
            if stored.time < self._created and stored.seq > self.history.imported:
                self.inherited_output |= output_named_in(stored.entry)
            for event in self._narrator.narrate(stored.entry, live=live):
                self.emit(event)
            for event in self._turn_ids.events_after(stored):
                self.emit(event)
            if self.on_shown:
                self.on_shown(stored, live)
