"""What a session has beyond its core, such as language servers or skills, and how that is joined to it."""

import hashlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from agent.config.settings import Settings
from agent.transcript.events import Notice
from agent.transcript.frontend import Frontend
from agent.transcript.journal import Journal
from sessions.ledger.entries import Note, Prompt, Reply
from sessions.ledger.values import Options, StopReason, ToolCall
from tools.contract.tool import Action, Context, Outcome, Tool

if TYPE_CHECKING:
    from agent.host.services import Outfitter
    from agent.models.session_models import SessionModels
    from agent.runtime.slash_command import Command
    from agent.runtime.toolbox.toolbox import Toolbox
    from agent.subagents.manager import SubagentManager


class FeatureContext(Protocol):
    """A session as a feature sees it. Its settings, toolbox and models can change, so keep none of them."""

    id: str
    options: Options
    door: Frontend
    journal: Journal  # which can record only during a turn
    outfitter: "Outfitter"
    toolbox: "Toolbox"
    family: "SubagentManager"

    @property
    def settings(self) -> Settings: ...

    @property
    def is_trusted(self) -> bool:
        """The project is."""

    @property
    def models(self) -> "SessionModels": ...

    def tell(self, notice: Notice) -> None:
        """Show it now, or between turns at the start of the next."""

    def offer_commands(self) -> None:
        """Have the front door take up the slash commands, if they have changed."""


@dataclass(frozen=True)
class Toolset:
    name: str
    description: str  # a few words, by which the model decides whether to look into it
    tools: Sequence[Tool[Any]]
    is_on_demand: bool = True  # the model gets its schemas only once it asks for them
    wait_for_tools: Callable[[], Awaitable[None]] | None = (
        None  # its tools are on their way, and this waits for them
    )


@dataclass(frozen=True)
class PromptSection:
    """A part of the system prompt. If it changes in the course of a session, a note gives the new text."""

    topic: str  # as in "This replaces what you were told of TOPIC"
    text: str
    memories: tuple[str, ...] = ()  # that the text holds
    is_frozen: bool = False  # the session keeps the text that it began with


class Feature:
    """A subclass overrides what it needs. One that is not in use must cost nothing, imports included."""

    def __init__(self, seat: FeatureContext) -> None:
        self.seat = seat

    async def load(self) -> Sequence[Path]:
        """Take up the settings and files, quickly. Returns the files and folders that it went by.

        It runs when the session opens, and again once any of those has changed, or the session's settings,
        trust or folder. Slow work belongs in a task.
        """
        return ()

    def toolsets(self) -> Sequence[Toolset]:
        """Asked before each step. A tool that is given as the same object is taken to be unchanged."""
        return ()

    def sections(self) -> Sequence[PromptSection]:
        return ()

    def commands(self) -> Sequence["Command"]:
        return ()

    async def find_command(self, name: str) -> "Command | None":
        """The one that the user has just sent. `name` is in lower case."""
        return next((command for command in self.commands() if command.name.lower() == name), None)

    def for_subagent(self, seat: FeatureContext) -> "Feature":
        return BorrowedFeature(seat, self)

    async def turn_began(self, prompt: Prompt) -> None:
        """Not for a slash command that needs no model, and nor are `turn_ending` and `turn_over`."""

    async def notes_for_model(self) -> Sequence[Note]:
        """For the model, before each of its steps."""
        return ()

    async def notes_after_last_reply(self) -> Sequence[Note]:
        """What the model must hear although it has just finished. The turn then goes on."""
        return ()

    async def after_reply(self, reply: Reply) -> None:
        pass

    async def reason_to_block(self, call: ToolCall, action: Action) -> str:
        """Why the call must not run, if that is so. The gate judges what nothing objects to."""
        return ""

    async def before_call(self, action: Action, context: Context) -> None:
        """It is allowed, and about to run."""

    async def after_call(self, call: ToolCall, action: Action, outcome: Outcome, context: Context) -> Outcome:
        return outcome

    async def turn_ending(self, reason: StopReason) -> None:
        """Unless it was cancelled or failed."""

    def turn_ended(self, reason: StopReason) -> None:
        """However it ended. Nothing more can be recorded."""

    async def close(self) -> None:
        pass


class BorrowedFeature(Feature):
    """A subagent uses its parent's tools, and has what the parent's prompt says of them."""

    def __init__(self, seat: FeatureContext, lender: Feature) -> None:
        super().__init__(seat)
        self.lender = lender

    def toolsets(self) -> Sequence[Toolset]:
        return self.lender.toolsets()

    def sections(self) -> Sequence[PromptSection]:
        return self.lender.sections()

    def for_subagent(self, seat: FeatureContext) -> Feature:
        return self.lender.for_subagent(seat)


def digest_of(section_text: str) -> str:
    """By which a conversation remembers what it was told of a section's topic."""
    return section_text and hashlib.sha256(section_text.encode(errors="replace")).hexdigest()[:16]
