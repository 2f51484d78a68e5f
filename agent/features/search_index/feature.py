"""Keeps the full-text index of sessions up to date."""

import asyncio
import logging

from agent.runtime.feature import Feature, FeatureContext
from sessions.ledger import entries
from sessions.ledger.errors import LedgerError
from sessions.ledger.ledger import Ledger
from sessions.ledger.search_index import index_next_batch
from sessions.ledger.values import StopReason

log = logging.getLogger(__name__)

_IDLE_DELAY_S = 1


class SearchIndexFeature(Feature):
    """Indexes what has been said once the session is idle, so that a search has little to catch up with."""

    def __init__(self, session: FeatureContext, ledger: Ledger) -> None:
        super().__init__(session)
        self._ledger = ledger
        self._indexing_task: asyncio.Task[None] | None = None

    async def turn_began(self, prompt: entries.Prompt) -> None:
        if self._indexing_task:
            self._indexing_task.cancel()

    def turn_ended(self, reason: StopReason) -> None:
        if self._indexing_task:
            self._indexing_task.cancel()
        self._indexing_task = asyncio.create_task(self._index_when_idle())

    async def close(self) -> None:
        """If indexing was still to be done, index one last batch."""
        was_unfinished = self._indexing_task is not None and self._indexing_task.cancel()
        if was_unfinished:
            await self._index_batch()

    async def _index_when_idle(self) -> None:
        await asyncio.sleep(_IDLE_DELAY_S)
        while await self._index_batch():
            pass

    async def _index_batch(self) -> bool:
        """Index one batch of entries, and return whether there may be more."""
        try:
            return await index_next_batch(self._ledger.database)
        except LedgerError as error:  # The next search meets the same error, and reports it.
            log.info("The search index was not updated: %s", error)
            return False
