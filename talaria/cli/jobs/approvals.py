"""`talaria approvals`: what parked jobs ask, and the answers."""

import json
import sys
from typing import Literal

from agent.base.errors import AgentError, BadRequestError
from agent.host.host import Host
from sessions.stores.job_approvals import JobApprovalAnswer, JobApprovalStore, PendingJobApproval
from sessions.stores.jobs import Job, JobStore
from talaria.cli.jobs.commands import go_on
from talaria.cli.ledger.sessions import local_time
from talaria.terminal.command_runner import require_user
from talaria.terminal.output import Printer


async def list_approvals(host: Host, *, as_json: bool) -> None:
    jobs = JobStore(host.ledger)
    pending = [(each, await jobs.get(each.job)) for each in await JobApprovalStore(host.ledger).pending()]
    if as_json:
        print(json.dumps([_describe(*pair) for pair in pending], indent=2))
        return
    if not pending:
        print("No job waits for an approval.", file=sys.stderr)
    printer = Printer(sys.stdout)
    for each, job in pending:
        request = each.request
        who = f"job {job.id}" + f", subagent {request.subagent}" * bool(request.subagent)
        printer.line(f"{each.id}  {local_time(each.created)}  {who}: {job.spec.prompt.summary(50)}", "cyan")
        printer.line(f"In {request.card.cwd or job.spec.options.cwd}:")
        printer.show_card(request.card)
        printer.line(request.reason, "yellow")
        printer.line(f"--always allows {request.always}.\n" * bool(request.always))


async def answer(
    host: Host,
    name: str,
    choice: Literal["once", "always", "reject"],
    reason: str = "",
    by: str = "user in terminal",
) -> None:
    require_user(host.environ, "answers a job", "Tell the user what it asks")
    approvals, prefix = JobApprovalStore(host.ledger), name.strip().lower()
    found = [p for p in await approvals.pending() if prefix and (p.id.startswith(prefix) or p.job == prefix)]
    if not found:
        raise AgentError(
            f"No approval {name[:100]!r} is waiting. `talaria approvals list` shows those that are."
        )
    if len(found) > 1:
        raise BadRequestError(f"{name!r} fits more than one approval: {', '.join(p.id for p in found[:10])}")
    if choice == "always" and not found[0].request.always:
        raise BadRequestError("This can be allowed only once. Leave out --always.")
    given = JobApprovalAnswer(choice=choice, by=by, reason=reason.strip())
    await go_on(host, await approvals.answer(found[0].id, given))


def _describe(pending: PendingJobApproval, job: Job) -> dict[str, object]:
    request = pending.request
    return {
        "id": pending.id,
        "job": job.id,
        "session": job.session,
        "subagent": request.subagent or None,
        "created": pending.created,
        "title": request.card.title,
        "command": request.card.command,
        "cwd": request.card.cwd or job.spec.options.cwd,
        "code": request.card.code,
        "diffs": [diff.model_dump() for diff in request.card.diffs],
        "reason": request.reason,
        "always": request.always or None,
    }
