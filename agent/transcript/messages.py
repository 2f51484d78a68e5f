"""The messages of a conversation, and the request that carries them to a model."""

import base64
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from agent.config.model_facts import ModelFacts
from agent.transcript.request_encoding import as_json
from sessions.ledger.entries import Reply
from sessions.ledger.values import Image, Text, Thinking, ToolSpec
from tools.base.images import Picture

# The key in a reply's `extra` for reasoning that is signed together with all that came before it.
SIGNED_REASONING_KEY = "bound"


@dataclass(frozen=True)
class UserMessage:
    parts: tuple[Text | Image, ...]


@dataclass(frozen=True)
class ToolMessage:
    call_id: str
    text: str


Message = UserMessage | Reply | ToolMessage


class EncodingCache:
    """Keeps the encoded bytes of a conversation up to its last reply, which every later request repeats."""

    def __init__(self) -> None:
        self._format_key: object = None
        self._messages: list[Message] = []
        self._encoded_messages: list[bytes] = []
        self._start_key: object = None
        self._start = b""

    def encode_start(self, key: object, encode: Callable[[], bytes]) -> bytes:
        """The bytes before the messages. `encode` is called again only if `key` has changed."""
        if key != self._start_key:
            self._start = encode()
            self._start_key = key
        return self._start

    def encode_messages(
        self,
        messages: Sequence[Message],
        format_key: object,
        convert: Callable[[Sequence[Message]], Iterable[object]],
    ) -> list[bytes]:
        """The JSON of `messages` in a wire format. Only those that are not cached are converted.

        `convert` is given runs of messages that begin after a reply. `format_key` stands for everything else
        that its result depends on.
        """
        cached_count = len(self._messages)
        if format_key != self._format_key or list(messages[:cached_count]) != self._messages:
            self._format_key = format_key
            self._messages = []
            self._encoded_messages = []

        new = messages[len(self._messages) :]
        reply_ends = (index + 1 for index, message in enumerate(new) if isinstance(message, Reply))
        final_count = max(reply_ends, default=0)  # What follows the last reply can still change.
        self._encoded_messages += list(map(as_json, convert(new[:final_count])))
        self._messages += new[:final_count]
        return [*self._encoded_messages, *map(as_json, convert(new[final_count:]))]


@dataclass(frozen=True)
class ModelRequest:
    system: str
    tools: Sequence[ToolSpec]
    messages: Sequence[Message]
    thinking: Thinking = "default"
    cache_key: str = ""  # It is the same for requests that share their start.
    replies: int = 0  # How many replies this model has given, including any that were compacted away.
    encoded: EncodingCache = field(default_factory=EncodingCache, compare=False)
    reply_schema: dict[str, Any] | None = None  # A JSON Schema to which the server holds the reply's text.
    facts: ModelFacts | None = None  # It is set if more is known of the model than when it was opened.


def as_image(picture: Picture) -> Image:
    return Image(mime_type=picture.mime_type, data=base64.b64encode(picture.data).decode())
