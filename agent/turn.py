"""One prompt's life: stored, queued, run under the session's lease, and always brought to an end."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from agent.errors import EXPECTED, BlockedError, unexpected
from agent.events import Notice
from agent.journal import Journal
from agent.narration import answer_in
from agent.settling import holding, recover, settle
from sessions.entries import Entry, Prompt, usage_of
from sessions.errors import LedgerError
from sessions.queue import Admission, Delivered, Lease, Obstacle
from sessions.values import StopReason, Usage, total_usage
from tools.workspace import Workspace

log = logging.getLogger(__name__)

_POLL_S = 0.03
_QUEUED = "Queued: this prompt will run when the current turn ends"
_WAITING = "Waiting: another Talaria process is running a turn in this session"
_STEERING = "Steering: the running turn will get this at its next step"


class Worker(Protocol):
    async def resolve(self, prompt: Prompt) -> Prompt:
        """With what its slash command turns out to mean. Nothing is stored yet."""

    async def work(self, prompt: Prompt) -> StopReason: ...

    def ended(self, prompt: Prompt, reason: StopReason) -> None: ...


T = TypeVar("T")


@dataclass(frozen=True)
class Ending:
    reason: StopReason
    error: Exception | None = None
    entries: Sequence[Entry] = ()  # what the turn wrote

    @property
    def answer(self) -> str:
        return answer_in(self.entries)

    @property
    def usage(self) -> Usage | None:
        return total_usage([usage for entry in self.entries if (usage := usage_of(entry))])


class Turn:
    """Runs as a task of its own, so it does not depend on whoever waits for it.

    That task is never cancelled. A cancel goes to the work inside it, which leaves the turn free to store
    how it ended and to give up the lease.
    """

    def __init__(
        self,
        prompt: Prompt,
        worker: Worker,
        journal: Journal,
        workspace: Workspace,
        earlier: Sequence[asyncio.Task[Any]],
        lease_s: float,
    ) -> None:
        self._worker = worker
        self._journal = journal
        self._queue = journal.queue
        self._workspace = workspace
        self._lease_s = lease_s
        self._cancelled: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.task = asyncio.create_task(self._run(prompt, list(earlier)))

    def cancel(self) -> None:
        if not self._cancelled.done():
            self._cancelled.set_result(None)

    async def ending(self) -> Ending:
        """Waits for the end. Cancelling the wait leaves the turn running."""
        return await asyncio.shield(self.task)

    async def _run(self, prompt: Prompt, earlier: list[asyncio.Task[Any]]) -> Ending:
        admission = None
        try:
            admission = await self._queue.admit(prompt)
            claim = await self._wait_in_line(admission, earlier)
            if isinstance(claim, Delivered):
                return Ending("end_turn")
            if claim is None:
                await self._queue.withdraw(admission)
                return Ending("cancelled")
            return await self._run_with(claim, admission)
        except Exception as error:  # noqa: BLE001 - reported to whoever waits
            if admission:
                with suppress(LedgerError):
                    await self._queue.withdraw(admission)
            return Ending("failed", _reportable(error))

    async def _wait_in_line(
        self, admission: Admission, earlier: list[asyncio.Task[Any]]
    ) -> Lease | Delivered | None:
        """None if the turn was cancelled first."""
        steering = Notice("info", _STEERING) if admission.prompt.steering else None
        if earlier:
            self._journal.emit(steering or Notice("info", _QUEUED))
        while earlier:
            await asyncio.wait([earlier.pop(), self._cancelled], return_when=asyncio.FIRST_COMPLETED)
            if self._cancelled.done():
                return None

        watched, since = None, 0.0
        while True:
            stuck = watched if time.monotonic() - since > self._lease_s else None
            claim = await self._queue.claim(admission, overrule=stuck)
            if not isinstance(claim, Obstacle):
                return claim
            if watched is None:
                self._journal.emit(steering or Notice("info", _WAITING))
            if claim != watched:
                watched, since = claim, time.monotonic()
            await self._journal.catch_up()
            if (await asyncio.wait([self._cancelled], timeout=_POLL_S))[0]:
                return None

    async def _run_with(self, lease: Lease, admission: Admission) -> Ending:
        journal = self._journal
        async with holding(lease, journal, self._lease_s) as lost:
            await recover(journal, lease, self._workspace)
            prompt, error = await self._unless_stopped(self._worker.resolve, admission.prompt, lost)
            await journal.record(prompt or admission.prompt, admission=admission.id)
            start, finish = journal.history.head, None
            if prompt:
                finish, error = await self._unless_stopped(self._worker.work, prompt, lost)
            reason: StopReason = finish or ("failed" if error else "cancelled")
            reason = "refusal" if isinstance(error, BlockedError) else reason
            try:
                await settle(journal, reason, str(error or ""))
            except LedgerError as failure:
                journal.abandon_calls(f"The result could not be stored. {failure}")
                raise
            self._worker.ended(prompt or admission.prompt, reason)
            return Ending(reason, error, [stored.entry for stored in journal.history.stored[start:]])

    async def _unless_stopped(
        self, step: Callable[[Prompt], Awaitable[T]], prompt: Prompt, lost: asyncio.Future[LedgerError]
    ) -> tuple[T | None, Exception | None]:
        """Its result or its error, or neither after a cancel."""
        if self._cancelled.done():
            return None, None
        work = asyncio.ensure_future(step(prompt))
        racers: list[asyncio.Future[Any]] = [work, self._cancelled, lost]
        await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
        while not work.done():  # again, in case a library swallowed the first
            work.cancel()
            await asyncio.wait([work], timeout=2)
        error = None if work.cancelled() else work.exception()
        if lost.done():
            return None, lost.result()
        if self._cancelled.done() or work.cancelled():
            return None, None
        return (None, _reportable(error)) if error else (work.result(), None)


def _reportable(error: BaseException) -> Exception:
    if isinstance(error, EXPECTED):
        log.warning("A turn failed: %s", error)
        return error
    log.error("A turn failed unexpectedly", exc_info=error)
    return unexpected(error)
