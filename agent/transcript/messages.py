"""The messages of a conversation, and the request that carries them to a model."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from agent.config.model_facts import Facts
from agent.transcript.request_encoding import Encoded
from sessions.ledger.entries import Reply
from sessions.ledger.values import Image, Text, Thinking, ToolSpec
from tools.base.images import Picture

# The key in a reply's `extra` for reasoning that is signed together with all that came before it.
BOUND = "bound"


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


def as_image(picture: Picture) -> Image:
    return Image(mime_type=picture.mime_type, data=base64.b64encode(picture.data).decode())
