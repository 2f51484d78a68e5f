"""Lists the approvals that parked jobs wait for, and answers them."""

import sys

from agent.host.host import Host
from agent.services.review.job_approvals import ApprovalChoice, answer_job_approval
from agent.transcript.approval_text import describe_approval
from sessions.stores.job_approvals import JobApprovalStore, PendingJobApproval
from sessions.stores.jobs import Job, JobStore
from talaria.cli.jobs.commands import continue_job
from talaria.terminal.approver import TERMINAL_USER
from talaria.terminal.output import Printer, local_time, print_json, print_status

_MAX_TASK_CHARS = 50


async def list_approvals(host: Host, *, as_json: bool) -> None:
    jobs = JobStore(host.ledger)
    approvals = await JobApprovalStore(host.ledger).pending()
    waiting = [(approval, await jobs.get(approval.job)) for approval in approvals]
    if as_json:
        print_json([_approval_json(approval, job) for approval, job in waiting])
        return

    if not waiting:
        print_status("No job waits for an approval.")
    printer = Printer(sys.stdout)
    for approval, job in waiting:
        _print_approval(printer, approval, job)


async def answer(host: Host, name: str, choice: ApprovalChoice, reason: str = "") -> None:
    """Answer the approval that `name` identifies, and let its job go on."""
    job = await answer_job_approval(host, name, choice, reason, TERMINAL_USER)
    await continue_job(host, job)


def _print_approval(printer: Printer, approval: PendingJobApproval, job: Job) -> None:
    request = approval.request
    text = describe_approval(request.card, request.reason, request.always)
    asker = f"job {job.id}, subagent {request.subagent}" if request.subagent else f"job {job.id}"
    task = job.spec.prompt.summary(_MAX_TASK_CHARS)

    printer.line(f"{approval.id}  {local_time(approval.created)}  {asker}: {task}", "cyan")
    printer.line(f"In {text.card.cwd or job.spec.options.cwd}:")
    printer.show_card(request.card)  # The printer spells out a card by itself.
    printer.line(text.reason, "yellow")
    if text.always:
        printer.line(f"--always allows {text.always}.")
    printer.line("")


def _approval_json(approval: PendingJobApproval, job: Job) -> dict[str, object]:
    request = approval.request
    return {
        "id": approval.id,
        "job": job.id,
        "session": job.session,
        "subagent": request.subagent or None,
        "created": approval.created,
        "title": request.card.title,
        "command": request.card.command,
        "cwd": request.card.cwd or job.spec.options.cwd,
        "code": request.card.code,
        "diffs": [diff.model_dump() for diff in request.card.diffs],
        "reason": request.reason,
        "always": request.always or None,
    }
