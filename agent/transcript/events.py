"""What is happening in a session. Live turns and replays both reach a front door as these."""

from dataclasses import dataclass
from typing import Literal

from sessions.ledger.entries import Result
from sessions.ledger.values import Card, ChildStatus, Part, PlanStep, ToolCall


@dataclass(frozen=True, slots=True)
class UserText:
    """A prompt that this front door did not send just now: a past one, or another process's."""

    parts: tuple[Part, ...]


@dataclass(frozen=True, slots=True)
class ModelText:
    text: str


@dataclass(frozen=True, slots=True)
class ModelThought:
    text: str


@dataclass(frozen=True, slots=True)
class DirectAnswer:
    """Markdown that answers the user directly, such as a slash command's output."""

    text: str


@dataclass(frozen=True, slots=True)
class CallShown:
    call: ToolCall
    card: Card


@dataclass(frozen=True, slots=True)
class CallRunning:
    call_id: str


@dataclass(frozen=True, slots=True)
class CallOutput:
    call_id: str
    text: str


@dataclass(frozen=True, slots=True)
class CallEnded:
    """Comes exactly once for each call that was shown."""

    result: Result
    changed: tuple[str, ...] = ()  # files, where a checkpoint saw it


@dataclass(frozen=True, slots=True)
class PlanChanged:
    steps: tuple[PlanStep, ...]


@dataclass(frozen=True, slots=True)
class ContextUsed:
    tokens: int
    window: int
    cost_usd: float | None  # of the session so far
    is_cost_partial: bool = False  # it is that or more


@dataclass(frozen=True, slots=True)
class TitleChanged:
    title: str


@dataclass(frozen=True, slots=True)
class TurnUndoable:
    """The turn that has just ended did something, and `/undo turn ID` names it."""

    turn_id: str


@dataclass(frozen=True, slots=True)
class OptionsChanged:
    """By the session itself, and not at this front door's request."""


@dataclass(frozen=True, slots=True)
class CommandsChanged:
    """The session's slash commands are no longer those that the front door was given."""


@dataclass(frozen=True, slots=True)
class Notice:
    """Talaria's own word on a wait, a retry or a fault. Never to be shown as the model's."""

    severity: Literal["info", "warning", "error"]
    title: str
    detail: str = ""
    lasting: bool = False  # part of the session's history, not only of this moment
    is_compaction: bool = False


@dataclass(frozen=True, slots=True)
class Subagent:
    """One run of a subagent."""

    id: str  # of its session
    parent: str
    run: str
    name: str  # with those of its ancestors
    goal: str
    call_id: str  # its parent's, that began the run
    worktree: str


@dataclass(frozen=True, slots=True)
class SubagentStarted:
    child: Subagent


@dataclass(frozen=True, slots=True)
class FromSubagent:
    """A descendant at any depth reports straight to the first session, so `event` is never of a child."""

    child: Subagent
    event: "Event"


@dataclass(frozen=True, slots=True)
class SubagentEnded:
    child: Subagent
    status: ChildStatus
    text: str


SubagentEvent = SubagentStarted | FromSubagent | SubagentEnded
Event = (
    UserText
    | ModelText
    | ModelThought
    | DirectAnswer
    | CallShown
    | CallRunning
    | CallOutput
    | CallEnded
    | PlanChanged
    | ContextUsed
    | TitleChanged
    | TurnUndoable
    | OptionsChanged
    | CommandsChanged
    | Notice
    | SubagentEvent
)
