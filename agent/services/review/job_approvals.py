"""Answers the approval that a parked job waits for."""

from typing import Literal

from agent.base.errors import AgentError, BadRequestError
from agent.features.jobs.worker_launch import start_worker
from agent.host.host import Host
from agent.services.user_only import require_user
from sessions.stores.job_approvals import JobApprovalAnswer, JobApprovalStore, PendingJobApproval
from sessions.stores.jobs import Job

ApprovalChoice = Literal["once", "always", "reject"]

_MAX_LISTED_IDS = 10


async def answer_job_approval(host: Host, name: str, choice: ApprovalChoice, reason: str, by: str) -> Job:
    """Record the answer, and return the job, which is now due. `name` is as `_find_approval` takes it."""
    require_user(host.environ, "answers a job", "Tell the user what it asks")
    store = JobApprovalStore(host.ledger)
    approval = _find_approval(await store.pending(), name)
    if choice == "always" and not approval.request.always:
        raise BadRequestError("This can be allowed only once. Leave out --always.")
    return await store.answer(approval.id, JobApprovalAnswer(choice=choice, by=by, reason=reason.strip()))


async def restart_if_background(host: Host, job: Job) -> bool:
    """Start a worker for a job that a session began, and return whether it is such a job.

    Its user has never had to run `talaria worker`, so there may be none to take the job up.
    """
    if not job.source.startswith("session:"):
        return False
    await start_worker(job.id, host.environ)
    return True


def _find_approval(pending: list[PendingJobApproval], name: str) -> PendingJobApproval:
    """The one approval whose id starts with `name`, or whose job has that id."""
    prefix = name.strip().lower()
    matches = [approval for approval in pending if approval.id.startswith(prefix) or approval.job == prefix]
    if not prefix or not matches:
        raise AgentError(
            f"No approval {name[:100]!r} is waiting. `talaria approvals list` shows those that are."
        )
    if len(matches) > 1:
        ids = ", ".join(approval.id for approval in matches[:_MAX_LISTED_IDS])
        raise BadRequestError(f"{name!r} fits more than one approval: {ids}")
    return matches[0]
