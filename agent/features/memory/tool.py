"""The memory tool, with which the model searches memory and proposes changes to it."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Literal

from pydantic import Field

from agent.features.memory.manager import (
    MemoryManager,
    describe_memory_change,
    format_memory_diff,
    memory_approval_reason,
    memory_edit_title,
)
from agent.features.memory.selection import format_fact
from agent.runtime.feature import FeatureContext
from sessions.ledger.entries import Started
from sessions.stores.memories import MemoryEdit, MemoryEditError, scope_label
from tools.base.errors import ToolError
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import Parameters, Tool, ToolAction, ToolCard, ToolContext
from tools.policy.effects import SaveKnowledge

_DESCRIPTION = (
    "Search what is remembered from earlier sessions, or propose a change, which the user must approve. "
    "Propose what you are asked to remember, and lasting facts or preferences that the code does not show: "
    "one short statement each, and never a secret."
)
_MAX_QUERY_CHARS = 500


class Remember(Parameters):
    action: Literal["search", "add", "replace", "remove"]
    text: str = Field("", description="The memory, or words to search for")
    id: str = Field("", description="Of the memory to replace or remove")
    scope: Literal["project", "user"] = Field("project", description="For add. user: holds in every project")


def memory_tool(
    session: FeatureContext,
    open_manager: Callable[[], MemoryManager],
    get_scopes: Callable[[], Awaitable[Sequence[str]]],
) -> Tool[Remember]:
    async def prepare(call: Remember, context: ToolContext) -> ToolAction:
        manager = open_manager()
        scopes = await get_scopes()
        if call.action == "search":
            query = " ".join(call.text[:_MAX_QUERY_CHARS].split())
            return _search_action(manager, scopes, query, session.id)

        try:
            edit = await _edit_from_call(call, manager, scopes)
            await manager.check_edit(edit)
        except MemoryEditError as error:
            raise ToolError(str(error)) from error
        return _edit_action(manager, edit, session)

    return Tool("memory", _DESCRIPTION, Remember, prepare)


def _search_action(manager: MemoryManager, scopes: Sequence[str], query: str, session_id: str) -> ToolAction:
    async def run() -> ToolOutcome:
        found = await manager.search(scopes, query)
        shown = found[: manager.settings.most_recalled]
        await manager.store.record_uses(shown, "recalled", session_id)

        lines = [format_fact(fact) for fact in shown]
        omitted_count = len(found) - len(shown)
        if omitted_count:
            lines.append(f"{omitted_count:,} more fit less well; other words may find them.")
        return ToolOutcome("\n".join(lines) or "No memory fits.", memories=tuple(fact.id for fact in shown))

    title = f"Search memory for {query[:100]}" if query else "List memory"
    return ToolAction(ToolCard(title, "search"), (), run)


async def _edit_from_call(call: Remember, manager: MemoryManager, scopes: Sequence[str]) -> MemoryEdit:
    """The edit that an add, replace or remove call asks for. Raises ToolError or MemoryEditError."""
    if call.action == "add":
        scope = next(scope for scope in scopes if scope_label(scope) == call.scope)
        return MemoryEdit(scope, "", None, manager.validate_text(call.text))

    fact = await manager.store.get(call.id.strip())
    if fact is None or fact.scope not in scopes:
        raise ToolError(f"No memory here has the id {call.id[:120]!r}. A search gives the ids.")
    new_text = manager.validate_text(call.text) if call.action == "replace" else None
    return MemoryEdit(fact.scope, fact.id, fact.text, new_text)


def _edit_action(manager: MemoryManager, edit: MemoryEdit, session: FeatureContext) -> ToolAction:
    """An action that applies the edit if the gate allows it, and records it as rejected or pending if not."""

    async def run() -> ToolOutcome:
        newest_first = (stored.entry for stored in reversed(session.journal.history.branch))
        approved_by = next(entry.allowed_by for entry in newest_first if isinstance(entry, Started))
        try:
            proposal = await manager.propose(edit, session.id)
            change = await manager.approve(proposal, approved_by)
        except MemoryEditError as error:
            raise ToolError(str(error)) from error
        return ToolOutcome(describe_memory_change(change))

    async def if_not_allowed(is_rejected: bool) -> str:  # noqa: FBT001 - It is a callback.
        try:
            if is_rejected:
                await manager.reject(await manager.propose(edit, session.id), "user")
                return "The user rejected this, so memory is unchanged."
            proposal = await manager.leave_pending(edit, session.id)
        except MemoryEditError as error:
            return f"This call changed nothing. {error}"
        return f"Not in memory yet: it waits as {proposal.id} until the user runs `talaria memory review`."

    card = ToolCard(memory_edit_title(edit), "other", code=format_memory_diff(edit.old, edit.new))
    return ToolAction(card, (SaveKnowledge(memory_approval_reason(edit)),), run, if_not_allowed)
