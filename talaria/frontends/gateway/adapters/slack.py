"""The Slack adapter, in Socket Mode. Replies are rich text blocks, in which Slack parses nothing."""

import asyncio
import json
import re
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from itertools import groupby
from typing import Any

import aiohttp
from slack_sdk.errors import SlackApiError, SlackRequestError
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse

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
from talaria.frontends.gateway.adapters.common.downloads import download, is_hosted_on, make_attachment
from talaria.frontends.gateway.adapters.common.network import proxy_and_tls_for, unreachable_error
from talaria.frontends.gateway.adapters.common.read_positions import MAX_MISSED_MESSAGES, ReadPositions
from talaria.frontends.gateway.adapters.common.settings import configured_server
from talaria.frontends.gateway.adapters.common.text import URL_PATTERN, replace_surrogates, utf16_length
from tools.base.backoff import parse_retry_after

Json = dict[str, Any]

_MAX_TEXT_LENGTH = 4000  # Slack advises this, and may break up a longer text.
_MAX_BLOCKS_JSON_CHARS = 12_000  # Slack documents no limit, and is reported to refuse about 13,000.
_CONNECT_TIMEOUT_S = 20
_PAGE_SIZE = 100
_CLOCK_SKEW_S = 3600
_USER_MESSAGE_SUBTYPES = (None, "file_share", "thread_broadcast")
_BAD_TOKEN_ERRORS = ("invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive")
_TEMPORARY_ERRORS = (
    "internal_error",
    "fatal_error",
    "service_unavailable",
    "request_timeout",
    "ratelimited",
    "rate_limited",
    "team_added_to_org",  # This error and the next last while a workspace is migrated.
    "org_login_required",
)


class _QueueingSocket(SocketModeClient):
    """Queues its frames in order, and queues None in place of reconnecting.

    The library would reorder the frames, and its own reconnection would hide a refused token.
    """

    def __init__(self, app_token: str, web: AsyncWebClient) -> None:
        super().__init__(app_token, web_client=web)
        self.proxy = web.proxy
        self.frames: asyncio.Queue[Json | None] = asyncio.Queue()

    async def enqueue_message(self, message: str) -> None:
        if message.startswith("{"):
            self.frames.put_nowait(json.loads(message))

    async def connect_to_new_endpoint(self, force: bool = False) -> None:  # noqa: FBT001, FBT002 - It is the SDK's signature.
        self.frames.put_nowait(None)


class SlackAdapter:
    pause_s = 1.0

    def __init__(self, setup: ChatSetup) -> None:
        self._server = configured_server(setup, "https://slack.com")
        tokens = sorted(re.split(r"[\s,]+", setup.secret))
        if not re.fullmatch(r"xapp-[\w-]+ xoxb-[\w-]+", " ".join(tokens), re.ASCII):
            raise ChatError("Its secret is two tokens with a space between them: xoxb-… and xapp-….")
        self._app_token, self._token = tokens  # Sorting has put "xapp-" first.
        self._positions = ReadPositions(setup)

    async def listen(self, receive: Receive) -> None:
        """Pass each message for the bot to `receive`, reconnecting when Slack asks, every few hours."""
        async with self._web_client() as web:
            with _translate_errors("bot"):
                bot_id: str = (await web.auth_test())["user_id"]

            while True:
                async with self._open_socket(web) as socket:
                    await self._positions.catch_up(partial(self._deliver_missed, web, receive, bot_id))
                    reason = await self._read_until_disconnected(socket, receive, bot_id)
                if reason == "link_disabled":
                    raise ChatError("Socket Mode was turned off in the Slack app's settings. Turn it on.")
                if reason not in ("warning", "refresh_requested"):
                    raise TryLaterError("Slack closed the connection.")

    async def _read_until_disconnected(
        self, socket: _QueueingSocket, receive: Receive, bot_id: str
    ) -> str | None:
        """Deliver and then acknowledge each event. Return Slack's reason for disconnecting, if any."""
        while frame := await socket.frames.get():
            if frame.get("type") == "disconnect":
                return frame.get("reason")
            if frame.get("type") == "events_api":
                await self._deliver(receive, bot_id, frame["payload"].get("event", {}))
            if "envelope_id" in frame:
                with _translate_errors("app"):
                    await socket.send_socket_mode_response({"envelope_id": frame["envelope_id"]})
        return None

    def fits(self, spans: Sequence[Span]) -> bool:
        if utf16_length(_notification_text(spans)) > _MAX_TEXT_LENGTH:
            return False
        return len(json.dumps(_rich_text_blocks(spans))) <= _MAX_BLOCKS_JSON_CHARS

    async def send(self, message: Outgoing) -> None:
        async with self._web_client() as web:
            await self._send(web, message)

    async def _send(self, web: AsyncWebClient, message: Outgoing) -> None:
        channel, _, thread = message.conversation.partition("/")
        with _translate_errors("bot"):
            if message.speech is not None:
                await web.files_upload_v2(
                    channel=channel, thread_ts=thread or None, file=message.speech, filename="reply.ogg"
                )
                return
            await web.chat_postMessage(
                channel=channel,
                thread_ts=thread or None,
                blocks=_rich_text_blocks(message.spans),
                text=_notification_text(message.spans),
                mrkdwn=False,
                parse="none",
                unfurl_links=False,
                unfurl_media=False,
            )

    @asynccontextmanager
    async def _web_client(self) -> AsyncIterator[AsyncWebClient]:
        async with proxy_and_tls_for(self._server) as (proxy, tls):
            # The library's own retry could post a message twice, out of the gateway's sight.
            web = AsyncWebClient(self._token, f"{self._server}/api/", ssl=tls, retry_handlers=[])
            # As an argument, None would make the library use the environment's proxy, despite NO_PROXY.
            web.proxy = proxy
            yield web

    @asynccontextmanager
    async def _open_socket(self, web: AsyncWebClient) -> AsyncIterator[_QueueingSocket]:
        socket: Any = _QueueingSocket(self._app_token, web)  # The library's methods have no type hints.
        try:
            with _translate_errors("app"):
                socket.wss_uri = (await web.apps_connections_open(app_token=self._app_token))["url"]
                await asyncio.wait_for(socket.connect(), _CONNECT_TIMEOUT_S)
            yield socket
        finally:
            await socket.close()

    async def _deliver_missed(
        self, web: AsyncWebClient, receive: Receive, bot_id: str, conversation: str, last_ts: str
    ) -> None:
        """Deliver the messages that came after `last_ts` in a channel or thread, oldest first."""
        channel, _, thread = conversation.partition("/")
        read_history = partial(web.conversations_replies, ts=thread) if thread else web.conversations_history
        # Without `latest` a history would begin with its oldest message.
        latest = f"{time.time() + _CLOCK_SKEW_S:.6f}"

        messages: list[Json] = []
        with _translate_errors("bot"):
            # A page may be shorter than was asked, so the messages are counted and not the pages.
            async for page in await read_history(
                channel=channel, oldest=last_ts, latest=latest, limit=_PAGE_SIZE
            ):
                messages += page["messages"]
                if len(messages) >= MAX_MISSED_MESSAGES:
                    break

        for message in sorted(messages, key=lambda message: message["ts"]):
            if message["ts"] > last_ts:  # Slack returns a thread's first message however old it is.
                await self._deliver(receive, bot_id, {**message, "channel": channel})

    async def _deliver(self, receive: Receive, bot_id: str, event: Json) -> None:
        if incoming := self._to_incoming(event, bot_id):
            await receive(incoming)
            await self._positions.advance(incoming)

    def _to_incoming(self, event: Json, bot_id: str) -> Incoming | None:
        """Convert an event. Return None unless a person sent it to the bot directly, or mentioned it."""
        if event.get("type") not in ("message", "app_mention"):
            return None
        if event.get("subtype") not in _USER_MESSAGE_SUBTYPES:
            return None
        if event.get("bot_id") or event.get("user") in (None, bot_id, "USLACKBOT"):
            return None

        channel = event["channel"]
        is_direct = channel.startswith("D")
        # A mention is written as <@ID> or <@ID|name>.
        text, mention_count = re.subn(rf"<@{bot_id}(\|[^>]*)?> ?", "", event.get("text") or "")
        if not is_direct and not mention_count:
            return None
        if not text.strip() and not event.get("files"):
            return None

        # A top-level message that is read back has a `thread_ts` once it has replies, which equals its `ts`.
        timestamp = event["ts"]
        thread = event.get("thread_ts", timestamp)
        return Incoming(
            id=timestamp,
            conversation=channel if is_direct and thread == timestamp else f"{channel}/{thread}",
            sender=event["user"],
            text=_unescape_message(text).strip(),
            is_direct=is_direct,
            attachments=tuple(map(self._to_attachment, event.get("files", ()))),
        )

    def _to_attachment(self, file: Json) -> Attachment:
        mime_type = file.get("mimetype", "")
        if file.get("subtype") == "slack_audio":
            mime_type = mime_type.replace("video/", "audio/")
        return make_attachment(
            mime_type, file.get("size"), partial(self._download, file.get("url_private", ""))
        )

    async def _download(self, url: str, limit: int) -> bytes:
        if not is_hosted_on(url, self._server):  # A file shared from elsewhere must not get the token.
            raise ChatError("It is not stored at Slack. Upload the file itself.")
        return await download(url, limit, {"Authorization": f"Bearer {self._token}"})


def make(setup: ChatSetup) -> SlackAdapter:
    return SlackAdapter(setup)


@contextmanager
def _translate_errors(token_kind: str) -> Iterator[None]:
    """Raise the library's errors as ChatError or TryLaterError. `token_kind` is "bot" or "app"."""
    try:
        yield
    except SlackApiError as error:
        raise _translate_api_error(error.response, token_kind) from None
    except (aiohttp.ClientError, OSError, SlackRequestError) as error:
        raise unreachable_error("Slack", error) from None


def _translate_api_error(response: object, token_kind: str) -> ChatError | TryLaterError:
    """Return a TryLaterError for a failure that may pass, and a ChatError for a permanent one."""
    if not isinstance(response, AsyncSlackResponse):
        return TryLaterError("Slack's answer could not be read.")
    if response.status_code == 429:
        retry_after = str(response.headers.get("Retry-After", ""))
        return TryLaterError("Slack limits the rate.", parse_retry_after(retry_after))

    data = response.data if isinstance(response.data, dict) else {}
    code = data.get("error")
    if not code or code in _TEMPORARY_ERRORS or response.status_code >= 500:
        cause = code or f"HTTP {response.status_code}"
        return TryLaterError(f"Slack is out of order ({cause}).")
    if code in _BAD_TOKEN_ERRORS:
        return ChatError(
            f"Slack refuses the {token_kind} token ({code}). See `talaria gateway secret slack`."
        )
    if code == "missing_scope":
        return ChatError(
            f"The {token_kind} token lacks the scope {data.get('needed')}. Add it, and reinstall the app."
        )
    return ChatError(f"Slack refuses: {code}.")


def _unescape_message(text: str) -> str:
    """Restore what the user typed. Slack wraps links and names in angle brackets, and escapes <, > and &."""
    text = re.sub(r"<([^<>|][^<>]*)>", _unwrap_reference, text)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _unwrap_reference(match: re.Match[str]) -> str:
    """Return the plain form of one <target|label>, which is a user, a channel, a group or a link."""
    target, _, label = match[1].partition("|")
    if target[0] in "@#!":
        sigil = "#" if target[0] == "#" else "@"
        return sigil + (label.lstrip("@") or target[1:])
    if not label:
        return target

    # Slack makes links by itself, even of a word such as setup.py. The label is then all that was typed.
    bare_target = re.sub("^(https?://|mailto:|tel:)", "", target)
    return label if label in (target, bare_target) else f"{label} ({target})"


def _notification_text(spans: Sequence[Span]) -> str:
    """Return the plain text that a notification shows, escaped so that Slack finds no mentions in it."""
    text = replace_surrogates("".join(span.text for span in spans))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _rich_text_blocks(spans: Sequence[Span]) -> list[Json]:
    """Render spans as one rich text block, in which code blocks and other text alternate as sections."""
    filled_spans = [span for span in spans if span.text]
    sections = []
    for is_block, group in groupby(filled_spans, lambda span: span.style == "block"):
        section_type = "rich_text_preformatted" if is_block else "rich_text_section"
        elements = [element for span in group for element in _rich_text_elements(span)]
        sections.append({"type": section_type, "elements": elements})
    return [{"type": "rich_text", "elements": sections}]


def _rich_text_elements(span: Span) -> Iterator[Json]:
    """Yield the elements of one span. URLs become links only in plain text."""
    style = {"style": {span.style: True}} if span.style in ("bold", "code") else {}
    text = replace_surrogates(span.text)
    # Splitting on a group gives text and URLs in turn.
    pieces = re.split(f"({URL_PATTERN})", text) if span.style == "plain" else [text]
    for index, piece in enumerate(pieces):
        if index % 2 == 1:
            yield {"type": "link", "url": piece}
        elif piece:
            yield {"type": "text", "text": piece, **style}
