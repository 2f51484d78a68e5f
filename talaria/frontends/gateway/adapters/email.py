"""Email, in by IMAP and out by SMTP. A conversation is one sender's part in one thread."""

import asyncio
import re
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from agent.runtime.plugin_interfaces.chat_adapter import (
    Attachment,
    ChatError,
    ChatSetup,
    Incoming,
    Outgoing,
    Receive,
    Span,
)
from talaria.frontends.gateway.adapters.common import attachment, check_size, settings_of
from talaria.frontends.gateway.adapters.email_body import read_body
from talaria.frontends.gateway.adapters.email_headers import (
    ADDRESS,
    Heading,
    Thread,
    compose_reply,
    parse_headers,
)
from talaria.frontends.gateway.adapters.email_quotes import extract_prompt
from talaria.frontends.gateway.adapters.email_servers import (
    Listed,
    Login,
    Mailbox,
    MailServer,
    server_at,
    submit,
)
from talaria.frontends.gateway.adapters.email_trust import authentication_problem, is_automatic
from talaria.frontends.gateway.commands import is_command
from tools.base.limits import MIB

_MOST_MAIL_BYTES = 36 * MIB  # 25 MiB in Base64, and some words
_MOST_CHARS = 100_000
_MOST_THREADS = 200  # whose subject and latest mail are kept
_MOST_PROMPTS, _PROMPTS_WINDOW_S = 20, 600  # from one sender
_SHORT_CHARS = 20  # a person may well write "Go on" many times
_CLOCK_SKEW_S = 300


def _address(given: str) -> str:
    if not re.fullmatch(ADDRESS, address := given.strip().lower()):
        raise ValueError("give a bare address, such as talaria@example.org")
    return address


class EmailSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True, str_min_length=1)

    address: Annotated[str, AfterValidator(_address)]
    imap: Annotated[MailServer, BeforeValidator(lambda url: server_at(url, {"imaps": 993, "imap": 143}))]
    smtp: Annotated[MailServer, BeforeValidator(lambda url: server_at(url, {"smtps": 465, "smtp": 587}))]
    authserv_id: Annotated[str, Field(pattern=r"^[\w.-]+$"), AfterValidator(str.lower)]
    username: str | None = None
    mailbox: str = "INBOX"
    poll_s: Annotated[float, Field(gt=0, le=600)] = 5


class _Place(BaseModel):
    mailbox: str = ""
    began: float = 0  # the first start
    validity: int = 0
    uid: int = 0
    threads: dict[str, Thread] = {}


class Email:
    pause_s = 1.0

    def __init__(self, setup: ChatSetup) -> None:
        self._setup = setup
        self._settings = settings = settings_of(EmailSettings, setup)
        self._imap = Login(settings.imap, settings.username or settings.address, setup.secret)
        self._smtp = Login(settings.smtp, self._imap.username, setup.secret)
        self._prompts: dict[str, deque[tuple[float, int]]] = defaultdict(lambda: deque(maxlen=_MOST_PROMPTS))

    async def listen(self, receive: Receive) -> None:
        async with Mailbox(self._imap, self._settings.mailbox) as mailbox:
            place = await self._place(*await mailbox.open())
            while True:
                for uid in await mailbox.after(place.uid):
                    listed = await mailbox.listed(uid)
                    # Old mail gets a new UID when it is moved here.
                    is_new = listed and listed.arrived > place.began - _CLOCK_SKEW_S
                    if listed and is_new and (incoming := await self._read(mailbox, uid, listed, place)):
                        await receive(incoming)
                    place.uid = uid
                    await self._keep(place)
                await asyncio.sleep(self._settings.poll_s)

    def fits(self, spans: Sequence[Span]) -> bool:
        return sum(len(span.text) for span in spans) <= _MOST_CHARS

    async def send(self, message: Outgoing) -> None:
        if not (match := re.fullmatch(rf"({ADDRESS})/[0-9a-f]{{12}}", message.conversation)):
            raise ChatError("That is no conversation by email. See `talaria gateway conversations`.")
        thread = (await self._kept()).threads.get(message.conversation, Thread())
        address = self._settings.address
        await submit(self._smtp, address, match[1], compose_reply(message, address, thread))

    async def _kept(self) -> _Place:
        with suppress(ValidationError):
            return _Place.model_validate_json(await self._setup.bookmark.read())
        return _Place()

    async def _keep(self, place: _Place) -> None:
        await self._setup.bookmark.write(place.model_dump_json())

    async def _place(self, validity: int, last: int) -> _Place:
        place, name = await self._kept(), f"{self._settings.address} {self._settings.mailbox}"
        if (place.mailbox, place.validity) == (name, validity):
            return place
        if place.mailbox == name:
            self._setup.warn(
                "The server has renumbered the mailbox, so old mail cannot be told from new. None that is in "
                "it now will run. Send again what has had no answer."
            )
        place = _Place(mailbox=name, began=time.time(), validity=validity, uid=last, threads=place.threads)
        await self._keep(place)
        return place

    async def _read(self, mailbox: Mailbox, uid: int, listed: Listed, place: _Place) -> Incoming | None:
        if not (heading := parse_headers(listed.header)) or heading.sender == self._settings.address:
            return None
        standing = await self._setup.standing(heading.sender)
        if doubt := self._doubt_about(heading):
            if standing != "stranger":
                self._setup.warn(f"Ignored a mail that says it is from {heading.sender!a}. {doubt}")
            return None
        incoming = partial(
            Incoming,
            id=heading.id,
            conversation=heading.conversation,
            sender=heading.sender,
            sender_name=heading.name,
        )
        if standing == "stranger":  # whose mail is not even downloaded
            return incoming(text="")
        place.threads.pop(heading.conversation, None)
        place.threads = dict(
            [*place.threads.items(), (heading.conversation, heading.thread)][-_MOST_THREADS:]
        )
        await self._keep(place)  # before there can be an answer
        try:
            check_size(listed.size, _MOST_MAIL_BYTES)
            body, files = await read_body(await mailbox.whole(uid))
        except ChatError as error:  # the sender is told why, as of any attachment that fails
            return incoming(text="", attachments=(_attachment("image/unknown", error),))
        text = await asyncio.to_thread(
            extract_prompt, heading.thread.subject, body, is_reply=heading.is_reply
        )
        if not is_command(text) and self._is_looping(heading.sender, listed.arrived, text):
            return None
        return incoming(text=text, attachments=tuple(_attachment(*file) for file in files))

    def _doubt_about(self, heading: Heading) -> str:
        if is_automatic(heading.message, heading.sender):
            return "It is an automatic one, or from a list."
        if self._settings.address not in heading.to:  # a signed mail to someone else can be sent on by anyone
            return f"Its To header does not name {self._settings.address}."
        return authentication_problem(heading.message, heading.sender, self._settings.authserv_id)

    def _is_looping(self, sender: str, arrived: float, text: str) -> bool:
        """Not every automatic reply is marked as one. Leaving one unanswered ends the exchange."""
        past = self._prompts[sender]
        is_hasty = len(past) == _MOST_PROMPTS and abs(arrived - past[0][0]) < _PROMPTS_WINDOW_S
        is_repeated = len(text) > _SHORT_CHARS and [each for _, each in past][-3:] == [hash(text)] * 3
        if is_hasty or is_repeated:
            why = f"Over {_MOST_PROMPTS} in {_PROMPTS_WINDOW_S // 60} minutes" if is_hasty else "Four alike"
            self._setup.warn(f"Ignored a mail from {sender!a}. {why} look like a loop of automatic replies.")
        else:
            past.append((arrived, hash(text)))
        return is_hasty or is_repeated


def make(setup: ChatSetup) -> Email:
    return Email(setup)


def _attachment(mime_type: str, data: bytes | ChatError) -> Attachment:
    async def fetch(limit: int) -> bytes:
        if isinstance(data, ChatError):
            raise data
        check_size(len(data), limit)
        return data

    return attachment(mime_type, None, fetch)
