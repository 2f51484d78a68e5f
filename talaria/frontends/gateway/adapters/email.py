"""The email adapter, over IMAP and SMTP. A conversation is one sender's part in a thread."""

import asyncio
import re
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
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
from talaria.frontends.gateway.adapters.common.downloads import check_size, make_attachment
from talaria.frontends.gateway.adapters.common.settings import parse_adapter_settings
from talaria.frontends.gateway.adapters.email_body import read_body
from talaria.frontends.gateway.adapters.email_headers import (
    ADDRESS_PATTERN,
    MailHeaders,
    MailThread,
    compose_reply,
    parse_headers,
)
from talaria.frontends.gateway.adapters.email_quotes import extract_prompt
from talaria.frontends.gateway.adapters.email_servers import (
    ImapMailbox,
    MailLogin,
    MailServer,
    MailSummary,
    parse_server_url,
    send_mail,
)
from talaria.frontends.gateway.adapters.email_trust import authentication_problem, is_automatic
from talaria.frontends.gateway.commands import is_command
from tools.base.limits import MIB

_MAX_MAIL_BYTES = 36 * MIB  # This allows for 25 MiB of attachments in Base64, and some text.
_MAX_REPLY_CHARS = 100_000
_MAX_REMEMBERED_THREADS = 200
_CLOCK_SKEW_S = 300

# A sender who passes either of these limits is taken for a loop of automatic replies.
_MAX_PROMPTS_PER_WINDOW = 20
_PROMPT_WINDOW_S = 600
_MAX_IDENTICAL_PROMPTS = 3
_SHORT_PROMPT_CHARS = 20  # Short prompts may repeat, since a person may well write "Go on" many times.


def _validate_address(text: str) -> str:
    address = text.strip().lower()
    if not re.fullmatch(ADDRESS_PATTERN, address):
        raise ValueError("give a bare address, such as talaria@example.org")
    return address


class EmailSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True, str_min_length=1)

    address: Annotated[str, AfterValidator(_validate_address)]
    imap: Annotated[
        MailServer, BeforeValidator(lambda url: parse_server_url(url, {"imaps": 993, "imap": 143}))
    ]
    smtp: Annotated[
        MailServer, BeforeValidator(lambda url: parse_server_url(url, {"smtps": 465, "smtp": 587}))
    ]
    authserv_id: Annotated[str, Field(pattern=r"^[\w.-]+$"), AfterValidator(str.lower)]
    username: str | None = None
    mailbox: str = "INBOX"
    poll_s: Annotated[float, Field(gt=0, le=600)] = 5


class _MailboxState(BaseModel):
    """What is stored in the app's bookmark between runs."""

    mailbox: str = ""
    began: float = 0  # When the gateway first read this mailbox.
    validity: int = 0  # The mailbox's UIDVALIDITY, which changes when the server renumbers its mail.
    uid: int = 0  # The last mail that was handled.
    threads: dict[str, MailThread] = {}  # By conversation, with the latest last.

    def remember_thread(self, conversation: str, thread: MailThread) -> None:
        """Store a thread as the latest, and forget the oldest if there are too many."""
        self.threads.pop(conversation, None)
        self.threads[conversation] = thread
        self.threads = dict(list(self.threads.items())[-_MAX_REMEMBERED_THREADS:])


@dataclass(frozen=True)
class _RecentPrompt:
    arrived: float
    text_hash: int


class EmailAdapter:
    pause_s = 1.0

    def __init__(self, setup: ChatSetup) -> None:
        self._setup = setup
        self._settings = parse_adapter_settings(EmailSettings, setup)
        username = self._settings.username or self._settings.address
        self._imap = MailLogin(self._settings.imap, username, setup.secret)
        self._smtp = MailLogin(self._settings.smtp, username, setup.secret)
        self._recent_prompts: dict[str, deque[_RecentPrompt]] = defaultdict(
            lambda: deque(maxlen=_MAX_PROMPTS_PER_WINDOW)
        )

    async def listen(self, receive: Receive) -> None:
        """Poll the mailbox, and pass each new mail that can be trusted to `receive`."""
        async with ImapMailbox(self._imap, self._settings.mailbox) as mailbox:
            validity, last_uid = await mailbox.open()
            state = await self._load_or_reset_state(validity, last_uid)
            while True:
                for uid in await mailbox.uids_after(state.uid):
                    if incoming := await self._read_mail(mailbox, uid, state):
                        await receive(incoming)
                    state.uid = uid
                    await self._save_state(state)
                await asyncio.sleep(self._settings.poll_s)

    def fits(self, spans: Sequence[Span]) -> bool:
        return sum(len(span.text) for span in spans) <= _MAX_REPLY_CHARS

    async def send(self, message: Outgoing) -> None:
        # A conversation's name is the other person's address, a slash, and the thread's tag.
        match = re.fullmatch(rf"({ADDRESS_PATTERN})/[0-9a-f]{{12}}", message.conversation)
        if not match:
            raise ChatError("That is no conversation by email. See `talaria gateway conversations`.")

        sender = self._settings.address
        recipient = match[1]
        thread = (await self._load_state()).threads.get(message.conversation, MailThread())
        await send_mail(self._smtp, sender, recipient, compose_reply(message, sender, thread))

    async def _load_state(self) -> _MailboxState:
        with suppress(ValidationError):
            return _MailboxState.model_validate_json(await self._setup.bookmark.read())
        return _MailboxState()

    async def _save_state(self, state: _MailboxState) -> None:
        await self._setup.bookmark.write(state.model_dump_json())

    async def _load_or_reset_state(self, validity: int, last_uid: int) -> _MailboxState:
        """Load the stored state. For a new or renumbered mailbox, start after the mail that is in it now."""
        state = await self._load_state()
        name = f"{self._settings.address} {self._settings.mailbox}"
        if state.mailbox == name and state.validity == validity:
            return state

        if state.mailbox == name:
            self._setup.warn(
                "The server has renumbered the mailbox, so old mail cannot be told from new. None that is in "
                "it now will run. Send again what has had no answer."
            )
        state = _MailboxState(
            mailbox=name, began=time.time(), validity=validity, uid=last_uid, threads=state.threads
        )
        await self._save_state(state)
        return state

    async def _read_mail(self, mailbox: ImapMailbox, uid: int, state: _MailboxState) -> Incoming | None:
        """Convert one mail. Return None if it is old, unverified, automatic or part of a loop."""
        summary = await mailbox.fetch_summary(uid)
        # The time is checked too, since old mail gets a new UID when it is moved here.
        if not summary or summary.arrived <= state.began - _CLOCK_SKEW_S:
            return None
        headers = parse_headers(summary.header)
        if not headers or headers.sender == self._settings.address:
            return None

        standing = await self._setup.standing(headers.sender)
        if reason := self._reason_to_ignore(headers):
            if standing != "stranger":
                self._setup.warn(f"Ignored a mail that says it is from {headers.sender!a}. {reason}")
            return None
        if standing == "stranger":  # A stranger's mail is not even downloaded.
            return _to_incoming(headers, "")

        state.remember_thread(headers.conversation, headers.thread)
        await self._save_state(state)  # The thread must be stored before there can be an answer.
        return await self._download_mail(mailbox, uid, summary, headers)

    async def _download_mail(
        self, mailbox: ImapMailbox, uid: int, summary: MailSummary, headers: MailHeaders
    ) -> Incoming | None:
        """Fetch a trusted mail's text and files. Return None if it seems to be part of a loop."""
        try:
            check_size(summary.size, _MAX_MAIL_BYTES)
            body, files = await read_body(await mailbox.fetch_whole(uid))
        except ChatError as error:
            # The error is passed on as an attachment that fails, so that the sender is told why.
            return _to_incoming(headers, "", [_stored_attachment("image/unknown", error)])

        text = await asyncio.to_thread(
            extract_prompt, headers.thread.subject, body, is_reply=headers.is_reply
        )
        if not is_command(text) and self._detect_loop(headers.sender, summary.arrived, text):
            return None
        return _to_incoming(headers, text, [_stored_attachment(mime_type, data) for mime_type, data in files])

    def _reason_to_ignore(self, headers: MailHeaders) -> str:
        """Return why a mail must not be run, or an empty string if it may be."""
        if is_automatic(headers.message, headers.sender):
            return "It is an automatic one, or from a list."
        # Anyone who has a signed mail that was meant for someone else could send it on to Talaria.
        if self._settings.address not in headers.to:
            return f"Its To header does not name {self._settings.address}."
        return authentication_problem(headers.message, headers.sender, self._settings.authserv_id)

    def _detect_loop(self, sender: str, arrived: float, text: str) -> bool:
        """Warn and return True if a mail seems part of a loop of automatic replies, or else record it.

        Not every automatic reply is marked as one. Leaving one unanswered ends the exchange.
        """
        recent = self._recent_prompts[sender]
        latest_hashes = [prompt.text_hash for prompt in recent][-_MAX_IDENTICAL_PROMPTS:]
        if len(recent) == _MAX_PROMPTS_PER_WINDOW and abs(arrived - recent[0].arrived) < _PROMPT_WINDOW_S:
            evidence = f"Over {_MAX_PROMPTS_PER_WINDOW} in {_PROMPT_WINDOW_S // 60} minutes"
        elif len(text) > _SHORT_PROMPT_CHARS and latest_hashes.count(hash(text)) == _MAX_IDENTICAL_PROMPTS:
            evidence = "Four alike"
        else:
            recent.append(_RecentPrompt(arrived, hash(text)))
            return False

        self._setup.warn(f"Ignored a mail from {sender!a}. {evidence} look like a loop of automatic replies.")
        return True


def make(setup: ChatSetup) -> EmailAdapter:
    return EmailAdapter(setup)


def _to_incoming(headers: MailHeaders, text: str, attachments: Sequence[Attachment] = ()) -> Incoming:
    return Incoming(
        id=headers.id,
        conversation=headers.conversation,
        sender=headers.sender,
        sender_name=headers.name,
        text=text,
        attachments=tuple(attachments),
    )


def _stored_attachment(mime_type: str, data: bytes | ChatError) -> Attachment:
    """Wrap bytes that are in memory already as an attachment. If `data` is an error, fetching raises it."""

    async def fetch(limit: int) -> bytes:
        if isinstance(data, ChatError):
            raise data
        check_size(len(data), limit)
        return data

    return make_attachment(mime_type, None, fetch)
