"""The messages of a conversation, and the request that carries them to a model."""

import base64
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from agent.config.model_facts import Facts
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
    """A conversation's messages up to its last reply, as one wire format has them."""

    def __init__(self) -> None:
        self._form: object = None
        self._messages: list[Message] = []
        self._pieces: list[bytes] = []
        self._start: tuple[object, bytes] = (None, b"")

    def encode_start(self, basis: object, make: Callable[[], bytes]) -> bytes:
        """All that comes before the messages, which is made again only if its `basis` has changed."""
        if basis != self._start[0]:
            self._start = basis, make()
        return self._start[1]

    def encode_messages(
        self,
        messages: Sequence[Message],
        form: object,
        convert: Callable[[Sequence[Message]], Iterable[object]],
    ) -> list[bytes]:
        """`form` stands for all that `convert` goes by. It is given runs that begin after a reply."""
        if form != self._form or list(messages[: len(self._messages)]) != self._messages:
            self._form, self._messages, self._pieces = form, [], []
        new = messages[len(self._messages) :]
        settled = max((place + 1 for place, each in enumerate(new) if isinstance(each, Reply)), default=0)
        self._pieces += list(map(as_json, convert(new[:settled])))
        self._messages += new[:settled]
        return [*self._pieces, *map(as_json, convert(new[settled:]))]


@dataclass(frozen=True)
class ModelRequest:
    system: str
    tools: Sequence[ToolSpec]
    messages: Sequence[Message]
    thinking: Thinking = "default"
    cache_key: str = ""  # the same for requests that share their start
    replies: int = 0  # that this model has given, whether or not `messages` still holds them
    encoded: EncodingCache = field(
        default_factory=EncodingCache, compare=False
    )  # shared with the requests before
    reply_schema: dict[str, Any] | None = None  # a JSON Schema that the server holds the reply's text to
    facts: Facts | None = None  # of the model, where more is known than when it was opened


def as_image(picture: Picture) -> Image:
    return Image(mime_type=picture.mime_type, data=base64.b64encode(picture.data).decode())
