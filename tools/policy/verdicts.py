"""What the gate can say."""

from dataclasses import dataclass
from typing import Literal

from tools.policy.permissions import Grant
from tools.workspace.interface import Confinement

Mode = Literal["plan", "ask", "auto", "full"]

MODES: dict[Mode, str] = {
    "plan": "Reads only: anything else is refused",
    "ask": "Asks before every change, and every command that is not plainly read-only",
    "auto": "Edits the workspace and runs commands in a sandbox, and asks for the rest",
    "full": "Does everything without asking, short of your deny rules and catastrophes",
}


def strictest(mode: Mode, other: Mode | None) -> Mode:
    return min(mode, other or mode, key=list(MODES).index)


@dataclass(frozen=True)
class Allow:
    by: str
    confinement: Confinement | None = None
    only_reads: bool = False  # a command that is proven to


@dataclass(frozen=True)
class Ask:
    reason: str
    always: str  # what answering "always" allows, in words; empty if there is no such answer
    grants: tuple[str, ...] = ()  # the same as the gate knows it: for the session,
    rules: tuple[Grant, ...] = ()  # and for the project
    confinement: Confinement | None = None  # once it is allowed


@dataclass(frozen=True)
class Refuse:
    reason: str


Verdict = Allow | Ask | Refuse

IN_PLAN_MODE = (
    "Plan mode allows only reading the workspace. To do more, propose it with leave_plan_mode if you have "
    "that, or else in your report."
)
