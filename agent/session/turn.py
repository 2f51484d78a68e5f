"""One prompt's life: stored, queued, run under the session's lease, and always brought to an end."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from agent.base.errors import EXPECTED, BlockedError, ParkedError, ShutdownError, unexpected
from agent.runtime.toolbox.toolbox import Toolbox
from agent.session.lease import holding_lease
from agent.session.prompt_resolver import PromptResolver
from agent.session.turn_cleanup import end_turn, recover_after_crash
from agent.session.turn_runner import TurnRunner
from agent.transcript.events import Notice
from agent.transcript.journal import Journal
from agent.transcript.submission import Submission, TurnResult
from sessions.ledger.entries import Prompt
from sessions.ledger.errors import LedgerError
from sessions.ledger.turn_queue import Admission, Delivered, Lease, Obstacle
from sessions.ledger.values import StopReason

log = logging.getLogger(__name__)

_POLL_S, _JOB_POLL_S = 0.03, 0.2
_QUEUED = "Queued: this prompt will run when the current turn ends"
_WAITING = "Waiting: another Talaria process is running a turn in this session"
_BEHIND_JOB = "Waiting for this session's job to finish. `talaria jobs show {0}` says how it stands"
_STEERING = "Steering: the running turn will get this at its next step"


T = TypeVar("T")


class Turn(Submission):
    """Runs as a task of its own, so it does not depend on whoever waits for it.

    That task is never cancelled. A cancel goes to the work inside it, which leaves the turn free to store
    how it ended and to give up the lease.
    """

    def __init__(
        self,
        start: Prompt | Admission | None,
        resolver: PromptResolver,
        runner: TurnRunner,
        journal: Journal,
        toolbox: Toolbox,
        earlier: Sequence[asyncio.Task[Any]],
        lease_s: float,
        *,
        is_durable: bool = False,
    ) -> None:
        """With no `start` it goes on with the open turn. One that `is_durable` can be left open."""
        self._is_durable, self._is_suspended = is_durable, False
        self._resolver = resolver
        self._runner = runner
        self._journal = journal
        self._queue = journal.queue
        self._toolbox = toolbox
        self._lease_s = lease_s
        self._cancelled: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._shutdown: ShutdownError | None = None
        super().__init__(self._run(start, list(earlier)))

    def cancel(self) -> None:
        if not self._cancelled.done():
            self._cancelled.set_result(None)

    def suspend(self) -> None:
        """Stop as for a cancel, but leave the turn open."""
        self._is_suspended |= not self._cancelled.done()
        self.cancel()

    def interrupt(self, cause: str) -> None:
        """Stop as for a cancel, because Talaria is stopping. `cause` tells the user why."""
        if not self._cancelled.done():
            self._shutdown = ShutdownError(cause)
        self.cancel()

    async def _run(self, start: Prompt | Admission | None, earlier: list[asyncio.Task[Any]]) -> TurnResult:
        own = None
        try:
            if isinstance(start, Prompt):
                own = start = await self._queue.admit(start, replacing=self._is_durable)
            admission = start
            claim = await self._wait_in_line(admission, earlier)
            if isinstance(claim, Delivered):
                return TurnResult("end_turn")
            if claim is None and own is None:
                return TurnResult("interrupted", ParkedError())
            if claim is None:
                assert own is not None
                return await self._withdraw(own)
            return await self._run_with(claim, admission)
        except Exception as error:  # noqa: BLE001 - reported to whoever waits
            if own:
                with suppress(LedgerError):
                    await self._queue.withdraw(own)
            return TurnResult("failed", _reportable(error))

    async def _withdraw(self, admission: Admission) -> TurnResult:
        if self._shutdown is None:
            await self._queue.withdraw(admission)
            return TurnResult("cancelled", is_withdrawn=True)
        await self._queue.withdraw(admission, by_shutdown=True)
        return TurnResult("interrupted", ShutdownError(f"{self._shutdown} This prompt was not run."))

    async def _wait_in_line(
        self, admission: Admission | None, earlier: list[asyncio.Task[Any]]
    ) -> Lease | Delivered | None:
        """None if the turn was cancelled first."""
        steering = Notice("info", _STEERING) if admission and admission.prompt.steering else None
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
                waiting = _BEHIND_JOB.format(claim.job) if claim.job else _WAITING
                self._journal.emit(steering or Notice("info", waiting))
            if claim != watched:
                watched, since = claim, time.monotonic()
            await self._journal.catch_up()
            if (await asyncio.wait([self._cancelled], timeout=_JOB_POLL_S if claim.job else _POLL_S))[0]:
                return None

    async def _run_with(self, lease: Lease, admission: Admission | None) -> TurnResult:
        journal = self._journal
        async with holding_lease(lease, journal, self._lease_s) as lost:
            prompt, error = await (self._begin(lease, admission, lost) if admission else self._go_on(lost))
            start, finish = journal.history.head, None
            if not error:
                finish, error = await self._unless_stopped(self._runner.run_turn, prompt, lost)
            is_parked = isinstance(error, ParkedError) or (self._is_suspended and not (finish or error))
            if self._is_durable:
                await self._runner.leave_job(is_parked=is_parked)
            if is_parked:
                return TurnResult("interrupted", ParkedError())
            reason: StopReason = finish or ("failed" if error else "cancelled")
            reason = "refusal" if isinstance(error, BlockedError) else reason
            if reason == "cancelled" and self._shutdown:
                reason = "interrupted"
                error = self._shutdown
            try:
                await end_turn(journal, reason, str(error or ""))
            except LedgerError as failure:
                journal.abandon_calls(f"The result could not be stored. {failure}")
                raise
            self._runner.turn_ended(prompt, reason)
            return TurnResult(reason, error, [stored.entry for stored in journal.history.stored[start:]])

    async def _begin(
        self, lease: Lease, admission: Admission, lost: asyncio.Future[LedgerError]
    ) -> tuple[Prompt, Exception | None]:
        await recover_after_crash(self._journal, lease, self._toolbox)
        prompt, error = await self._unless_stopped(self._resolver.resolve, admission.prompt, lost)
        if prompt is None and self._is_suspended:
            raise ParkedError
        prompt = prompt or self._resolver.with_transcriptions(admission.prompt)
        await self._journal.record(prompt, admission=admission.id)
        await self._resolver.record_transcriptions()
        return prompt, error

    async def _go_on(self, lost: asyncio.Future[LedgerError]) -> tuple[Prompt, Exception | None]:
        await self._journal.catch_up()
        prompt = self._journal.history.in_turn(Prompt)[0]
        await self._runner.resume_job()
        return prompt, (await self._unless_stopped(self._resolver.resolve, prompt, lost))[1]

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
    if isinstance(error, ParkedError):
        return error
    if isinstance(error, EXPECTED):
        log.warning("A turn failed: %s", error)
        return error
    log.error("A turn failed unexpectedly", exc_info=error)
    return unexpected(error)
