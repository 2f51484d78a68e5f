"""Proposals put to the user of a session, and the /memory command."""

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

_MOST_LISTED = 100


async def answer_memory(
    argument: str, session: FeatureContext, keeper: MemoryManager, scopes: Sequence[str]
) -> str:
    verb, *ids = argument.split() or [""]
    if verb.lower() == "forget" and len(ids) == 1:
        return await _forget(ids[0], keeper, scopes)
    if ids or verb.lower() not in ("", "list", "review"):
        raise BadRequestError("That is not understood.")
    reviewed = "" if verb.lower() == "list" else await review(await keeper.pending(scopes), session, keeper)
    facts, waiting = await keeper.store.facts(scopes), len(await keeper.pending(scopes))
    lines = [
        f"{inline_code(fact.id)} ({escape_markdown(scope_label(fact.scope))}): {escape_markdown(fact.text)}"
        for fact in facts
    ]
    listed = bullet_list("Remembered:", lines, _MOST_LISTED) or "Nothing is remembered here."
    return "\n\n".join(filter(None, [reviewed, listed, f"Proposals that wait: {waiting}." * bool(waiting)]))


async def review(proposals: Sequence[Proposal], session: FeatureContext, keeper: MemoryManager) -> str:
    """Ask about each, and say in Markdown what became of it. A cancel leaves the rest pending."""
    lines = [
        f"{escape_markdown(proposal.new or proposal.old or '')} ({escape_around_code(await _ask(proposal, session, keeper))})"
        for proposal in proposals
    ]
    return bullet_list("Proposed:", lines, _MOST_LISTED)


async def _ask(proposal: Proposal, session: FeatureContext, keeper: MemoryManager) -> str:
    edit = edit_from_proposal(proposal)
    call = ToolCall(id=f"memory-{uuid.uuid4().hex[:12]}", name="memory", arguments="{}")
    card = Card(title=memory_edit_title(edit), code=format_memory_diff(edit.old, edit.new))
    session.journal.emit(CallShown(call, card))
    outcome = f"It waits as {proposal.id}, for `/memory` or `talaria memory review`."
    try:
        decision = await session.frontend.approver.approve(
            Approval(call.id, card, memory_approval_reason(edit), "")
        )
        if decision.choice in ("once", "always"):
            outcome = describe_memory_change(await keeper.approve(proposal, decision.by))
        elif decision.choice == "reject":
            await keeper.reject(proposal, decision.by)
            outcome = "Rejected."
    except MemoryEditError as error:
        outcome = str(error)
    finally:
        session.journal.emit(CallEnded(Result(call_id=call.id, status="done", text=outcome)))
    return outcome


async def _forget(memory_id: str, keeper: MemoryManager, scopes: Sequence[str]) -> str:
    fact = await keeper.store.get(memory_id) or await keeper.store.get(memory_id.lower())
    if fact is None or fact.scope not in scopes:
        raise BadRequestError(f"No memory here has the id {inline_code(memory_id)}.")
    return escape_markdown(
        describe_memory_change(
            await keeper.apply_user_edit(MemoryEdit(fact.scope, fact.id, fact.text, None), "user, by /memory")
        )
    )
