"""What waits for the user: the approvals of live turns and of parked jobs, and proposals."""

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
from talaria.frontends.serve.dashboard.parameters import Answer, Nothing, Ruling
from talaria.terminal.command_runner import current_folder
from talaria.terminal.output import Printer

_WHO = "user in the dashboard"


@dataclass(frozen=True)
class Decisions:
    host: Host
    resident: ResidentServer

    async def waiting(self, _: Nothing) -> dict[str, int]:
        approvals = len(self.resident.pending_approvals()) + len(
            await JobApprovalStore(self.host.ledger).pending()
        )
        return {"approvals": approvals, "proposals": len(await self._proposals())}

    async def approvals(self, _: Nothing) -> list[object]:
        rows: list[object] = []
        for live in self.resident.pending_approvals():
            asked = flatten_approval(live.approval)
            about = await self._approval(live.session_id, asked.card, asked.reason, asked.always)
            rows.append({"id": live.id, **about})
        for parked in await JobApprovalStore(self.host.ledger).pending():
            job, request = await JobStore(self.host.ledger).get(parked.job), parked.request
            about = await self._approval(job.session, request.card, request.reason, request.always)
            task = job.spec.prompt.summary(100)
            rows.append({"id": parked.id, **about, "task": task, "job": job.id, "subagent": request.subagent})
        return rows

    async def answer(self, given: Answer) -> str:
        live = next((each for each in self.resident.pending_approvals() if each.id == given.id), None)
        if live:
            if given.choice == "always" and not live.approval.always:
                raise BadRequestError("This can be allowed only once.")
            self.resident.answer_approval(live.id, ApprovalDecision(given.choice, _WHO, given.reason.strip()))
            return "Rejected." if given.choice == "reject" else "Allowed."
        if not any(each.id == given.id for each in await JobApprovalStore(self.host.ledger).pending()):
            raise AgentError(
                "That approval no longer waits: it was answered elsewhere, or its turn has ended."
            )
        job = await answer_job_approval(self.host, given.id, given.choice, given.reason, _WHO)
        await restart_if_background(self.host, job)
        return "Answered. The job goes on when a worker takes it up."

    async def proposals(self, _: Nothing) -> list[object]:
        return [visible_json(_proposal(proposal)) for proposal in await self._proposals()]

    async def decide(self, given: Ruling) -> str:
        proposal = await ProposalStore(self.host.ledger.database).get(given.id)
        if proposal is None:
            raise BadRequestError(f"No proposal has the id {given.id[:40]!r}.")
        if proposal.kind == "skill":
            return await decide_skill(self.host, proposal, given.decision, _WHO)
        manager = await open_memory(self.host, proposal.scope, current_folder, Printer(sys.stderr).show)
        return await decide_memory(
            self.host, manager, proposal, _WHO, is_approved=given.decision == "approved"
        )

    async def _proposals(self) -> list[Proposal]:
        store = ProposalStore(self.host.ledger.database)
        return sorted(await store.pending("memory") + await store.pending("skill"), key=lambda p: p.created)

    async def _approval(self, session_id: str, card: Card, reason: str, always: str) -> dict[str, object]:
        record = await self.host.ledger.get(session_id)
        shown = describe_approval(card, reason, always)
        card = shown.card
        where = {"session": session_id, "task": record.title, "cwd": card.cwd or record.options.cwd}
        text = (f"{fenced(card.code)}\n\n" if card.code else "") + escape_around_code(shown.reason)
        return {**where, "card": card.model_dump(), "text": text, "always": shown.always}


def _proposal(proposal: Proposal) -> dict[str, object]:
    about = {
        "id": proposal.id,
        "kind": proposal.kind,
        "session": proposal.session,
        "created": proposal.created,
    }
    if proposal.kind == "skill":
        title = f"The skill {proposal.subject}"
        return {**about, "title": title, "place": proposal.scope, "changes": list(_skill_changes(proposal))}
    edit, place = edit_from_proposal(proposal), project_of_scope(proposal.scope)
    sides = (("-", edit.old or ""), ("+", edit.new or ""))
    diff = "\n".join(f"{sign} {line}" for sign, text in sides for line in text.splitlines())
    return {
        **about,
        "title": memory_edit_title(edit),
        "place": place,
        "changes": [{"diff": diff}],
        "reason": memory_approval_reason(edit),
    }


def _skill_changes(proposal: Proposal) -> Iterator[dict[str, str]]:
    old, new = files_before_and_after(proposal)
    for name in sorted(new):
        if text := describe_difference({name: old[name]} if name in old else {}, {name: new[name]}):
            heading, _, diff = text.partition("\n")
            yield {"name": heading.removeprefix("--- "), "diff": diff}
