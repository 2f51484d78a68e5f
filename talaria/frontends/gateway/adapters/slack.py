"""Slack, in Socket Mode. Replies are rich text blocks, in which Slack parses nothing."""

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
from talaria.frontends.gateway.adapters.common import (
    MOST_MISSED,
    WEB_ADDRESS,
    Places,
    attachment,
    download,
    is_hosted_on,
    out_of_reach,
    route_to,
    server_of,
    utf16_length,
    well_formed,
)

Json = dict[str, Any]

_LONGEST = 4000  # as Slack advises; a longer text may be broken up
_LONGEST_BLOCKS = 12_000  # as JSON; Slack documents no limit, and is reported to refuse about 13,000
_CONNECT_S = 20
_PAGE = 100
_CLOCK_SKEW_S = 3600
_FROM_PEOPLE = (None, "file_share", "thread_broadcast")  # subtypes
_BAD_TOKEN = ("invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive")
_PASSING = (
    "internal_error",
    "fatal_error",
    "service_unavailable",
    "request_timeout",
    "ratelimited",
    "rate_limited",
    "team_added_to_org",  # these two last while a workspace is migrated
    "org_login_required",
)


class _Socket(SocketModeClient):
    """Lines up its frames and reports its end. The library would reorder them, and hide a refused token."""

    def __init__(self, app_token: str, web: AsyncWebClient) -> None:
        super().__init__(app_token, web_client=web)
        self.proxy = web.proxy
        self.frames: asyncio.Queue[Json | None] = asyncio.Queue()

    async def enqueue_message(self, message: str) -> None:
        if message.startswith("{"):
            self.frames.put_nowait(json.loads(message))

    async def connect_to_new_endpoint(self, force: bool = False) -> None:
        self.frames.put_nowait(None)


class Slack:
    pause_s = 1.0

    def __init__(self, setup: ChatSetup) -> None:
        self._server = server_of(setup, "https://slack.com")
        tokens = sorted(re.split(r"[\s,]+", setup.secret))
        if not re.fullmatch(r"xapp-[\w-]+ xoxb-[\w-]+", " ".join(tokens), re.ASCII):
            raise ChatError("Its secret is two tokens with a space between them: xoxb-… and xapp-….")
        self._app_token, self._token = tokens
        self._places = Places(setup)

    async def listen(self, receive: Receive) -> None:
        async with self._web() as web:
            await self._listen(web, receive)

    async def _listen(self, web: AsyncWebClient, receive: Receive) -> None:
        with _translating("bot"):
            me: str = (await web.auth_test())["user_id"]
        while True:  # Slack asks for a new connection every few hours
            async with self._socket(web) as socket:
                await self._places.catch_up(partial(self._read_after, web, receive, me))
                while (frame := await socket.frames.get()) and frame.get("type") != "disconnect":
                    if frame.get("type") == "events_api":
                        await self._take(receive, me, frame["payload"].get("event", {}))
                    if "envelope_id" in frame:
                        with _translating("app"):
                            await socket.send_socket_mode_response({"envelope_id": frame["envelope_id"]})
            reason = frame.get("reason") if frame else None
            if reason == "link_disabled":
                raise ChatError("Socket Mode was turned off in the Slack app's settings. Turn it on.")
            if reason not in ("warning", "refresh_requested"):
                raise TryLaterError("Slack closed the connection.")

    def fits(self, spans: Sequence[Span]) -> bool:
        return (
            utf16_length(_fallback(spans)) <= _LONGEST and len(json.dumps(_blocks(spans))) <= _LONGEST_BLOCKS
        )

    async def send(self, message: Outgoing) -> None:
        async with self._web() as web:
            await self._send(web, message)

    async def _send(self, web: AsyncWebClient, message: Outgoing) -> None:
        channel, _, thread = message.conversation.partition("/")
        with _translating("bot"):
            if message.speech is not None:
                await web.files_upload_v2(
                    channel=channel, thread_ts=thread or None, file=message.speech, filename="reply.ogg"
                )
                return
            await web.chat_postMessage(
                channel=channel,
                thread_ts=thread or None,
                blocks=_blocks(message.spans),
                text=_fallback(message.spans),
                mrkdwn=False,
                parse="none",
                unfurl_links=False,
                unfurl_media=False,
            )

    @asynccontextmanager
    async def _web(self) -> AsyncIterator[AsyncWebClient]:
        async with route_to(self._server) as (proxy, tls):
            # The library's own retry could post a message twice, out of the gateway's sight.
            web = AsyncWebClient(self._token, f"{self._server}/api/", ssl=tls, retry_handlers=[])
            web.proxy = proxy  # as an argument, None would make it take the environment's, despite NO_PROXY
            yield web

    @asynccontextmanager
    async def _socket(self, web: AsyncWebClient) -> AsyncIterator[_Socket]:
        socket: Any = _Socket(self._app_token, web)  # whose methods have no types
        try:
            with _translating("app"):
                socket.wss_uri = (await web.apps_connections_open(app_token=self._app_token))["url"]
                await asyncio.wait_for(socket.connect(), _CONNECT_S)
            yield socket
        finally:
            await socket.close()

    async def _read_after(
        self, web: AsyncWebClient, receive: Receive, me: str, conversation: str, place: str
    ) -> None:
        channel, _, thread = conversation.partition("/")
        read = partial(web.conversations_replies, ts=thread) if thread else web.conversations_history
        messages: list[Json] = []
        # Without `latest` a history would begin with its oldest. A page may be shorter than is asked.
        latest = f"{time.time() + _CLOCK_SKEW_S:.6f}"
        with _translating("bot"):
            async for page in await read(channel=channel, oldest=place, latest=latest, limit=_PAGE):
                messages += page["messages"]
                if len(messages) >= MOST_MISSED:
                    break
        for message in sorted(messages, key=lambda each: each["ts"]):
            if message["ts"] > place:  # a thread's first message comes in any case
                await self._take(receive, me, {**message, "channel": channel})

    async def _take(self, receive: Receive, me: str, event: Json) -> None:
        if incoming := self._incoming(event, me):
            await receive(incoming)
            await self._places.advance(incoming)

    def _incoming(self, event: Json, me: str) -> Incoming | None:
        if event.get("type") not in ("message", "app_mention") or event.get("subtype") not in _FROM_PEOPLE:
            return None
        if event.get("bot_id") or event.get("user") in (None, me, "USLACKBOT"):
            return None
        channel, ts = event["channel"], event["ts"]
        is_direct = channel.startswith("D")
        text, mentions = re.subn(rf"<@{me}(\|[^>]*)?> ?", "", event.get("text") or "")
        if not (is_direct or mentions) or not (text.strip() or event.get("files")):
            return None
        thread = event.get("thread_ts", ts)  # which a message that is read back has once it has replies
        return Incoming(
            id=ts,
            conversation=channel if is_direct and thread == ts else f"{channel}/{thread}",
            sender=event["user"],
            text=_as_typed(text).strip(),
            is_direct=is_direct,
            attachments=tuple(map(self._attachment, event.get("files", ()))),
        )

    def _attachment(self, file: Json) -> Attachment:
        mime_type = file.get("mimetype", "")
        if file.get("subtype") == "slack_audio":
            mime_type = mime_type.replace("video/", "audio/")
        return attachment(mime_type, file.get("size"), partial(self._fetch, file.get("url_private", "")))

    async def _fetch(self, url: str, limit: int) -> bytes:
        if not is_hosted_on(url, self._server):  # a file shared from elsewhere has that place's address
            raise ChatError("It is not stored at Slack. Upload the file itself.")
        return await download(url, limit, {"Authorization": f"Bearer {self._token}"})


def make(setup: ChatSetup) -> Slack:
    return Slack(setup)


@contextmanager
def _translating(token: str) -> Iterator[None]:
    try:
        yield
    except SlackApiError as error:
        raise _refusal(error.response, token) from None
    except (aiohttp.ClientError, OSError, SlackRequestError) as error:
        raise out_of_reach("Slack", error) from None


def _refusal(response: object, token: str) -> ChatError | TryLaterError:
    if not isinstance(response, AsyncSlackResponse):
        return TryLaterError("Slack's answer could not be read.")
    data = response.data if isinstance(response.data, dict) else {}
    code = data.get("error")
    if response.status_code == 429:
        wait = str(response.headers.get("Retry-After", ""))
        return TryLaterError("Slack limits the rate.", int(wait) if wait.isdecimal() else None)
    if not code or code in _PASSING or response.status_code >= 500:
        return TryLaterError(f"Slack is out of order ({code or f'HTTP {response.status_code}'}).")
    if code in _BAD_TOKEN:
        return ChatError(f"Slack refuses the {token} token ({code}). See `talaria gateway secret slack`.")
    if code == "missing_scope":
        return ChatError(
            f"The {token} token lacks the scope {data.get('needed')}. Add it, and reinstall the app."
        )
    return ChatError(f"Slack refuses: {code}.")


def _as_typed(text: str) -> str:
    """Slack wraps links and names in angle brackets, and takes setup.py for a link."""

    def unwrapped(match: re.Match[str]) -> str:
        target, _, label = match[1].partition("|")
        if target[0] in "@#!":
            return target[0].replace("!", "@") + (label.lstrip("@") or target[1:])
        is_typed = not label or re.sub("^(https?://|mailto:|tel:)", "", target) == label or target == label
        return (label or target) if is_typed else f"{label} ({target})"

    text = re.sub(r"<([^<>|][^<>]*)>", unwrapped, text)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _fallback(spans: Sequence[Span]) -> str:
    """What a notification shows. Slack would find mentions in it."""
    text = well_formed("".join(span.text for span in spans))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _blocks(spans: Sequence[Span]) -> list[Json]:
    parts = [
        {
            "type": "rich_text_preformatted" if is_block else "rich_text_section",
            "elements": [element for span in run for element in _elements(span)],
        }
        for is_block, run in groupby(
            (span for span in spans if span.text), lambda span: span.style == "block"
        )
    ]
    return [{"type": "rich_text", "elements": parts}]


def _elements(span: Span) -> Iterator[Json]:
    style = {"style": {span.style: True}} if span.style in ("bold", "code") else {}
    text = well_formed(span.text)
    for number, piece in enumerate(re.split(f"({WEB_ADDRESS})", text) if span.style == "plain" else [text]):
        if piece:
            yield {"type": "link", "url": piece} if number % 2 else {"type": "text", "text": piece, **style}
