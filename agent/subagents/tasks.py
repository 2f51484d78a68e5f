"""What a subagent is asked to do, and how that becomes a session with a turn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from agent.config.roles import Role
from agent.config.settings import Settings
from agent.config.toolsets import matches_tool_patterns
from agent.models.session_models import SessionModels
from agent.runtime.prompt.texts import UNDONE_NOTE, WORKTREE_NOTE
from agent.runtime.toolbox.toolbox import Toolbox
from agent.subagents import reports
from agent.transcript.frontend import Frontend
from agent.transcript.history import History
from agent.transcript.journal import Journal
from agent.transcript.submission import Submission
from sessions.ledger.entries import Delegated, TurnEnded
from sessions.ledger.ledger import Ledger
from sessions.ledger.values import Options, Part, Text
from tools.checkpoints.worktrees.worktree import Worktree
from tools.policy.verdicts import strictest

_WRITING_TOOLS = {
    "code_intel",
    "write_file",
    "edit_file",
    "delete_file",
    "move_file",
    "run_command",
    "run_code",
    "delegate",
}


@dataclass(frozen=True)
class SubagentTask:
    goal: str
    role: Role
    earlier: Delegated | None = None  # the child to ask again
    name: str = ""
    in_background: bool = False
    begun: Delegated | None = None  # by another process, in the turn of a job


@dataclass(frozen=True)
class ParentState:
    """The parts of a parent's session that can change, as they are at one moment."""

    options: Options
    settings: Settings
    toolbox: Toolbox
    models: SessionModels


class ChildTurns(Protocol):
    """The part of a subagent's session that runs its turn."""

    journal: Journal
    frontend: Frontend

    def submit(self, parts: Sequence[Part]) -> Submission: ...

    def run(self, start: None) -> Submission: ...


def may_write(role: Role, toolbox: Toolbox) -> bool:
    writes = any(
        matches_tool_patterns(name, role.tools) for name in _WRITING_TOOLS.intersection(toolbox.tools)
    )
    return writes and strictest(toolbox.gate().mode, role.mode) != "plan"


async def store_start(
    ledger: Ledger,
    journal: Journal,
    parent: ParentState,
    task: SubagentTask,
    call_id: str,
    place: Worktree | None,
) -> Delegated:
    role = task.role
    own = {
        "parent": journal.session_id,
        "role": None if role == Role() else role.name,
        "model": parent.settings.resolve_model_role(role.model) or parent.options.model,
        "mode": strictest(parent.toolbox.gate().mode, role.mode),
        "cwd": str(place.path) if place else parent.options.cwd,
    }
    options = parent.options.model_copy(update=own)
    goal, earlier, starts = task.goal, task.earlier, _all_starts(journal.history)
    if earlier:
        await ledger.set_options(earlier.child, options)
    record = await (ledger.get(earlier.child) if earlier else ledger.create(options))
    if earlier and not record.head:  # it was cancelled before it began
        goal = f"{earlier.goal}\n\n{goal}"
    elif earlier and was_undone(earlier, journal.history):
        goal += UNDONE_NOTE
    count = len({start.child for start in starts}) + 1
    start = Delegated(
        call_id=call_id,
        child=record.id,
        name=earlier.name if earlier else task.name or f"{role.name}-{count}",
        role=options.role,
        definition=role.model_dump(mode="json", by_alias=True, exclude_none=True),
        number=len(starts) + 1,
        goal=goal,
        after=record.head,
        worktree=str(place.path) if place else "",
        in_background=task.in_background,
    )
    await journal.record(start)
    return start


async def see_through(child: ChildTurns, start: Delegated, parents_cwd: str) -> Exception | None:
    """Run the child's turn, or what another process has left of it. Returns its error."""
    if run := reports.first_run(
        child.journal.history.stored[start.after :] * bool(child.frontend.job_attempt)
    ):
        return None if isinstance(run[-1].entry, TurnEnded) else (await child.run(None).result()).error
    goal = start.goal
    if start.worktree:
        goal = goal.replace(f"{parents_cwd}/", f"{start.worktree}/") + WORKTREE_NOTE
    return (await child.submit([Text(text=goal)]).result()).error


def was_undone(start: Delegated, history: History) -> bool:
    """Whether the child remembers a later run, which this branch lacks."""
    return any(each.child == start.child and each.number > start.number for each in _all_starts(history))


def _all_starts(history: History) -> list[Delegated]:
    return [stored.entry for stored in history.stored if isinstance(stored.entry, Delegated)]
