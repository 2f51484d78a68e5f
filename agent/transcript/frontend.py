"""What a front door gives the host: somewhere to show events, and someone to ask."""

from dataclasses import dataclass
from typing import Literal, Protocol

from agent.transcript.events import Event, Subagent
from sessions.ledger.values import Card
from tools.workspace.interface import Buffers


class Listener(Protocol):
    def show(self, event: Event) -> None:
        """Must not block or raise."""

    async def caught_up(self) -> None:
        """Returns once few enough events are waiting to be read, so that a slow reader slows the turn."""


@dataclass(frozen=True)
class Approval:
    """A call that waits for the user."""

    call_id: str
    card: Card
    reason: str
    always: str  # what "always" would allow, and for how long; empty if there is no such answer
    child: Subagent | None = None  # whose call it is
    is_optional: bool = False  # the work can go on well without an answer
    is_parked: bool = False  # it is a job's, and waits in the ledger too


@dataclass(frozen=True)
class ApprovalDecision:
    choice: Literal["once", "always", "reject", "unavailable"]
    by: str
    reason: str = ""


@dataclass(frozen=True)
class Question:
    call_id: str
    text: str
    options: tuple[str, ...]


class Approver(Protocol):
    """Neither method times out. Raising CancelledError cancels the turn, and ParkedError parks it."""

    async def approve(self, approval: Approval) -> ApprovalDecision: ...

    async def ask(self, question: Question) -> str | None:
        """None leaves the question to be answered by the next prompt."""


@dataclass
class JobAttempt:
    """One process's time on a job, whose turn another may have begun and another may finish."""

    is_over: bool = False  # the turn parks before it next asks the model


@dataclass(frozen=True)
class Frontend:
    listener: Listener
    approver: Approver
    buffers: Buffers | None = None
    shows_children: bool = False  # as sessions of their own, and so between turns too
    stays_between_turns: bool = True  # after a turn, so that a subagent can go on in the background
    job_attempt: JobAttempt | None = None
