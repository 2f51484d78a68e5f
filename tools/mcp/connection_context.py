"""What a connection is made with, and what it shows of itself besides messages."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tools.base.errors import ToolError
from tools.process.supervisor import ProcessSupervisor

if TYPE_CHECKING:
    from mcp.client.oauth import Challenge


@dataclass(frozen=True)
class ConnectionContext:
    processes: ProcessSupervisor
    cwd: Path
    environment: Callable[[], Awaitable[Mapping[str, str]]]  # what commands get
    tokens: Path  # the folder for logins
    mask: Callable[[str], str]  # for what is said of failures
    mask_result: Callable[[str], str]  # for what it says of itself. The session masks its tools' results


@dataclass(frozen=True)
class Launch:
    argv: tuple[str, ...]
    cwd: Path
    env: Mapping[str, str]


@dataclass
class Signs:
    """Of one connection."""

    lost: str = ""  # why
    status: int = 0  # of the latest HTTP response to a message
    is_page: bool = False  # that response is HTML
    stderr: bytes = b""  # its end, with whatever on stdout was no message
    stirred: asyncio.Event = field(default_factory=asyncio.Event)  # it is lost, or its lists have changed
    gone: asyncio.Event = field(default_factory=asyncio.Event)
    listed: asyncio.Event = field(default_factory=asyncio.Event)  # no such change is waiting to be read

    def lose(self, why: str) -> None:
        self.lost = self.lost or why
        for event in (self.gone, self.stirred, self.listed):
            event.set()

    async def overhear(self, data: bytes) -> None:
        self.stderr = (self.stderr + data)[-16_000:]


class LoginNeededError(ToolError):
    def __init__(self, challenge: "Challenge | None") -> None:
        super().__init__("It needs a login.")
        self.challenge = challenge
