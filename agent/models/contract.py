"""What the loop needs of a model."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import Protocol

from sessions.entries import Image, Reply, Text, ToolSpec


@dataclass(frozen=True)
class UserMessage:
    parts: tuple[Text | Image, ...]


@dataclass(frozen=True)
class ToolMessage:
    call_id: str
    text: str


Message = UserMessage | Reply | ToolMessage


@dataclass(frozen=True)
class Request:
    system: str
    tools: Sequence[ToolSpec]
    messages: Sequence[Message]


@dataclass(frozen=True, slots=True)
class Delta:
    text: str = ""
    thought: str = ""


class Model(Protocol):
    @property
    def name(self) -> str:
        """As `provider/name`."""

    def stream(self, request: Request) -> AsyncGenerator[Delta | Reply, None]:
        """Deltas as they arrive, and then the whole reply. Raises ModelError."""

    async def window(self) -> int | None:
        """How many tokens it takes in, if that can be found out."""
