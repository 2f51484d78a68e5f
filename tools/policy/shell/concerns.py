"""What stands between a command and running unasked."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tools.policy.shell.words import Word
from tools.workspace.file_view import FileView
from tools.workspace.path_kinds import PathClassifier

Kind = Literal[
    "exposes",  # it only reads, but may come upon secrets: a sandbox that hides them is enough
    "changes",  # it may change things: a sandbox is enough
    "network",
    "escapes",  # it cannot work in a sandbox
    "discards",
    "cautioned",  # the user has a rule that asks
    "unclear",
    "forbidden",
]
Rule = tuple[str, ...]
GitForecast = Callable[[Sequence[str], Path], set[Path]]  # the files that git would replace, by its arguments


@dataclass(frozen=True)
class Concern:
    kind: Kind
    reason: str
    part: tuple[Word, ...] = ()  # the program and its arguments, if a rule for them can settle this
    rule: Rule = ()  # the narrow rule to offer


@dataclass(frozen=True)
class Surroundings:
    """All that a command is judged against."""

    places: PathClassifier
    view: FileView
    environment: Mapping[str, str]
    ask: tuple[Rule, ...] = ()
    deny: tuple[Rule, ...] = ()
    has_own_tmp: bool = False  # /tmp in the sandbox is not the host's
    git_forecast: GitForecast | None = None  # set if the command would run where some files are protected


@dataclass
class Assessment:
    concerns: list[Concern] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)  # each program found, with its arguments
    written: list[Path] = field(default_factory=list)
    uses_git: bool = False  # which may refresh its index, and obeys whatever repository it finds

    def add(self, kind: Kind, reason: str, part: tuple[Word, ...] = (), rule: Rule = ()) -> None:
        if (concern := Concern(kind, reason, part, rule)) not in self.concerns[-20:]:
            self.concerns.append(concern)


def quote(text: str) -> str:
    return f"`{text[:80]}{'…' * (len(text) > 80)}`"
