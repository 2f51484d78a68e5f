"""What the gateway needs of a chat app. An adapter only carries messages: it admits and decides nothing."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol


class ChatError(Exception):
    """A failure that trying again would not cure, such as a refused token or a deleted conversation."""


class TryLaterError(Exception):
    """The platform is out of reach or limits the rate. `after_s` is the wait that it asks for, if any."""

    def __init__(self, message: str, after_s: float | None = None) -> None:
        super().__init__(message)
        self.after_s = after_s


@dataclass(frozen=True)
class Attachment:
    """A file that came with a message. `fetch(max_bytes)` downloads it, and refuses one that is larger.

    `fetch` is called only for a sender who is admitted, and maybe after `listen` has ended.
    """

    kind: Literal["image", "audio", "other"]
    mime_type: str
    fetch: Callable[[int], Awaitable[bytes]]


@dataclass(frozen=True, kw_only=True)
class Incoming:
    """A message that someone has sent to the bot."""

    id: str  # It is unique in its conversation, and the same if the message is delivered again.
    conversation: str  # This is all that `send` needs to answer the message, also after a restart.
    sender: str  # An id that the platform vouches for. It is never a name that its owner can choose.
    text: str  # It has no markup, and no mention of the bot.
    sender_name: str = ""
    is_direct: bool = True  # Whether nobody else can read the conversation.
    attachments: tuple[Attachment, ...] = ()


@dataclass(frozen=True)
class Span:
    """Literal text. No character of it may act as markup or as a mention."""

    text: str
    style: Literal["plain", "bold", "code", "block"] = "plain"


@dataclass(frozen=True, kw_only=True)
class Outgoing:
    """A message for the bot to send."""

    id: str  # It is the same on every try, so that a platform can drop repeats.
    conversation: str
    spans: Sequence[Span] = ()
    speech: bytes | None = None  # A voice message, as Opus in Ogg, which is sent in place of `spans`.


Receive = Callable[[Incoming], Awaitable[None]]


class Adapter(Protocol):
    """Connects the gateway to one chat app.

    `listen` and `send` raise ChatError or TryLaterError. After the latter they are called again.
    """

    pause_s: float  # The least time between two messages to one conversation.

    async def listen(self, receive: Receive) -> None:
        """Pass each incoming message to `receive`, until cancelled.

        A message is stored once `receive` returns, so acknowledge it to the platform only then.
        """

    def fits(self, spans: Sequence[Span]) -> bool:
        """Whether `spans` are short enough to be sent as one message."""

    async def send(self, message: Outgoing) -> None:
        """Send one message. This may be called before `listen` has connected."""


class Bookmark(Protocol):
    """An adapter's place in the platform's stream, kept in the ledger."""

    async def read(self) -> str: ...

    async def write(self, place: str) -> None: ...


# Whether a sender may use the bot. While a pairing code is valid, anyone who is not admitted "may pair".
Standing = Literal["admitted", "may pair", "stranger"]


async def _treat_as_stranger(sender: str) -> Standing:
    return "stranger"


@dataclass(frozen=True)
class ChatSetup:
    """What an adapter is made from."""

    settings: Mapping[str, Any]  # The keys of its table in the settings, apart from the gateway's own.
    secret: str  # Its token or password.
    bookmark: Bookmark
    warn: Callable[[str], None]  # It shows a warning to whoever runs the gateway.
    # It looks a sender up before there is a message, as for an invitation to a room. It admits nobody.
    standing: Callable[[str], Awaitable[Standing]] = _treat_as_stranger


MakeAdapter = Callable[[ChatSetup], Adapter]
