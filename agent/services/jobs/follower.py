"""An editor that has a job's session open sees the job go on, and is asked for its approvals."""

import asyncio
import logging
from collections.abc import Sequence

from agent.base.errors import EXPECTED_ERRORS
from agent.features.jobs.feature import JobsFeature
from agent.features.jobs.worker_launch import start_worker
from agent.session.session import Session
from agent.transcript.events import Notice
from agent.transcript.frontend import Approval
from sessions.stores.job_approvals import JobApprovalAnswer, JobApprovalStore, PendingJobApproval
from sessions.stores.jobs import JobStore
from tools.base.cancellation import uninterrupted

log = logging.getLogger(__name__)

_POLL_S, _ENDED_POLL_S = 0.3, 1


def follow_job(session: Session) -> None:
    """If the session is a job's, show its progress and ask for the approvals that it waits for."""
    session.features.get(JobsFeature).follow(JobFollower(session).run)


class JobFollower:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._jobs = JobStore(session.ledger)
        self._approvals = JobApprovalStore(session.ledger)
        self._asking: dict[str, tuple[asyncio.Task[None], object]] = {}  # and the latest turn at the time

    async def run(self) -> None:
        session = self._session
        try:
            jobs = await self._jobs.where(session=session.id)
            while jobs and jobs[0].state != "done":  # any other can be retried
                # First, as an editor must have dealt with the session's opening.
                await asyncio.sleep(_ENDED_POLL_S if jobs[0].is_finished else _POLL_S)
                jobs = await self._jobs.where(session=session.id)
                pending = await self._approvals.pending(jobs[0].id) if jobs else []
                await session.journal.catch_up()
                self._ask(pending)
        except EXPECTED_ERRORS as error:
            log.warning("The job of %s is no longer followed: %s", session.id, error)
        finally:
            for task, _ in self._asking.values():
                task.cancel()

    def _ask(self, pending: Sequence[PendingJobApproval]) -> None:
        """Some editors ask nothing between turns, so what was not answered comes again with a prompt."""
        wanted, turn = {each.id: each for each in pending}, self._session.latest_turn
        for name, (task, then) in list(self._asking.items()):
            if name not in wanted or (task.done() and then is not turn):
                self._asking.pop(name)[0].cancel()
        for name, each in wanted.items():
            if name not in self._asking:
                self._asking[name] = asyncio.create_task(self._pass_on(each)), turn

    async def _pass_on(self, pending: PendingJobApproval) -> None:
        request, session = pending.request, self._session
        reason = f"The subagent {request.subagent} asks. " * bool(request.subagent) + request.reason
        approval = Approval(request.call_id, request.card, reason, request.always, is_parked=True)
        decision = await session.frontend.approver.approve(approval)
        if decision.choice == "unavailable":
            return

        async def store(answer: JobApprovalAnswer) -> None:
            try:
                job = await self._approvals.answer(pending.id, answer)
                await start_worker(job.id, session.environ)
            except EXPECTED_ERRORS as error:
                session.journal.emit(Notice("warning", "The job did not go on", str(error)))

        await uninterrupted(
            store(JobApprovalAnswer(choice=decision.choice, by=decision.by, reason=decision.reason))
        )
