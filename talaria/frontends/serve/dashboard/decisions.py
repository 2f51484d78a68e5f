"""The dashboard's API for what awaits the user: approvals of live turns and parked jobs, and proposals."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

from acp_server.resident.server import ResidentServer
from agent.base.errors import AgentError, BadRequestError
from agent.base.markdown import escape_around_code, fenced
from agent.features.memory.manager import memory_approval_reason, memory_edit_title
from agent.features.skills.bundle import describe_difference
from agent.host.host import Host
from agent.services.review.job_approvals import answer_job_approval, restart_if_background
from agent.services.review.memory import decide_memory, open_memory
from agent.services.review.skills import decide_skill, files_before_and_after
from agent.subagents.flatten import flatten_approval
from agent.transcript.approval_text import describe_approval
from agent.transcript.frontend import ApprovalDecision
from agent.transcript.visible_text import visible_json
from sessions.ledger.values import Card
from sessions.stores.job_approvals import JobApprovalStore
from sessions.stores.jobs import JobStore
from sessions.stores.memories import edit_from_proposal, project_of_scope
from sessions.stores.proposals import Proposal, ProposalStore
from talaria.frontends.serve.dashboard.parameters import (
    ApprovalAnswerBody,
    ProposalDecisionBody,
    RequestParameters,
)
from talaria.terminal.command_runner import current_folder
from talaria.terminal.output import Printer

_DECIDED_BY = "user in the dashboard"
_MAX_TASK_CHARS = 100


@dataclass(frozen=True)
class DecisionsApi:
    host: Host
    resident: ResidentServer

    async def count_waiting(self, _: RequestParameters) -> dict[str, int]:
        live_count = len(self.resident.pending_approvals())
        parked_count = len(await JobApprovalStore(self.host.ledger).pending())
        return {"approvals": live_count + parked_count, "proposals": len(await self._pending_proposals())}

    async def list_approvals(self, _: RequestParameters) -> list[object]:
        """List the approvals that this server's turns are waiting for, and then those of parked jobs."""
        rows: list[object] = []
        for live in self.resident.pending_approvals():
            approval = flatten_approval(live.approval)
            details = await self._approval_details(
                live.session_id, approval.card, approval.reason, approval.always
            )
            rows.append({"id": live.id, **details})

        for parked in await JobApprovalStore(self.host.ledger).pending():
            job = await JobStore(self.host.ledger).get(parked.job)
            request = parked.request
            details = await self._approval_details(job.session, request.card, request.reason, request.always)
            task = job.spec.prompt.summary(_MAX_TASK_CHARS)
            rows.append(
                {"id": parked.id, **details, "task": task, "job": job.id, "subagent": request.subagent}
            )
        return rows

    async def answer_approval(self, body: ApprovalAnswerBody) -> str:
        """Answer a live turn's or a parked job's approval, and return a confirmation for the user."""
        live = next((pending for pending in self.resident.pending_approvals() if pending.id == body.id), None)
        if not live:
            return await self._answer_parked_job(body)

        if body.choice == "always" and not live.approval.always:
            raise BadRequestError("This can be allowed only once.")
        self.resident.answer_approval(
            live.id, ApprovalDecision(body.choice, _DECIDED_BY, body.reason.strip())
        )
        return "Rejected." if body.choice == "reject" else "Allowed."

    async def list_proposals(self, _: RequestParameters) -> list[object]:
        return [visible_json(_describe_proposal(proposal)) for proposal in await self._pending_proposals()]

    async def decide_proposal(self, body: ProposalDecisionBody) -> str:
        """Approve or reject a proposed skill or memory, and return a confirmation for the user."""
        proposal = await ProposalStore(self.host.ledger.database).get(body.id)
        if proposal is None:
            raise BadRequestError(f"No proposal has the id {body.id[:40]!r}.")
        if proposal.kind == "skill":
            return await decide_skill(self.host, proposal, body.decision, _DECIDED_BY)

        manager = await open_memory(self.host, proposal.scope, current_folder, Printer(sys.stderr).show)
        is_approved = body.decision == "approved"
        return await decide_memory(self.host, manager, proposal, _DECIDED_BY, is_approved=is_approved)

    async def _answer_parked_job(self, body: ApprovalAnswerBody) -> str:
        parked_approvals = await JobApprovalStore(self.host.ledger).pending()
        if not any(parked.id == body.id for parked in parked_approvals):
            raise AgentError(
                "That approval no longer waits: it was answered elsewhere, or its turn has ended."
            )

        job = await answer_job_approval(self.host, body.id, body.choice, body.reason, _DECIDED_BY)
        await restart_if_background(self.host, job)
        return "Answered. The job goes on when a worker takes it up."

    async def _pending_proposals(self) -> list[Proposal]:
        store = ProposalStore(self.host.ledger.database)
        proposals = await store.pending("memory") + await store.pending("skill")
        return sorted(proposals, key=lambda proposal: proposal.created)

    async def _approval_details(
        self, session_id: str, card: Card, reason: str, always: str
    ) -> dict[str, object]:
        """Return the fields with which the page shows an approval: its session, its card and its Markdown."""
        record = await self.host.ledger.get(session_id)
        shown = describe_approval(card, reason, always)
        code_block = f"{fenced(shown.card.code)}\n\n" if shown.card.code else ""
        return {
            "session": session_id,
            "task": record.title,
            "cwd": shown.card.cwd or record.options.cwd,
            "card": shown.card.model_dump(),
            "text": code_block + escape_around_code(shown.reason),
            "always": shown.always,
        }


def _describe_proposal(proposal: Proposal) -> dict[str, object]:
    """Return the fields with which the page shows a proposed skill or memory, including its diff."""
    common = {
        "id": proposal.id,
        "kind": proposal.kind,
        "session": proposal.session,
        "created": proposal.created,
    }
    if proposal.kind == "skill":
        title = f"The skill {proposal.subject}"
        return {**common, "title": title, "place": proposal.scope, "changes": list(_skill_changes(proposal))}

    edit = edit_from_proposal(proposal)
    removed = [f"- {line}" for line in (edit.old or "").splitlines()]
    added = [f"+ {line}" for line in (edit.new or "").splitlines()]
    return {
        **common,
        "title": memory_edit_title(edit),
        "place": project_of_scope(proposal.scope),
        "changes": [{"diff": "\n".join(removed + added)}],
        "reason": memory_approval_reason(edit),
    }


def _skill_changes(proposal: Proposal) -> Iterator[dict[str, str]]:
    """Yield the name and the diff of each file that a skill proposal adds or changes."""
    old_files, new_files = files_before_and_after(proposal)
    for name in sorted(new_files):
        before = {name: old_files[name]} if name in old_files else {}
        after = {name: new_files[name]}
        if difference := describe_difference(before, after):
            heading, _, diff = difference.partition("\n")
            yield {"name": heading.removeprefix("--- "), "diff": diff}
