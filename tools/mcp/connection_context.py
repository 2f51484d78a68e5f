"""What is needed to connect to an MCP server, besides its settings."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tools.process.supervisor import ProcessSupervisor


@dataclass(frozen=True)
class ConnectionContext:
    processes: ProcessSupervisor
    cwd: Path
    environment: Callable[[], Awaitable[Mapping[str, str]]]  # It gives the variables that commands get.
    token_folder: Path  # OAuth tokens are stored here.
    # For error messages. It hides the server's URL and every value of its env and headers, secret or not.
    mask: Callable[[str], str]
    # For descriptions, prompts and progress. It hides only secrets. The session masks the results of tools.
    mask_secrets: Callable[[str], str]
