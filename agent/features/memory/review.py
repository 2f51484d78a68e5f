"""The /memory command, and asking a session's user to decide on proposed memories."""

import uuid
from collections.abc import Sequence

from agent.base.errors import BadRequestError
from agent.base.markdown import bullet_list, escape_around_code, escape_markdown, inline_code
from agent.features.memory.manager import (
    MemoryManager,
    describe_memory_change,
    format_memory_diff,
    memory_approval_reason,
    memory_edit_title,
)
from agent.runtime.feature import FeatureContext
from agent.transcript.events import CallEnded, CallShown
from agent.transcript.frontend import Approval
from sessions.ledger.entries import Result
from sessions.ledger.values import Card, ToolCall
from sessions.stores.memories import MemoryEdit, MemoryEditError, edit_from_proposal, scope_label
from sessions.stores.proposals import Proposal

_MAX_LISTED = 100


async def run_memory_command(
    argument: str, session: FeatureContext, manager: MemoryManager, scopes: Sequence[str]
) -> str:
    """Run `/memory [list | review | forget ID]`, and return its answer as Markdown."""
    verb, *ids = argument.split() or ["review"]
    verb = verb.lower()
    if verb == "forget" and len(ids) == 1:
        return await _forget_memory(ids[0], manager, scopes)
    if ids or verb not in ("list", "review"):
        raise BadRequestError("/memory does not take those arguments.")

    paragraphs = []
    if verb == "review":
        paragraphs.append(await review_proposals(await manager.pending(scopes), session, manager))

    facts = await manager.store.facts(scopes)
    lines = [
        f"{inline_code(fact.id)} ({escape_markdown(scope_label(fact.scope))}): {escape_markdown(fact.text)}"
        for fact in facts
    ]
    paragraphs.append(bullet_list("Remembered:", lines, _MAX_LISTED) or "Nothing is remembered here.")

    if pending := await manager.pending(scopes):
        paragraphs.append(f"Proposals that wait: {len(pending)}.")
    return "\n\n".join(filter(None, paragraphs))


async def review_proposals(
    proposals: Sequence[Proposal], session: FeatureContext, manager: MemoryManager
) -> str:
    """Ask about each proposal, and say in Markdown what became of it. A cancel leaves the rest pending."""
    lines = []
    for proposal in proposals:
        outcome = await _ask_for_decision(proposal, session, manager)
        text = proposal.new or proposal.old or ""
        lines.append(f"{escape_markdown(text)} ({escape_around_code(outcome)})")
    return bullet_list("Proposed:", lines, _MAX_LISTED)


async def _ask_for_decision(proposal: Proposal, session: FeatureContext, manager: MemoryManager) -> str:
    """Show the proposal as a tool call to approve, apply the user's decision, and describe the outcome."""
    edit = edit_from_proposal(proposal)
    call = ToolCall(id=f"memory-{uuid.uuid4().hex[:12]}", name="memory", arguments="{}")
    card = Card(title=memory_edit_title(edit), code=format_memory_diff(edit.old, edit.new))
    session.journal.emit(CallShown(call, card))

    outcome = f"It waits as {proposal.id}, for `/memory` or `talaria memory review`."
    try:
        approval = Approval(call.id, card, memory_approval_reason(edit), "")
        decision = await session.frontend.approver.approve(approval)
        if decision.choice in ("once", "always"):
            outcome = describe_memory_change(await manager.approve(proposal, decision.by))
        elif decision.choice == "reject":
            await manager.reject(proposal, decision.by)
            outcome = "Rejected."
    except MemoryEditError as error:
        outcome = str(error)
    finally:
        session.journal.emit(CallEnded(Result(call_id=call.id, status="done", text=outcome)))
    return outcome


async def _forget_memory(memory_id: str, manager: MemoryManager, scopes: Sequence[str]) -> str:
    fact = await manager.store.get(memory_id) or await manager.store.get(memory_id.lower())
    if fact is None or fact.scope not in scopes:
        raise BadRequestError(f"No memory here has the id {inline_code(memory_id)}.")

    removal = MemoryEdit(fact.scope, fact.id, fact.text, None)
    change = await manager.apply_user_edit(removal, "user, by /memory")
    return escape_markdown(describe_memory_change(change))
