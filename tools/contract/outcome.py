"""The result of running a tool's action."""

from dataclasses import dataclass

from tools.base.images import Picture


@dataclass(frozen=True)
class ToolOutcome:
    text: str  # for the model
    display: str | None = None  # for the user; None shows `text`
    ok: bool = True
    exit_code: int | None = None
    ends_turn: bool = False
    pictures: tuple[Picture, ...] = ()
    memories: tuple[str, ...] = ()  # that `text` holds, for the receipt
    skills: tuple[str, ...] = ()
