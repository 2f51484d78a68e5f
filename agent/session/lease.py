"""Keeps a session's lease alive while this process writes to it."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agent.transcript.journal import Journal
from sessions.ledger.errors import LedgerError
from sessions.ledger.turn_queue import Lease

log = logging.getLogger(__name__)


_RENEWALS_PER_LEASE = 10
_MAX_RENEWAL_INTERVAL_S = 0.5


@asynccontextmanager
async def holding_lease(
    lease: Lease, journal: Journal, lease_s: float
) -> AsyncIterator[asyncio.Future[LedgerError]]:
    """Let `journal` write, and keep the lease alive. The future is set if the lease cannot be kept."""

    async def keep_alive() -> LedgerError:
        while True:
            await asyncio.sleep(min(lease_s / _RENEWALS_PER_LEASE, _MAX_RENEWAL_INTERVAL_S))
            try:
                await lease.renew()
            except LedgerError as error:
                return error

    renewal = asyncio.create_task(keep_alive())
    journal.lease = lease
    try:
        yield renewal
    finally:
        journal.lease = None
        renewal.cancel()
        try:
            await lease.release()
        except LedgerError as error:
            log.warning("The lease was not released, and will lapse: %s", error)
