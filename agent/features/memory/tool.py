"""The memory tool."""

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
from agent.features.memory.selection import line_of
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


class Remember(Parameters):
    action: Literal["search", "add", "replace", "remove"]
    text: str = Field("", description="The memory, or words to search for")
    id: str = Field("", description="Of the memory to replace or remove")
    scope: Literal["project", "user"] = Field("project", description="For add. user: holds in every project")


def memory_tool(
    session: FeatureContext,
    open_manager: Callable[[], MemoryManager],
    scopes: Callable[[], Awaitable[Sequence[str]]],
) -> Tool[Remember]:
    async def prepare(call: Remember, context: ToolContext) -> ToolAction:
        keeper = open_manager()
        if call.action == "search":
            return _search(keeper, await scopes(), " ".join(call.text[:500].split()), session.id)
        try:
            await keeper.check_edit(edit := await _edit_for(call, keeper, await scopes()))
        except MemoryEditError as error:
            raise ToolError(str(error)) from error
        return _proposal(keeper, edit, session)

    return Tool("memory", _DESCRIPTION, Remember, prepare)


def _search(keeper: MemoryManager, scopes: Sequence[str], query: str, session: str) -> ToolAction:
    async def run() -> ToolOutcome:
        found = await keeper.search(scopes, query)
        given = found[: keeper.settings.most_recalled]
        await keeper.store.record_uses(given, "recalled", session)
        more = [f"{len(found) - len(given):,} more fit less well; other words may find them."]
        lines = [*map(line_of, given), *more * (len(found) > len(given))]
        return ToolOutcome("\n".join(lines) or "No memory fits.", memories=tuple(fact.id for fact in given))

    return ToolAction(
        ToolCard(f"Search memory for {query[:100]}" if query else "List memory", "search"), (), run
    )


async def _edit_for(call: Remember, keeper: MemoryManager, scopes: Sequence[str]) -> MemoryEdit:
    if call.action == "add":
        scope = next(scope for scope in scopes if scope_label(scope) == call.scope)
        return MemoryEdit(scope, "", None, keeper.validate_text(call.text))
    fact = await keeper.store.get(call.id.strip())
    if fact is None or fact.scope not in scopes:
        raise ToolError(f"No memory here has the id {call.id[:120]!r}. A search gives the ids.")
    new = keeper.validate_text(call.text) if call.action == "replace" else None
    return MemoryEdit(fact.scope, fact.id, fact.text, new)


def _proposal(keeper: MemoryManager, edit: MemoryEdit, session: FeatureContext) -> ToolAction:
    async def run() -> ToolOutcome:
        entries = (stored.entry for stored in reversed(session.journal.history.branch))
        by = next(entry.allowed_by for entry in entries if isinstance(entry, Started))
        try:
            return ToolOutcome(
                describe_memory_change(await keeper.approve(await keeper.propose(edit, session.id), by))
            )
        except MemoryEditError as error:
            raise ToolError(str(error)) from error

    async def if_not_allowed(is_rejected: bool) -> str:
        try:
            if is_rejected:
                await keeper.reject(await keeper.propose(edit, session.id), "user")
                return "The user rejected this, so memory is unchanged."
            proposal = await keeper.leave_pending(edit, session.id)
        except MemoryEditError as error:
            return f"This call changed nothing. {error}"
        return f"Not in memory yet: it waits as {proposal.id} until the user runs `talaria memory review`."

    card = ToolCard(memory_edit_title(edit), "other", code=format_memory_diff(edit.old, edit.new))
    return ToolAction(card, (SaveKnowledge(memory_approval_reason(edit)),), run, if_not_allowed)
