"""What the transport learns about a connection apart from its messages, such as why it ended."""

import asyncio
from dataclasses import dataclass, field

_STDERR_TAIL_BYTES = 16_000


@dataclass
class ConnectionStatus:
    """The state of one connection. Its transport, its connector and its requests all share it."""

    lost_reason: str = ""  # It is empty while the connection lasts.
    http_status: int = 0  # The status of the latest HTTP response to a message.
    got_web_page: bool = False  # Whether that response was HTML.
    stderr_tail: bytes = b""  # It includes the lines on stdout that were not messages.

    lost: asyncio.Event = field(default_factory=asyncio.Event)
    # The server has said that its tools or prompts have changed.
    lists_changed: asyncio.Event = field(default_factory=asyncio.Event)
    # Every such change has been read.
    lists_current: asyncio.Event = field(default_factory=asyncio.Event)

    def mark_lost(self, reason: str) -> None:
        """Keep the first reason given, and set every event, so that nobody goes on waiting."""
        self.lost_reason = self.lost_reason or reason
        for event in (self.lost, self.lists_changed, self.lists_current):
            event.set()

    async def add_stderr(self, data: bytes) -> None:
        self.stderr_tail = (self.stderr_tail + data)[-_STDERR_TAIL_BYTES:]
