"""What checkpoints need to know of a call that runs a program."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from tools.checkpoints.records.command_record import UnseenAuthor
from tools.workspace.interface import Confinement

# These hand their work to a process that is not the command's, and whose writes are therefore not watched.
_DAEMON_CLIENTS = re.compile(
    r"(?<![\w.-])(?:docker|docker-compose|podman|nerdctl|vagrant|ssh|systemctl|systemd-run|tmux|screen"
    r"|gradlew?|mvnd|sbt|bazel|bazelisk|buck2?|pants|nx|dotnet|emacsclient)(?![\w.-])"
)
_LONGEST_PATH = 1_000


@dataclass(frozen=True)
class CommandCall:
    call_id: str
    line: str = ""  # empty for an MCP tool, a plugin or a hook, which need not write through a command
    confinement: Confinement | None = None
    named: tuple[Path, ...] = ()  # the paths that it says it will write
    stop: Callable[[], None] | None = None  # ends a background command; None for any other
    may_wait: bool = False  # Its line runs more than plain file commands, which end at once.

    @property
    def unseen_author(self) -> UnseenAuthor:
        """Whose a change is, if the command was watched and not seen to make it."""
        if self.confinement is not None and not self.confinement.network:
            return "not_its"
        if not self.line or _DAEMON_CLIENTS.search(self.line):
            return "unsure"
        return "not_its" if self.confinement else "probably_not_its"


def paths_among(arguments: Iterable[object], cwd: Path) -> tuple[Path, ...]:
    """A tool's arguments, each taken for a path."""
    texts = (argument for argument in arguments if isinstance(argument, str))
    return tuple(cwd / text for text in texts if 0 < len(text) < _LONGEST_PATH)
