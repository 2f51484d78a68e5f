"""What the gateway needs of a chat app. An adapter only carries messages: it admits and decides nothing."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol


class ChatError(Exception):
    """Trying again would not help: a token is refused, say, or a conversation is gone."""


class TryLaterError(Exception):
    """The platform is out of reach or limits the rate, and perhaps says for how long."""

    def __init__(self, message: str, after_s: float | None = None) -> None:
        super().__init__(message)
        self.after_s = after_s


@dataclass(frozen=True)
class Attachment:
    """`fetch` refuses more than the bytes it is given.

    It is called only for a sender who is admitted, and maybe after `listen` has ended.
    """

    kind: Literal["image", "audio", "other"]
    mime_type: str
    fetch: Callable[[int], Awaitable[bytes]]


@dataclass(frozen=True, kw_only=True)
class Incoming:
    id: str  # unique in its conversation, and the same if the message is delivered again
    conversation: str  # all that `send` needs to answer it, also after a restart
    sender: str  # as the platform vouches for it, and never a name that its owner can choose
    text: str  # plain, and without the mention of the bot
    sender_name: str = ""
    is_direct: bool = True  # nobody else reads along
    attachments: tuple[Attachment, ...] = ()


@dataclass(frozen=True)
class Span:
    """Literal text. No character of it may act as markup or as a mention."""

    text: str
    style: Literal["plain", "bold", "code", "block"] = "plain"


@dataclass(frozen=True, kw_only=True)
class Outgoing:
    id: str  # the same on every try, for a platform that can drop repeats
    conversation: str
    spans: Sequence[Span] = ()
    speech: bytes | None = None  # Opus in Ogg, in place of spans


Receive = Callable[[Incoming], Awaitable[None]]


class Adapter(Protocol):
    """Both coroutines raise ChatError or TryLaterError. After the latter they are called again."""

    pause_s: float  # between two messages to one conversation

    async def listen(self, receive: Receive) -> None:
        """Until it is cancelled. A message is stored once `receive` returns: acknowledge it only then."""

    def fits(self, spans: Sequence[Span]) -> bool:
        """Whether they can be one message."""

    async def send(self, message: Outgoing) -> None:
        """May be called before `listen` has connected."""


class Bookmark(Protocol):
    """An adapter's place in the platform's stream, kept in the ledger."""

    async def read(self) -> str: ...

    async def write(self, place: str) -> None: ...


Standing = Literal["admitted", "may pair", "stranger"]  # anyone may pair while a code is good


async def _stranger(sender: str) -> Standing:
    return "stranger"


@dataclass(frozen=True)
class ChatSetup:
    settings: Mapping[str, Any]  # the keys of its table that are not the gateway's own
    secret: str  # its token or password
    bookmark: Bookmark
    warn: Callable[[str], None]  # tells whoever runs the gateway
    # For what must be done before there is a message, such as joining a room. It admits nobody.
    standing: Callable[[str], Awaitable[Standing]] = _stranger


MakeAdapter = Callable[[ChatSetup], Adapter]
