"""The `delegate` tool, with which a model gives tasks to subagents."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from pydantic import Field

from agent.base.errors import BadRequestError
from agent.config.roles import Role
from agent.runtime.tool_calls.runner import ToolCallRunner
from agent.subagents.manager import SubagentManager
from agent.subagents.report_text import describe_report
from agent.subagents.reports import stored_role
from agent.subagents.role_library import RoleLibrary
from agent.subagents.tasks import SubagentTask
from sessions.ledger.entries import Delegated, Reported
from tools.base.errors import ToolError
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import Parameters, Tool, ToolAction, ToolCard, ToolContext

_MAX_TASKS = 32


class Assignment(Parameters):
    goal: str = Field(pattern=r"\S")
    role: str = ""
    child: str = Field("", description="An earlier subagent's name, to ask it a follow-up")
    background: bool = Field(False, description="Return at once; its report comes as a note")


class Delegate(Parameters):
    tasks: list[Assignment] = Field(min_length=1, max_length=_MAX_TASKS)


def delegate_tool(
    subagents: SubagentManager,
    load_roles: Callable[[], Awaitable[RoleLibrary]],
    get_call_runner: Callable[[], ToolCallRunner],
) -> Tool[Delegate]:
    async def prepare(call: Delegate, context: ToolContext) -> ToolAction:
        """Check the tasks, and return the action that runs them."""
        names_a_role = any(assignment.role for assignment in call.tasks)
        library = await load_roles() if names_a_role else None
        tasks = [await _make_task(assignment, subagents, library) for assignment in call.tasks]
        asked_again = [task.follows_up.child for task in tasks if task.follows_up]
        if len(set(asked_again)) < len(asked_again):
            raise ToolError("A subagent can be given only one task at a time.")

        async def run() -> ToolOutcome:
            # In a job that was resumed, an earlier process may have started the first tasks of this call.
            stored_starts = iter([start for start in subagents.starts() if start.call_id == context.call_id])
            tasks_to_run = [replace(task, stored_start=next(stored_starts, None)) for task in tasks]
            return _tool_outcome(await subagents.run(tasks_to_run, context.call_id, get_call_runner()))

        noun = "task" if len(tasks) == 1 else "tasks"
        return ToolAction(ToolCard(f"Delegate {len(tasks)} {noun}", "think"), (), run)

    return Tool(
        "delegate",
        "Give independent tasks to subagents, which run side by side and report back. Each knows only its "
        "goal, so put all that it needs there. Use it for wide searches and separate pieces of work, not "
        "small ones. Roles: explore and review only read, and cannot run tests; implement changes code; "
        "with none it has your tools.",
        Delegate,
        prepare,
    )


async def _make_task(
    assignment: Assignment, subagents: SubagentManager, library: RoleLibrary | None
) -> SubagentTask:
    """Look up the subagent or the role that the model named. In a follow-up a subagent keeps its role."""
    in_background = assignment.background and subagents.supports_background
    if subagent_name := assignment.child.strip():
        earlier = await subagents.find_for_follow_up(subagent_name)
        role = stored_role(earlier)
        return SubagentTask(assignment.goal, role, follows_up=earlier, in_background=in_background)

    role_name = assignment.role.strip()
    try:
        role = library.role(role_name) if library and role_name else Role()
    except BadRequestError as error:
        raise ToolError(str(error)) from error
    return SubagentTask(assignment.goal, role, in_background=in_background)


def _tool_outcome(outcomes: Sequence[Reported | Delegated]) -> ToolOutcome:
    """Join the subagents' reports into one result. It is a success if any is done or still running."""
    texts = []
    status_lines = []
    statuses = set()
    for outcome in outcomes:
        if isinstance(outcome, Reported):
            status: str = outcome.status
            texts.append(describe_report(outcome))
        else:
            status = "running"
            texts.append(
                f"Subagent {outcome.name}: running in the background. Its report will come as a note."
            )
        status_lines.append(f"{outcome.name}: {status}")
        statuses.add(status)

    return ToolOutcome(
        "\n\n".join(texts),
        display="\n".join(status_lines),
        ok="done" in statuses or "running" in statuses,
        ends_turn="rejected" in statuses,
    )
