"""What the user has allowed, asked about and denied: in config, and by answering "always"."""

import hashlib
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict


def parse_rule(text: str) -> tuple[str, ...]:
    """Raises ValueError if there are no words."""
    words = shlex.split(text)
    while words[-1:] in (["*"], ["…"], ["..."]):
        words.pop()
    if not words:
        raise ValueError("a rule is the start of a command, such as 'npm test'")
    return tuple(words)


def _checked(text: str) -> str:
    parse_rule(text)
    return text


RuleText = Annotated[str, AfterValidator(_checked)]


class Permissions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    allow: tuple[RuleText, ...] = ()
    network: tuple[RuleText, ...] = ()
    ask: tuple[RuleText, ...] = ()
    deny: tuple[RuleText, ...] = ()
    secrets: tuple[str, ...] = ()
    allow_tools: tuple[str, ...] = ()
    deny_tools: tuple[str, ...] = ()


@dataclass(frozen=True)
class Grant:
    """Allows the commands that begin with `words`, or else the one that is `exact`."""

    words: tuple[str, ...] = ()
    exact: str = ""
    network_only: bool = False  # in the sandbox, with the network

    @property
    def text(self) -> str:
        return f"{shlex.join(self.words)} …" if self.words else self.exact

    def __str__(self) -> str:
        return f"`{self.text[:200]}`" + " with the network" * self.network_only


def matching_tool_rule(name: str, rules: Sequence[str]) -> str | None:
    """The first of `rules` that covers a `Reach` of this name: all of it, or its tool."""
    names = (name.lower(), name.lower().partition(" ")[0])
    return next((r for r in rules if any(fnmatchcase(n, " ".join(r.lower().split())) for n in names)), None)


def exact_text(command: str, code: str | None) -> str:
    if code is None:
        return command.strip()
    return f"{command} <code {hashlib.sha256(code.encode(errors='replace')).hexdigest()}>"
