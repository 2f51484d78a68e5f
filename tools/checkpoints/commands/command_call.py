"""What checkpoints need to know of a call that runs a program."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from tools.checkpoints.records.command_record import UnseenAuthor
from tools.workspace.interface import Confinement

# Matches, as a whole word, a program that hands its work to a process that is not the command's.
# The writes of that process are not watched.
_DAEMON_CLIENTS = re.compile(
    r"(?<![\w.-])(?:docker|docker-compose|podman|nerdctl|vagrant|ssh|systemctl|systemd-run|tmux|screen"
    r"|gradlew?|mvnd|sbt|bazel|bazelisk|buck2?|pants|nx|dotnet|emacsclient)(?![\w.-])"
)
_MAX_PATH_CHARS = 1_000


@dataclass(frozen=True)
class CommandCall:
    call_id: str
    line: str = ""  # It is empty for an MCP tool, a plugin or a hook, which need not write through a command.
    confinement: Confinement | None = None
    named: tuple[Path, ...] = ()  # The paths that the call says it will write.
    stop: Callable[[], None] | None = None  # Ends a background command. Any other has None.
    may_wait: bool = False  # Its line runs more than plain file commands, which end at once.

    @property
    def is_background(self) -> bool:
        return self.stop is not None

    @property
    def unseen_author(self) -> UnseenAuthor:
        """Whose a change is, if the command was watched and not seen to make it."""
        if self.confinement is not None and not self.confinement.network:
            return "not_its"  # It cannot reach a daemon.
        if not self.line or _DAEMON_CLIENTS.search(self.line):
            return "unsure"
        return "not_its" if self.confinement else "probably_not_its"


def paths_among(arguments: Iterable[object], cwd: Path) -> tuple[Path, ...]:
    """Return each of a tool's arguments that could be a path, resolved against `cwd`."""
    texts = (argument for argument in arguments if isinstance(argument, str))
    return tuple(cwd / text for text in texts if 0 < len(text) < _MAX_PATH_CHARS)
