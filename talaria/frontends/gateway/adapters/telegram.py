"""The Telegram adapter, which uses long polling. Telegram keeps an update until a later poll confirms it."""

import re
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import partial
from itertools import groupby
from typing import Any

from telegram import Bot, LinkPreviewOptions, Message, MessageEntity, User
from telegram.error import (
    BadRequest,
    ChatMigrated,
    Conflict,
    Forbidden,
    InvalidToken,
    RetryAfter,
    TelegramError,
)

from agent.runtime.plugin_interfaces.chat_adapter import (
    Attachment,
    ChatError,
    ChatSetup,
    Incoming,
    Outgoing,
    Receive,
    Span,
    TryLaterError,
)
from talaria.frontends.gateway.adapters.common.downloads import download, make_attachment
from talaria.frontends.gateway.adapters.common.settings import configured_server
from talaria.frontends.gateway.adapters.common.text import replace_surrogates, utf16_length
from talaria.frontends.gateway.adapters.telegram_request import TelegramRequest

_MAX_MESSAGE_LENGTH = 4096
_MAX_ENTITIES = 100  # Telegram drops the rest, and would then link the text that they were to keep literal.
_MAX_GROUP_MESSAGES = 20  # The limit applies within each window.
_GROUP_WINDOW_S = 60
_POLL_S = 30
_TIMEOUT_S = 30
_UTF16 = "utf-16-le"
_BYTES_PER_UNIT = 2
_ENTITY_FOR_STYLE = {"bold": MessageEntity.BOLD, "code": MessageEntity.CODE, "block": MessageEntity.PRE}
_QUOTE_ENTITIES = (MessageEntity.BLOCKQUOTE, MessageEntity.EXPANDABLE_BLOCKQUOTE)
# An @name or a /command. Outside code, Telegram makes these a mention, or a command that one tap sends.
_MENTION_OR_COMMAND = re.compile(r"(?<!\w)@(?![ \n])\w*|(?<![\w/<>])/(?![ \n])\w*+(?!/)", re.ASCII)


class TelegramAdapter:
    pause_s = 1.0

    def __init__(self, setup: ChatSetup) -> None:
        self._server = configured_server(setup, "https://api.telegram.org")
        self._token = setup.secret
        self._warn = setup.warn
        self._group_send_times: dict[str, deque[float]] = defaultdict(
            lambda: deque(maxlen=_MAX_GROUP_MESSAGES)
        )
        if not re.fullmatch(r"\d+:[\w-]+", self._token, re.ASCII):
            raise ChatError("Its secret is not a bot token, such as 123456:ABC-DEF. Get one from @BotFather.")

    async def listen(self, receive: Receive) -> None:
        """Poll for updates, and pass each message for the bot to `receive`."""
        async with self._open_bot() as bot:
            bot_user = await bot.get_me()
            offset = None
            while True:
                # With `get_updates`, one message that the library cannot read would hold up all the others.
                query = {"offset": offset, "timeout": _POLL_S, "allowed_updates": ["message"]}
                updates = await bot.do_api_request("getupdates", query, read_timeout=_POLL_S + _TIMEOUT_S)
                for update in updates:
                    message = self._parse_message(update)
                    incoming = self._to_incoming(message, bot_user) if message else None
                    if incoming:
                        await receive(incoming)
                # No old offset is kept, since after a quiet week the numbers start anywhere.
                offset = updates[-1]["update_id"] + 1 if updates else None

    def fits(self, spans: Sequence[Span]) -> bool:
        if sum(utf16_length(span.text) for span in spans) > _MAX_MESSAGE_LENGTH:
            return False
        _, entities = _to_text_and_entities(spans)
        return len(entities) <= _MAX_ENTITIES

    async def send(self, message: Outgoing) -> None:
        chat, _, topic = message.conversation.partition("/")
        thread = int(topic) if topic else None
        if chat.startswith("-"):  # A group's id is negative.
            self._count_against_group_limit(chat)

        async with self._open_bot() as bot:
            if message.speech is not None:
                await bot.send_voice(chat, message.speech, filename="reply.ogg", message_thread_id=thread)
                return
            text, entities = _to_text_and_entities(message.spans)
            await bot.send_message(
                chat,
                text,
                entities=entities,
                message_thread_id=thread,
                link_preview_options=LinkPreviewOptions(is_disabled=True),
            )

    def _count_against_group_limit(self, chat: str) -> None:
        """Record a message to a group, or raise TryLaterError if the group's rate limit is used up."""
        send_times = self._group_send_times[chat]
        now = time.monotonic()
        if len(send_times) == _MAX_GROUP_MESSAGES:
            wait_s = send_times[0] + _GROUP_WINDOW_S - now
            if wait_s > 0:
                raise TryLaterError(
                    f"Telegram allows a group {_MAX_GROUP_MESSAGES} messages a minute.", wait_s
                )
        send_times.append(now)

    @asynccontextmanager
    async def _open_bot(self) -> AsyncIterator[Bot]:
        """Yield a client for the Bot API. Its errors are raised as ChatError or TryLaterError."""
        try:
            async with TelegramRequest(_TIMEOUT_S) as request:
                yield Bot(
                    self._token,
                    base_url=f"{self._server}/bot",
                    base_file_url=f"{self._server}/file/bot",
                    request=request,
                    get_updates_request=request,
                )
        except TelegramError as error:
            raise _translate_error(error, error.message.replace(self._token, "[masked]")) from None

    def _parse_message(self, update: dict[str, Any]) -> Message | None:
        try:
            return Message.de_json(update["message"]) if "message" in update else None
        except (TypeError, ValueError, KeyError, AttributeError):
            self._warn("Ignored a message of a kind that python-telegram-bot cannot read.")
            return None

    def _to_incoming(self, message: Message, bot_user: User) -> Incoming | None:
        """Convert a message. Return None unless a person sent it to the bot, named it or replied to it."""
        sender = message.from_user
        # With `sender_chat`, the message was sent in the name of a chat, whose id many people share.
        if not sender or sender.is_bot or message.sender_chat:
            return None

        text, is_mentioned = _extract_text(message, bot_user)
        is_direct = message.chat.type == "private"
        if not (is_direct or is_mentioned or _is_reply_to(message, bot_user)):
            return None
        attachments = self._attachments_of(message)
        if not text and not attachments:
            return None

        if message.forward_origin:  # The prefix keeps forwarded text from being taken for a command.
            text = f"Forwarded:\n{text}".strip()
        topic = f"/{message.message_thread_id}" if message.is_topic_message else ""
        return Incoming(
            # Another bot's chat with this user has the same id, and numbers its messages anew.
            id=f"{bot_user.id}-{message.id}",
            conversation=f"{message.chat.id}{topic}",
            sender=str(sender.id),
            sender_name=sender.full_name,
            text=text,
            is_direct=is_direct,
            attachments=attachments,
        )

    def _attachments_of(self, message: Message) -> tuple[Attachment, ...]:
        """Return the message's file, or the largest size of its photo. A message has at most one."""
        if message.photo:
            photo = max(message.photo, key=lambda size: size.width * size.height)
            return (make_attachment("image/jpeg", photo.file_size, partial(self._download, photo.file_id)),)

        file = message.voice or message.audio or message.document or message.video or message.video_note
        if not file:
            return ()
        mime_type = getattr(file, "mime_type", None)  # A video note has no such attribute.
        if not mime_type and message.voice:
            mime_type = "audio/ogg"
        return (make_attachment(mime_type, file.file_size, partial(self._download, file.file_id)),)

    async def _download(self, file_id: str, limit: int) -> bytes:
        async with self._open_bot() as bot:
            url = (await bot.get_file(file_id)).file_path or ""
        if not url.startswith(f"{self._server}/file/"):
            raise ChatError("Telegram offers no download of it.")
        return await download(url, limit)


def make(setup: ChatSetup) -> TelegramAdapter:
    return TelegramAdapter(setup)


def _translate_error(error: TelegramError, masked_message: str) -> ChatError | TryLaterError:
    """Return a TryLaterError for a failure that may pass, and a ChatError for a permanent one."""
    if isinstance(error, RetryAfter):
        wait: float | timedelta = error.retry_after  # The library is changing from seconds to a timedelta.
        wait_s = wait.total_seconds() if isinstance(wait, timedelta) else wait
        return TryLaterError("Telegram limits the rate.", wait_s)
    if isinstance(error, InvalidToken):
        return ChatError(
            "Telegram refuses the token. Get it from @BotFather, for `talaria gateway secret telegram`."
        )
    if isinstance(error, Conflict):
        if "webhook" in masked_message:
            return ChatError(
                "This bot has a webhook, so it cannot be polled. Delete that, or make another bot."
            )
        return TryLaterError("Another program is polling Telegram with this token.")
    if isinstance(error, BadRequest | Forbidden | ChatMigrated):
        return ChatError(f"Telegram refuses: {masked_message}.")
    return TryLaterError(f"Telegram is out of reach ({masked_message.rstrip('.')}).")


def _is_reply_to(message: Message, user: User) -> bool:
    earlier = message.reply_to_message
    # Telegram counts every message in a topic as a reply to the topic's start.
    if not earlier or earlier.forum_topic_created:
        return False
    return bool(earlier.from_user and earlier.from_user.id == user.id)


def _extract_text(message: Message, bot_user: User) -> tuple[str, bool]:
    """Return a message's text, and whether it named the bot.

    The bot's name is removed, each link gets its address, and a quotation is marked so that it is no command.
    """
    # Entities count in UTF-16 units. They are applied from the end, so that earlier offsets stay valid.
    encoded = (message.text or message.caption or "").encode(_UTF16)
    entities = message.entities or message.caption_entities
    bot_name = f"@{bot_user.username}".lower()
    is_mentioned = False
    for entity in sorted(entities, key=lambda entity: (-entity.offset, entity.type in _QUOTE_ENTITIES)):
        start = _BYTES_PER_UNIT * entity.offset
        end = start + _BYTES_PER_UNIT * entity.length
        if entity.type in (MessageEntity.MENTION, MessageEntity.BOT_COMMAND):
            if encoded[start:end].decode(_UTF16, "replace").lower().endswith(bot_name):
                encoded = encoded[: end - _BYTES_PER_UNIT * len(bot_name)] + encoded[end:]
                is_mentioned = True
        elif entity.type in _QUOTE_ENTITIES:
            encoded = encoded[:start] + "> ".encode(_UTF16) + encoded[start:]
        elif entity.url:
            encoded = encoded[:end] + f" ({entity.url})".encode(_UTF16) + encoded[end:]
    return encoded.decode(_UTF16, "replace").strip(), is_mentioned


def _to_text_and_entities(spans: Sequence[Span]) -> tuple[str, list[MessageEntity]]:
    """Render spans as plain text and entities that style it, so that nothing is parsed or needs an escape."""
    text = replace_surrogates("".join(span.text for span in spans))
    style_of_char = [span.style for span in spans for _ in span.text]
    for match in _MENTION_OR_COMMAND.finditer(text):
        for index in range(match.start(), match.end()):
            if style_of_char[index] != "block":
                style_of_char[index] = "code"

    entities = []
    offset = 0
    for style, run in groupby(zip(style_of_char, text, strict=True), lambda pair: pair[0]):
        length = utf16_length("".join(character for _, character in run))
        if style != "plain":
            entities.append(MessageEntity(_ENTITY_FOR_STYLE[style], offset, length))
        offset += length
    return text, entities
