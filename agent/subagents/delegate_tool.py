"""The delegate tool."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import Field

from agent.base.errors import BadRequestError
from agent.runtime.tool_calls.runner import ToolCallRunner
from agent.subagents.manager import SubagentManager
from agent.subagents.report_text import describe_report
from agent.subagents.reports import role_of
from agent.subagents.tasks import SubagentTask
from sessions.ledger.entries import Delegated, Reported
from tools.base.errors import ToolError
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import Parameters, Tool, ToolAction, ToolCard, ToolContext

if TYPE_CHECKING:
    from agent.subagents.role_library import RoleLibrary

_MOST_TASKS = 32


class Assignment(Parameters):
    goal: str = Field(pattern=r"\S")
    role: str = ""
    child: str = Field("", description="An earlier subagent's name, to ask it a follow-up")
    background: bool = Field(False, description="Return at once; its report comes as a note")


class Delegate(Parameters):
    tasks: list[Assignment] = Field(min_length=1, max_length=_MOST_TASKS)


def delegate_tool(
    family: SubagentManager,
    library: Callable[[], Awaitable["RoleLibrary"]],
    calls: Callable[[], ToolCallRunner],
) -> Tool[Delegate]:
    async def prepare(call: Delegate, context: ToolContext) -> ToolAction:
        found = await library() if any(task.role for task in call.tasks) else None
        tasks = [await _task(assignment, family, found) for assignment in call.tasks]
        asked_again = [task.earlier.child for task in tasks if task.earlier]
        if len(set(asked_again)) < len(asked_again):
            raise ToolError("A subagent can be given only one task at a time.")

        async def run() -> ToolOutcome:
            begun = iter([start for start in family.starts() if start.call_id == context.call_id])
            own = [replace(task, begun=next(begun, None)) for task in tasks]
            outcomes = await family.run(own, context.call_id, calls())
            statuses = [each.status if isinstance(each, Reported) else "running" for each in outcomes]
            return ToolOutcome(
                "\n\n".join(map(_describe, outcomes)),
                display="\n".join(f"{each.name}: {s}" for each, s in zip(outcomes, statuses, strict=True)),
                ok=not {"done", "running"}.isdisjoint(statuses),
                ends_turn="rejected" in statuses,
            )

        return ToolAction(ToolCard(f"Delegate {len(tasks)} task{'s' * (len(tasks) > 1)}", "think"), (), run)

    return Tool(
        "delegate",
        "Give independent tasks to subagents, which run side by side and report back. Each knows only its "
        "goal, so put all that it needs there. Use it for wide searches and separate pieces of work, not "
        "small ones. Roles: explore and review only read, and cannot run tests; implement changes code; "
        "with none it has your tools.",
        Delegate,
        prepare,
    )


async def _task(given: Assignment, family: SubagentManager, library: "RoleLibrary | None") -> SubagentTask:
    earlier = await family.find(given.child.strip()) if given.child.strip() else None
    name = "" if earlier else given.role.strip()
    try:
        role = library.role(name) if library and name else role_of(earlier)
    except BadRequestError as error:
        raise ToolError(str(error)) from error
    return SubagentTask(given.goal, role, earlier, in_background=given.background and family.has_background)


def _describe(outcome: Reported | Delegated) -> str:
    if isinstance(outcome, Reported):
        return describe_report(outcome)
    return f"Subagent {outcome.name}: running in the background. Its report will come as a note."
