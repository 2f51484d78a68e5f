"""The interface that every model has, and the pieces in which its reply streams."""

from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from typing import Protocol

from agent.config.model_facts import ModelFacts
from agent.config.providers import Provider
from agent.transcript.events import Notice
from agent.transcript.messages import ModelRequest
from sessions.ledger.entries import Reply

# Shows a notice to the user.
Notify = Callable[[Notice], None]


# This is not frozen, because one is made for each chunk and a frozen one takes several times as long.
@dataclass(slots=True)
class Delta:
    """A piece of a reply. An empty one means that the reply is growing unseen, as a call's arguments do."""

    text: str = ""
    thought: str = ""
    is_call: bool = False  # True if the model is writing a tool call.


class Model(Protocol):
    @property
    def name(self) -> str:
        """The model's full name, in the form `provider/model`."""

    @property
    def provider(self) -> Provider: ...

    @property
    def facts(self) -> ModelFacts:
        """What is known of the model without asking its server."""

    async def prepare(self, notify: Notify) -> None:
        """Download, start or sign in to whatever the model needs, if not yet done. Raises ModelError."""

    def stream(self, request: ModelRequest) -> AsyncGenerator[Delta | Reply, None]:
        """Yield deltas as they arrive, and then the whole reply. Raises ModelError."""

    async def fetch_facts(self) -> ModelFacts:
        """Ask the server about the model. The facts are empty if it does not answer."""
