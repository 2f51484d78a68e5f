"""Lets an editor that has a job's session open see the job's progress, and answer its approvals."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass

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

_RUNNING_POLL_S = 0.3
_FINISHED_POLL_S = 1


def follow_job(session: Session) -> None:
    """If the session is a job's, show its progress and ask for the approvals that it waits for."""
    session.features.get(JobsFeature).follow(JobFollower(session).run)


@dataclass(frozen=True)
class _ApprovalInProgress:
    task: asyncio.Task[None]
    turn: object  # The session's latest turn when the user was asked.


class JobFollower:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._jobs = JobStore(session.ledger)
        self._approvals = JobApprovalStore(session.ledger)
        self._in_progress: dict[str, _ApprovalInProgress] = {}

    async def run(self) -> None:
        """Poll the ledger until the job is done. A failed or cancelled job may yet be retried."""
        session = self._session
        try:
            jobs = await self._jobs.where(session=session.id)
            while jobs and jobs[0].state != "done":
                # The sleep comes first, because an editor must have dealt with the session's opening.
                await asyncio.sleep(_FINISHED_POLL_S if jobs[0].is_finished else _RUNNING_POLL_S)
                jobs = await self._jobs.where(session=session.id)
                pending = await self._approvals.pending(jobs[0].id) if jobs else []
                await session.journal.catch_up()
                self._sync_approvals(pending)
        except EXPECTED_ERRORS as error:
            log.warning("The job of %s is no longer followed: %s", session.id, error)
        finally:
            for approval in self._in_progress.values():
                approval.task.cancel()

    def _sync_approvals(self, pending: Sequence[PendingJobApproval]) -> None:
        """Ask the user about each new approval, and withdraw those that no longer wait.

        Some editors ask nothing between turns, so one that went unanswered is asked again in the next turn.
        """
        pending_by_id = {approval.id: approval for approval in pending}
        latest_turn = self._session.latest_turn
        for approval_id, asked in list(self._in_progress.items()):
            should_ask_again = asked.task.done() and asked.turn is not latest_turn
            if approval_id not in pending_by_id or should_ask_again:
                asked.task.cancel()
                del self._in_progress[approval_id]

        for approval_id, approval in pending_by_id.items():
            if approval_id not in self._in_progress:
                task = asyncio.create_task(self._ask_user(approval))
                self._in_progress[approval_id] = _ApprovalInProgress(task, latest_turn)

    async def _ask_user(self, pending: PendingJobApproval) -> None:
        request = pending.request
        reason = request.reason
        if request.subagent:
            reason = f"The subagent {request.subagent} asks. {reason}"

        approval = Approval(request.call_id, request.card, reason, request.always, is_parked=True)
        decision = await self._session.frontend.approver.approve(approval)
        if decision.choice == "unavailable":
            return

        answer = JobApprovalAnswer(choice=decision.choice, by=decision.by, reason=decision.reason)
        await uninterrupted(self._store_answer_and_resume(pending.id, answer))

    async def _store_answer_and_resume(self, approval_id: str, answer: JobApprovalAnswer) -> None:
        try:
            job = await self._approvals.answer(approval_id, answer)
            await start_worker(job.id, self._session.environ)
        except EXPECTED_ERRORS as error:
            self._session.journal.emit(Notice("warning", "The job could not be resumed", str(error)))
