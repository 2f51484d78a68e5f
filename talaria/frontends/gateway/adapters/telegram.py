"""Telegram, by long polling. Telegram itself keeps an update until a later poll confirms it."""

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
from talaria.frontends.gateway.adapters.common import (
    attachment,
    download,
    server_of,
    utf16_length,
    well_formed,
)
from talaria.frontends.gateway.adapters.telegram_request import TelegramRequest

_LONGEST = 4096
_MOST_ENTITIES = 100  # Telegram drops the rest, and would then link what they were to keep literal
_MOST_IN_GROUP, _GROUP_WINDOW_S = 20, 60
_POLL_S = 30
_PATIENCE_S = 30
_ENTITIES = {"bold": MessageEntity.BOLD, "code": MessageEntity.CODE, "block": MessageEntity.PRE}
_QUOTES = (MessageEntity.BLOCKQUOTE, MessageEntity.EXPANDABLE_BLOCKQUOTE)
# What Telegram turns into a mention, or a command that one tap sends, anywhere but in code.
_LIVE = re.compile(r"(?<!\w)@(?![ \n])\w*|(?<![\w/<>])/(?![ \n])\w*+(?!/)", re.ASCII)


class Telegram:
    pause_s = 1.0

    def __init__(self, setup: ChatSetup) -> None:
        self._server = server_of(setup, "https://api.telegram.org")
        self._token = setup.secret
        self._warn = setup.warn
        self._sent: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_MOST_IN_GROUP))  # and when
        if not re.fullmatch(r"\d+:[\w-]+", self._token, re.ASCII):
            raise ChatError("Its secret is not a bot token, such as 123456:ABC-DEF. Get one from @BotFather.")

    async def listen(self, receive: Receive) -> None:
        async with self._bot() as bot:
            me, offset = await bot.get_me(), None
            while True:
                # With `get_updates`, one message that the library cannot read would hold up all the others.
                asked = {"offset": offset, "timeout": _POLL_S, "allowed_updates": ["message"]}
                updates = await bot.do_api_request("getupdates", asked, read_timeout=_POLL_S + _PATIENCE_S)
                for update in updates:
                    if (message := self._message_in(update)) and (incoming := self._incoming(message, me)):
                        await receive(incoming)
                # No old offset is kept, since after a quiet week the numbers start anywhere.
                offset = updates[-1]["update_id"] + 1 if updates else None

    def fits(self, spans: Sequence[Span]) -> bool:
        length = sum(utf16_length(span.text) for span in spans)
        return length <= _LONGEST and len(_formatted(spans)[1]) <= _MOST_ENTITIES

    async def send(self, message: Outgoing) -> None:
        chat, _, topic = message.conversation.partition("/")
        thread = int(topic) if topic else None
        if chat.startswith("-"):
            self._keep_pace_of_group(chat)
        async with self._bot() as bot:
            if message.speech is not None:
                await bot.send_voice(chat, message.speech, filename="reply.ogg", message_thread_id=thread)
                return
            text, entities = _formatted(message.spans)
            await bot.send_message(
                chat,
                text,
                entities=entities,
                message_thread_id=thread,
                link_preview_options=LinkPreviewOptions(is_disabled=True),
            )

    def _keep_pace_of_group(self, chat: str) -> None:
        sent, now = self._sent[chat], time.monotonic()
        if len(sent) == _MOST_IN_GROUP and (wait_s := sent[0] + _GROUP_WINDOW_S - now) > 0:
            raise TryLaterError(f"Telegram allows a group {_MOST_IN_GROUP} messages a minute.", wait_s)
        sent.append(now)

    @asynccontextmanager
    async def _bot(self) -> AsyncIterator[Bot]:
        try:
            async with TelegramRequest(_PATIENCE_S) as request:
                addresses = f"{self._server}/bot", f"{self._server}/file/bot"
                yield Bot(self._token, *addresses, request=request, get_updates_request=request)
        except TelegramError as error:
            raise _translated(error, error.message.replace(self._token, "[masked]")) from None

    def _message_in(self, update: dict[str, Any]) -> Message | None:
        try:
            return Message.de_json(update["message"]) if "message" in update else None
        except (TypeError, ValueError, KeyError, AttributeError):
            self._warn("Ignored a message of a kind that python-telegram-bot cannot read.")
            return None

    def _incoming(self, message: Message, me: User) -> Incoming | None:
        sender = message.from_user
        if not sender or sender.is_bot or message.sender_chat:  # as a chat, many people share one id
            return None
        text, is_named = _text_of(message, me)
        is_direct = message.chat.type == "private"
        attachments = self._attachments(message)
        if not (is_direct or is_named or _replies_to(message, me)) or not (text or attachments):
            return None
        topic = f"/{message.message_thread_id}" if message.is_topic_message else ""
        return Incoming(
            id=f"{me.id}-{message.id}",  # another bot's chat with this user has the same id, and counts anew
            conversation=f"{message.chat.id}{topic}",
            sender=str(sender.id),
            sender_name=sender.full_name,
            text=f"Forwarded:\n{text}".strip() if message.forward_origin else text,  # so no command
            is_direct=is_direct,
            attachments=attachments,
        )

    def _attachments(self, message: Message) -> tuple[Attachment, ...]:
        if message.photo:
            photo = max(message.photo, key=lambda size: size.width * size.height)
            return (attachment("image/jpeg", photo.file_size, partial(self._fetch, photo.file_id)),)
        if file := message.voice or message.audio or message.document or message.video or message.video_note:
            mime_type = getattr(file, "mime_type", None) or ("audio/ogg" if message.voice else None)
            return (attachment(mime_type, file.file_size, partial(self._fetch, file.file_id)),)
        return ()

    async def _fetch(self, file_id: str, limit: int) -> bytes:
        async with self._bot() as bot:
            url = (await bot.get_file(file_id)).file_path or ""
        if not url.startswith(f"{self._server}/file/"):
            raise ChatError("Telegram offers no download of it.")
        return await download(url, limit)


def make(setup: ChatSetup) -> Telegram:
    return Telegram(setup)


def _translated(error: TelegramError, why: str) -> ChatError | TryLaterError:
    if isinstance(error, RetryAfter):
        wait: float | timedelta = error.retry_after  # the library is changing from the one to the other
        return TryLaterError(
            "Telegram limits the rate.", wait.total_seconds() if isinstance(wait, timedelta) else wait
        )
    if isinstance(error, InvalidToken):
        return ChatError(
            "Telegram refuses the token. Get it from @BotFather, for `talaria gateway secret telegram`."
        )
    if isinstance(error, Conflict):
        if "webhook" in why:
            return ChatError(
                "This bot has a webhook, so it cannot be polled. Delete that, or make another bot."
            )
        return TryLaterError("Another program is polling Telegram with this token.")
    if isinstance(error, BadRequest | Forbidden | ChatMigrated):
        return ChatError(f"Telegram refuses: {why}.")
    return TryLaterError(f"Telegram is out of reach ({why.rstrip('.')}).")


def _replies_to(message: Message, me: User) -> bool:
    earlier = message.reply_to_message
    if not earlier or earlier.forum_topic_created:  # all in a topic counts as a reply to its start
        return False
    return bool(earlier.from_user and earlier.from_user.id == me.id)


def _text_of(message: Message, me: User) -> tuple[str, bool]:
    """Without the bot's name and with the addresses of links, and whether that name was there."""
    units = (message.text or message.caption or "").encode("utf-16-le")
    name, is_named = f"@{me.username}".lower(), False
    entities = message.entities or message.caption_entities
    for entity in sorted(entities, key=lambda each: (-each.offset, each.type in _QUOTES)):
        start, end = 2 * entity.offset, 2 * (entity.offset + entity.length)
        if entity.type in (MessageEntity.MENTION, MessageEntity.BOT_COMMAND):
            if units[start:end].decode("utf-16-le", "replace").lower().endswith(name):
                units, is_named = units[: end - 2 * len(name)] + units[end:], True
        elif entity.type in _QUOTES:  # which is then no command
            units = units[:start] + "> ".encode("utf-16-le") + units[start:]
        elif entity.url:
            units = units[:end] + f" ({entity.url})".encode("utf-16-le") + units[end:]
    return units.decode("utf-16-le", "replace").strip(), is_named


def _formatted(spans: Sequence[Span]) -> tuple[str, list[MessageEntity]]:
    """Styles go beside the text, so nothing in it is parsed or needs an escape."""
    text = well_formed("".join(span.text for span in spans))
    styles = [span.style for span in spans for _ in span.text]
    for match in _LIVE.finditer(text):
        for place in range(*match.span()):
            styles[place] = "block" if styles[place] == "block" else "code"
    entities, offset = [], 0
    for style, run in groupby(zip(styles, text, strict=True), lambda pair: pair[0]):
        length = utf16_length("".join(character for _, character in run))
        if style != "plain":
            entities.append(MessageEntity(_ENTITIES[style], offset, length))
        offset += length
    return text, entities
