"""What the loop needs of a model."""

from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from typing import Protocol

from agent.config.model_facts import Facts
from agent.config.providers import Provider
from agent.transcript.events import Notice
from agent.transcript.messages import ModelRequest
from sessions.ledger.entries import Reply

Notify = Callable[[Notice], None]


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

    async def prepare(self, tell: Notify) -> None:
        """Download, start or sign in to whatever it needs, unless that is done. Raises ModelError."""

    def stream(self, request: ModelRequest) -> AsyncGenerator[Delta | Reply, None]:
        """Deltas as they arrive, and then the whole reply. Raises ModelError."""

    async def fetch_facts(self) -> Facts:
        """What its server says of it."""
