"""What the loop needs of a model."""

from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from agent.config.model_facts import Facts
from agent.config.providers import Provider
from agent.transcript.events import Notice
from agent.transcript.request_encoding import Encoded
from sessions.ledger.entries import Reply
from sessions.ledger.values import Image, Text, Thinking, ToolSpec

# The key in a reply's `extra` for reasoning that is signed together with all that came before it.
BOUND = "bound"

Tell = Callable[[Notice], None]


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
    thinking: Thinking = "default"
    cache_key: str = ""  # the same for requests that share their start
    replies: int = 0  # that this model has given, whether or not `messages` still holds them
    encoded: Encoded = field(default_factory=Encoded, compare=False)  # shared with the requests before
    reply_schema: dict[str, Any] | None = None  # a JSON Schema that the server holds the reply's text to
    facts: Facts | None = None  # of the model, where more is known than when it was opened


@dataclass(slots=True)  # one is made for each chunk, and a frozen one takes several times as long
class Delta:
    """An empty one says that the reply is growing in a way that is not shown, as a call's arguments do."""

    text: str = ""
    thought: str = ""
    is_call: bool = False


class Model(Protocol):
    @property
    def name(self) -> str:
        """As `provider/name`."""

    @property
    def provider(self) -> Provider: ...

    @property
    def facts(self) -> Facts:
        """What is known without asking its server."""

    async def prepare(self, tell: Tell) -> None:
        """Download, start or sign in to whatever it needs, unless that is done. Raises ModelError."""

    def stream(self, request: Request) -> AsyncGenerator[Delta | Reply, None]:
        """Deltas as they arrive, and then the whole reply. Raises ModelError."""

    async def ask_facts(self) -> Facts:
        """What its server says of it."""
