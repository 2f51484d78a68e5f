"""What a memory provider is: a service that holds copies of approved memories, and may know more."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True)
class Recalled:
    """A memory that a provider has found."""

    key: str  # The provider's own id for it: up to 100 letters, digits, dots, dashes and underscores.
    text: str


class MemoryProvider(Protocol):
    """A client of a memory service.

    A provider is made for each piece of work, and then closed. Any method may raise, and none may block.

    A `scope` is an opaque name of letters, digits and dashes, for the user, one project or one crew in one
    profile. What is kept under one must never be recalled under another.
    """

    async def keep(self, scope: str, text: str) -> str:
        """Store a memory that the user has approved. Returns its key."""

    async def drop(self, scope: str, key: str) -> None:
        """Delete a memory. It is not an error if the memory is gone already."""

    async def recall(self, scope: str, query: str, limit: int) -> Sequence[Recalled]:
        """Return the best matches first. An empty `query` asks what a new session should begin with."""

    async def close(self) -> None: ...


# This is called in a thread, with the table `memory.providers.NAME` of the settings.
MakeProvider = Callable[[Mapping[str, Any]], MemoryProvider]
