"""Remembers how far each conversation was read, for platforms that keep no queue for an offline bot."""

import json
from collections import Counter
from collections.abc import Awaitable, Callable
from decimal import Decimal

from agent.runtime.plugin_interfaces.chat_adapter import (
    ChatError,
    ChatSetup,
    Incoming,
    TryLaterError,
)

MAX_MISSED_MESSAGES = 300  # No more than this many are read back in one conversation.

_MAX_FOLLOWED_CONVERSATIONS = 20  # Each one costs a request at every connection.
_MAX_CATCH_UP_TRIES = 3  # No new message is received until catching up has ended.


class ReadPositions:
    """The id of the last message that was read in each conversation, stored in the app's bookmark.

    Only the latest conversations are followed, and only once an admitted user has written in them.
    """

    def __init__(self, setup: ChatSetup) -> None:
        self._setup = setup
        self._failures = Counter[str]()

    async def advance(self, incoming: Incoming) -> None:
        """Move a conversation's position past a message that has been stored."""
        is_admitted = await self._setup.standing(incoming.sender) == "admitted"
        positions = await self._load()
        if not is_admitted and incoming.conversation not in positions:
            return

        # The conversation is removed and added again, so that it becomes the latest.
        previous_id = positions.pop(incoming.conversation, incoming.id)
        positions[incoming.conversation] = max(previous_id, incoming.id, key=Decimal)  # Ids grow with time.
        await self._save(positions)

    async def catch_up(self, read_after: Callable[[str, str], Awaitable[None]]) -> None:
        """Call `read_after` with each conversation and its position, and forget those that cannot be read."""
        for conversation, position in (await self._load()).items():
            try:
                await read_after(conversation, position)
            except (ChatError, TryLaterError) as error:
                self._failures[conversation] += 1
                if isinstance(error, TryLaterError) and self._failures[conversation] < _MAX_CATCH_UP_TRIES:
                    raise
                self._setup.warn(f"What was written in {conversation} meanwhile cannot be read. {error}")
                await self._forget(conversation)
        self._failures.clear()

    async def _forget(self, conversation: str) -> None:
        positions = await self._load()
        positions.pop(conversation, None)
        await self._save(positions)

    async def _load(self) -> dict[str, str]:
        return dict(json.loads(await self._setup.bookmark.read() or "{}"))

    async def _save(self, positions: dict[str, str]) -> None:
        latest = list(positions.items())[-_MAX_FOLLOWED_CONVERSATIONS:]
        await self._setup.bookmark.write(json.dumps(dict(latest)))
