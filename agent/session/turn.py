"""One prompt's life: stored, queued, run under the session's lease, and always brought to an end."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from agent.base.errors import EXPECTED_ERRORS, BlockedError, ParkedError, ShutdownError, unexpected_error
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

_POLL_S = 0.03
_JOB_POLL_S = 0.2
_CANCEL_AGAIN_S = 2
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
        """With no `start`, this resumes the open turn. A job's turn `is_durable`: it can be left open.

        It waits for the `earlier` tasks of this process before it asks for the lease.
        """
        self._is_durable = is_durable
        self._is_suspended = False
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
        if not self._cancelled.done():
            self._is_suspended = True
        self.cancel()

    def interrupt(self, cause: str) -> None:
        """Stop as for a cancel, because Talaria is stopping. `cause` tells the user why."""
        if not self._cancelled.done():
            self._shutdown = ShutdownError(cause)
        self.cancel()

    async def _run(self, start: Prompt | Admission | None, earlier: list[asyncio.Task[Any]]) -> TurnResult:
        own_admission = None  # It is set if this turn queued the prompt itself, and so may withdraw it.
        try:
            if isinstance(start, Prompt):
                own_admission = await self._queue.admit(start, replacing=self._is_durable)
                start = own_admission

            claim = await self._wait_in_line(start, earlier)
            if isinstance(claim, Delivered):  # The running turn took the prompt as steering.
                return TurnResult("end_turn")
            if claim is not None:
                return await self._run_with_lease(claim, start)
            if own_admission is None:
                return TurnResult("interrupted", ParkedError())
            return await self._withdraw(own_admission)
        except Exception as error:  # noqa: BLE001 - It is reported to whoever waits for the turn.
            if own_admission:
                with suppress(LedgerError):
                    await self._queue.withdraw(own_admission)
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
        """Wait for earlier turns, in this process and then in others. Returns None after a cancel."""
        steering = Notice("info", _STEERING) if admission and admission.prompt.steering else None
        if earlier:
            self._journal.emit(steering or Notice("info", _QUEUED))
        while earlier:
            await asyncio.wait([earlier.pop(), self._cancelled], return_when=asyncio.FIRST_COMPLETED)
            if self._cancelled.done():
                return None

        # An obstacle that stays the same for a whole lease belongs to a process that hangs, and is overruled.
        obstacle = None
        obstacle_since = 0.0
        while True:
            is_stuck = time.monotonic() - obstacle_since > self._lease_s
            claim = await self._queue.claim(admission, overrule=obstacle if is_stuck else None)
            if not isinstance(claim, Obstacle):
                return claim

            if obstacle is None:
                title = _BEHIND_JOB.format(claim.job) if claim.job else _WAITING
                self._journal.emit(steering or Notice("info", title))
            if claim != obstacle:
                obstacle = claim
                obstacle_since = time.monotonic()

            await self._journal.catch_up()
            await asyncio.wait([self._cancelled], timeout=_JOB_POLL_S if claim.job else _POLL_S)
            if self._cancelled.done():
                return None

    async def _run_with_lease(self, lease: Lease, admission: Admission | None) -> TurnResult:
        journal = self._journal
        async with holding_lease(lease, journal, self._lease_s) as lost:
            if admission:
                prompt, error = await self._begin(lease, admission, lost)
            else:
                prompt, error = await self._resume(lost)

            head_at_start = journal.history.head
            finish = None
            if not error:
                finish, error = await self._unless_stopped(self._runner.run_turn, prompt, lost)

            was_cancelled = not finish and not error
            is_parked = isinstance(error, ParkedError) or (was_cancelled and self._is_suspended)
            if self._is_durable:
                await self._runner.leave_job(is_parked=is_parked)
            if is_parked:
                return TurnResult("interrupted", ParkedError())

            reason, error = self._stop_reason(finish, error)
            try:
                await end_turn(journal, reason, str(error or ""))
            except LedgerError as failure:
                journal.abandon_calls(f"The result could not be stored. {failure}")
                raise
            self._runner.turn_ended(prompt, reason)
            return TurnResult(
                reason, error, [stored.entry for stored in journal.history.stored[head_at_start:]]
            )

    def _stop_reason(
        self, finish: StopReason | None, error: Exception | None
    ) -> tuple[StopReason, Exception | None]:
        """Why the turn ended, and the error to report. With neither argument, it was cancelled."""
        if isinstance(error, BlockedError):
            return "refusal", error
        reason = finish or ("failed" if error else "cancelled")
        if reason == "cancelled" and self._shutdown:
            return "interrupted", self._shutdown
        return reason, error

    async def _begin(
        self, lease: Lease, admission: Admission, lost: asyncio.Future[LedgerError]
    ) -> tuple[Prompt, Exception | None]:
        """Resolve the queued prompt and store it. It is stored even after an error or a cancel."""
        await recover_after_crash(self._journal, lease, self._toolbox)
        prompt, error = await self._unless_stopped(self._resolver.resolve, admission.prompt, lost)
        if prompt is None and self._is_suspended:
            raise ParkedError
        prompt = prompt or self._resolver.with_transcriptions(admission.prompt)
        await self._journal.record(prompt, admission=admission.id)
        await self._resolver.record_transcriptions()
        return prompt, error

    async def _resume(self, lost: asyncio.Future[LedgerError]) -> tuple[Prompt, Exception | None]:
        """Prepare to go on with a job's open turn. Returns that turn's prompt, and any error."""
        await self._journal.catch_up()
        prompt = self._journal.history.in_turn(Prompt)[0]
        await self._runner.resume_job()
        _, error = await self._unless_stopped(self._resolver.resolve, prompt, lost)
        return prompt, error

    async def _unless_stopped(
        self, step: Callable[[Prompt], Awaitable[T]], prompt: Prompt, lost: asyncio.Future[LedgerError]
    ) -> tuple[T | None, Exception | None]:
        """Run `step` until it ends, the turn is cancelled or the lease is `lost`.

        Returns its result or its error, and neither after a cancel.
        """
        if self._cancelled.done():
            return None, None
        work = asyncio.ensure_future(step(prompt))
        racers: list[asyncio.Future[Any]] = [work, self._cancelled, lost]
        await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
        while not work.done():  # It cancels repeatedly, in case a library swallows the first.
            work.cancel()
            await asyncio.wait([work], timeout=_CANCEL_AGAIN_S)
        error = None if work.cancelled() else work.exception()
        if lost.done():
            return None, lost.result()
        if self._cancelled.done() or work.cancelled():
            return None, None
        return (None, _reportable(error)) if error else (work.result(), None)


def _reportable(error: BaseException) -> Exception:
    """Log `error`, and return it in a form that the user can be shown."""
    if isinstance(error, ParkedError):
        return error
    if isinstance(error, EXPECTED_ERRORS):
        log.warning("A turn failed: %s", error)
        return error
    log.error("A turn failed unexpectedly", exc_info=error)
    return unexpected_error(error)
