"""Masks the secrets in each request as it leaves.

Entries are masked when they are stored, but this also covers side work, and sessions from before masking.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace

from agent.models.interface import Delta
from agent.models.wrapper import ModelWrapper
from agent.transcript.call_arguments import map_arguments
from agent.transcript.compacted_messages import without_reasoning
from agent.transcript.messages import Message, ModelRequest, ToolMessage, UserMessage
from sessions.ledger.entries import Reply
from sessions.ledger.values import Text
from tools.secrets.masks import Masker

MaskRequest = Callable[[ModelRequest], Awaitable[ModelRequest]]


class RequestMasker:
    """A text is masked once, and then stays as it was sent, so that a provider's prompt cache holds."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._masked_by_text: dict[str, str] = {}
        self._previous_messages: list[Message] = []
        self._previous_masked: list[Message] = []

    def note_masked(self, text: str) -> None:
        """Remember that `text` has no secrets left, so that it is not searched again."""
        self._masked_by_text.setdefault(text, text)

    async def mask(self, request: ModelRequest) -> ModelRequest:
        """Return `request` with its secrets masked. Only messages that the last one lacked are searched."""
        messages = list(request.messages)
        extends_previous = messages[: len(self._previous_messages)] == self._previous_messages
        already_masked = self._previous_masked if extends_previous else []

        new_messages = messages[len(already_masked) :]
        system, newly_masked = await asyncio.to_thread(self._mask_all, request.system, new_messages)
        masked = [*already_masked, *newly_masked]

        self._previous_messages = messages
        self._previous_masked = masked
        return replace(request, system=system, messages=masked)

    def _mask_all(self, system: str, messages: Sequence[Message]) -> tuple[str, list[Message]]:
        return self._mask_text(system), [self._mask_message(message) for message in messages]

    def _mask_message(self, message: Message) -> Message:
        """Mask the text in `message`. One that has no secrets is returned as the same object."""
        masked: Message
        match message:
            case ToolMessage():
                masked = replace(message, text=self._mask_text(message.text))
            case UserMessage():
                parts = (
                    Text(text=self._mask_text(part.text)) if isinstance(part, Text) else part
                    for part in message.parts
                )
                masked = UserMessage(tuple(parts))
            case Reply():
                return self._mask_reply(message)
        return message if masked == message else masked

    def _mask_reply(self, reply: Reply) -> Message:
        """Mask a reply's text, thinking and calls. If that changes it, its signed reasoning is dropped."""
        calls = tuple(
            call.model_copy(update={"arguments": map_arguments(call.arguments, self._mask_text)})
            for call in reply.calls
        )
        changes = {
            "text": self._mask_text(reply.text),
            "thought": self._mask_text(reply.thought),
            "calls": calls,
        }
        masked = reply.model_copy(update=changes)
        # The provider's own fields repeat the reply, and are signed, so they cannot be masked.
        return reply if masked == reply else without_reasoning(masked)

    def _mask_text(self, text: str) -> str:
        if text not in self._masked_by_text:
            self._masked_by_text[text] = self._masker.mask(text)
        return self._masked_by_text[text]


@dataclass(frozen=True)
class MaskedModel(ModelWrapper):
    """A model that is sent no secret. Every model that a session uses is one."""

    mask: MaskRequest

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Delta | Reply, None]:
        async with aclosing(self.model.stream(await self.mask(request))) as items:
            async for item in items:
                yield item
