"""One worker's time on one job: from claiming it to parking it, backing off, or delivering its result."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from agent.base.errors import EXPECTED_ERRORS, AgentError, ParkedError, unexpected_error
from agent.config.tables.jobs import JobSettings
from agent.host.host import Host
from agent.services.jobs import progress
from agent.services.jobs.delivery import deliver
from agent.session.turn import Turn
from agent.transcript import events
from agent.transcript.frontend import Approval, ApprovalDecision, Frontend, JobAttempt, Question
from agent.transcript.history import History
from sessions.ledger.entries import Announced, Answered
from sessions.ledger.errors import LedgerError
from sessions.stores import job_transitions
from sessions.stores.job_approvals import JobApprovalRequest, JobApprovalStore
from sessions.stores.jobs import Job, JobStore

log = logging.getLogger(__name__)

_CANCEL_POLL_S = 0.25
_POSTPONE_S = 2
_FIXED = ("cwd", "extra_roots", "backend", "mode", "client_prompt", "client_prompt_overrides")


class JobRun:
    """It is the job's front door. Wherever its process dies, the ledger says what is left to do."""

    def __init__(self, host: Host, job: Job, settings: JobSettings, warn: Callable[[str], None]) -> None:
        self.shift = JobAttempt()
        self._host, self._job, self._settings, self._warn = host, job, settings, warn
        self._jobs, self._approvals = JobStore(host.ledger), JobApprovalStore(host.ledger)
        self._asked: set[str] = set()  # and not answered
        self._turn: Turn | None = None
        self._is_suspended = False

    async def run(self) -> Job:
        job = self._job if self._job.is_finished else await self._work()
        return await self._deliver(job) if job.is_finished and job.due else job

    def suspend(self) -> None:
        self._is_suspended = self.shift.is_over = True
        if self._turn:
            self._turn.suspend()

    def show(self, event: events.Event) -> None:
        if isinstance(event, events.Notice) and event.severity == "warning" and not event.lasting:
            self._warn(f"{self._job.id}: {event.title}. {event.detail}".strip())

    async def caught_up(self) -> None:
        pass

    async def approve(self, approval: Approval) -> ApprovalDecision:
        if approval.is_optional:
            return ApprovalDecision("unavailable", "nobody", "nobody is watching this job")
        child = approval.child
        request = JobApprovalRequest(
            session=child.id if child else self._job.session,
            call_id=f"{child.run}-{approval.call_id}" if child else approval.call_id,
            card=approval.card,
            reason=approval.reason,
            always=approval.always,
            subagent=child.name if child else "",
        )
        if answer := await self._approvals.ask(self._job.id, request):
            return ApprovalDecision(answer.choice, answer.by, answer.reason)
        self._asked.add(request.id)
        raise ParkedError

    async def ask(self, question: Question) -> str | None:
        """A job has no tool to ask with."""
        return None

    async def _work(self) -> Job:
        job, ledger, settings = self._job, self._host.ledger, self._settings
        error: Exception | None = None
        if is_hopeless := job.takeovers > settings.takeovers:
            error = AgentError(f"Its worker died {job.takeovers} times while running it.")
        elif (standing := await progress.read_progress(ledger, job)).is_open or (
            standing.admission and not job.is_cancelled
        ):
            error = await self._see_through(standing)
        if isinstance(error, ParkedError):
            return await self._jobs.apply_transition(
                job.id, job_transitions.park(self._asked, progress.parked_news(job))
            )

        job, standing = await self._jobs.get(job.id), await progress.read_progress(ledger, job)
        may_retry = job.failures + 1 < settings.tries and not (job.is_cancelled or is_hopeless)
        wait_s = settings.wait_s(job.failures + 1)
        if standing.is_open or standing.admission:  # its session could not be opened, or written
            if may_retry:
                return await self._jobs.apply_transition(
                    job.id, job_transitions.back_off(str(error), wait_s, None)
                )
            if not await progress.end_without_running(
                ledger, job, standing, "" if job.is_cancelled else str(error)
            ):
                return await self._jobs.apply_transition(job.id, job_transitions.postpone(_POSTPONE_S))
            standing = await progress.read_progress(ledger, job)
        outcome, may_pass = progress.read_outcome(job, standing.history)
        if may_pass and may_retry:
            prompt = progress.next_prompt(job, standing.history)
            return await self._jobs.apply_transition(
                job.id, job_transitions.back_off(outcome.error, wait_s, prompt)
            )
        return await self._jobs.apply_transition(
            job.id, job_transitions.finish(outcome, progress.finished_report(job, outcome))
        )

    async def _see_through(self, standing: progress.JobProgress) -> Exception | None:
        """After a denial the turn goes just far enough to store it, and no model is asked again."""
        is_denied = standing.is_open and await self._approvals.is_denied(self._job.id)
        self.shift.is_over |= is_denied
        error = await self._take_turn(standing, is_cancelled=self._job.is_cancelled)
        if is_denied and isinstance(error, ParkedError):
            error = await self._take_turn(standing, is_cancelled=True)
            self._asked.clear()
        return error

    async def _take_turn(self, standing: progress.JobProgress, *, is_cancelled: bool) -> Exception | None:
        door, fixed = (
            Frontend(self, self, stays_between_turns=False, job_attempt=self.shift),
            _fixed(self._job, standing.history),
        )
        try:
            session = await self._host.open(lambda _: door, self._job.session, **fixed)
        except Exception as error:
            log.warning("%s could not begin", self._job.id, exc_info=not isinstance(error, EXPECTED_ERRORS))
            return error if isinstance(error, EXPECTED_ERRORS) else unexpected_error(error)
        try:
            if self._is_suspended:
                return ParkedError()
            self._turn = turn = session.run(standing.admission)
            while not turn.task.done():
                if is_cancelled:
                    session.cancel()
                await asyncio.wait([turn.task], timeout=_CANCEL_POLL_S)
                with suppress(LedgerError):  # which the turn meets too
                    is_cancelled |= (await self._jobs.get(self._job.id)).is_cancelled
            return turn.task.result().error
        finally:
            await self._host.close(session.id)

    async def _deliver(self, job: Job) -> Job:
        faults = []
        for target in job.owed:
            try:
                await deliver(self._host, job, target)
            except Exception as error:
                log.warning("%s was not delivered", job.id, exc_info=not isinstance(error, EXPECTED_ERRORS))
                faults.append(str(error if isinstance(error, EXPECTED_ERRORS) else unexpected_error(error)))
            else:
                await self._jobs.apply_transition(job.id, job_transitions.mark_delivered(target))
        failures = job.delivery_failures + 1
        wait_s = self._settings.wait_s(failures) if failures < self._settings.tries else None
        return await self._jobs.apply_transition(
            job.id, job_transitions.end_deliveries(" ".join(faults), wait_s)
        )


def _fixed(job: Job, history: History) -> dict[str, object]:
    """What an editor can set merely by opening a session. Only an approval takes a job out of plan mode."""
    fixed = {name: getattr(job.spec.options, name) for name in _FIXED}
    entries = [stored.entry for stored in history.branch] if fixed["mode"] == "plan" else []
    exits = {e.call_id for e in entries if isinstance(e, Announced) and e.card.kind == "switch_mode"}
    for entry in entries:
        if isinstance(entry, Answered) and entry.call_id in exits and entry.choice in ("once", "always"):
            fixed["mode"] = "auto" if entry.choice == "always" else "ask"
    return fixed
