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

_IDLE_S = 1


class SearchIndexFeature(Feature):
    """Indexes what has been said once the session is idle, so that a search has little to catch up with."""

    def __init__(self, session: FeatureContext, ledger: Ledger) -> None:
        super().__init__(session)
        self._ledger = ledger
        self._task: asyncio.Task[None] | None = None

    async def turn_began(self, prompt: entries.Prompt) -> None:
        if self._task:
            self._task.cancel()

    def turn_ended(self, reason: StopReason) -> None:
        async def when_idle() -> None:
            await asyncio.sleep(_IDLE_S)
            while await self._index_more():
                pass

        if self._task:
            self._task.cancel()
        self._task = asyncio.create_task(when_idle())

    async def close(self) -> None:
        if self._task and self._task.cancel():
            await self._index_more()

    async def _index_more(self) -> bool:
        try:
            return await index_next_batch(self._ledger.database)
        except LedgerError as error:  # a search will say so
            log.info("The search index was not updated: %s", error)
            return False
