"""The Discord adapter. It needs no privileged intent, since any bot may read direct messages and mentions."""

import asyncio
import hashlib
import io
import re
import ssl
import warnings
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import partial

import aiohttp

from agent.runtime.plugin_interfaces.chat_adapter import (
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
from talaria.frontends.gateway.adapters.discord_internals import (
    fetch_gateway_info,
    set_api_server,
    set_gateway_url,
)
from tools.base.backoff import parse_retry_after

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "'audioop' is deprecated", DeprecationWarning)
    import discord

_MAX_MESSAGE_LENGTH = 2000
_MAX_NONCE_CHARS = 25
_MAX_LIBRARY_WAIT_S = 30  # The library waits out a shorter rate limit itself.
_MIN_SESSIONS_LEFT = 5  # Discord resets the token of a bot that starts more sessions in a day than it may.
_CLOSE_CODE_BAD_TOKEN = 4004
_CLOSE_CODES_BAD_SETUP = range(4010, 4015)
_FILE_SERVERS = ("https://cdn.discordapp.com", "https://media.discordapp.net")
# A direct conversation's name has this prefix, since a message that is read back does not say what it is.
_DIRECT_PREFIX = "dm/"
_REFUSED_TOKEN = (
    "Discord refuses the token. Reset it on the bot's page, for `talaria gateway secret discord`."
)
# A URL (group 1), or a character that Discord could take for markup: an inline mark, the colon of an emoji,
# the mark of a heading, quotation or list, or the dot of a numbered list.
_URL_OR_MARKUP = re.compile(rf"({URL_PATTERN})|[\\*_~`|<\[\]@]|:(?=\S)|(?<!\S)[#>-]|(?<=\d)\.(?=\s)")
# Every backtick but the last in a run of three or more.
_FENCE_BACKTICK = re.compile("`(?=``)|(?<=`)`(?=`)")


class _QueueingClient(discord.Client):
    """Queues messages in order. The library would deliver them in tasks that can overtake each other."""

    def __init__(self, proxy: str | None, tls: ssl.SSLContext) -> None:
        super().__init__(
            proxy=proxy,
            connector=aiohttp.TCPConnector(limit=0, ssl=tls),
            intents=discord.Intents(guilds=True, guild_messages=True, dm_messages=True),
            allowed_mentions=discord.AllowedMentions.none(),
            max_messages=None,
            max_ratelimit_timeout=_MAX_LIBRARY_WAIT_S,
        )
        # None in the queue marks the start of a new Discord session.
        self.received: asyncio.Queue[discord.Message | None] = asyncio.Queue()

    async def on_connect(self) -> None:
        self.received.put_nowait(None)

    async def on_message(self, message: discord.Message) -> None:
        self.received.put_nowait(message)


class DiscordAdapter:
    pause_s = 1.0

    def __init__(self, setup: ChatSetup) -> None:
        self._server = configured_server(setup, "https://discord.com")
        self._token = setup.secret
        if not re.fullmatch(r"[\w.-]+", self._token, re.ASCII):
            raise ChatError("Its secret is not a bot token. Give it alone, as the bot's page shows it.")
        self._positions = ReadPositions(setup)
        self._listening_client: _QueueingClient | None = None

    async def listen(self, receive: Receive) -> None:
        """Pass each message for the bot to `receive`, until the connection ends with an error."""
        async with self._logged_in_client() as client:
            with _translate_errors():
                gateway = await fetch_gateway_info(client)
            if gateway.sessions_left < _MIN_SESSIONS_LEFT:
                raise TryLaterError("The bot has connected too often today.", gateway.resets_in_s)
            set_gateway_url(gateway.url)

            self._listening_client = client
            tasks = [
                asyncio.create_task(_run_connection(client)),
                asyncio.create_task(self._deliver_queued(client, receive)),
            ]
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                done.pop().result()
            finally:
                self._listening_client = None
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    def fits(self, spans: Sequence[Span]) -> bool:
        return utf16_length(to_discord_markdown(spans)) <= _MAX_MESSAGE_LENGTH

    async def send(self, message: Outgoing) -> None:
        """Send with the client that is listening, or log in just for this message if there is none."""
        client = self._listening_client
        if not client:
            async with self._logged_in_client() as temporary_client:
                await _send_message(temporary_client, message)
            return

        try:
            await _send_message(client, message)
        except RuntimeError:
            if client.is_closed():
                raise TryLaterError("The connection to Discord was lost.") from None
            raise

    @asynccontextmanager
    async def _logged_in_client(self) -> AsyncIterator[_QueueingClient]:
        set_api_server(self._server)
        async with proxy_and_tls_for(self._server) as (proxy, tls), _QueueingClient(proxy, tls) as client:
            with _translate_errors():
                await client.login(self._token)
            yield client

    async def _deliver_queued(self, client: _QueueingClient, receive: Receive) -> None:
        """Deliver messages as they come. At the start of each Discord session, read back the missed ones."""
        while True:
            if message := await client.received.get():
                await self._deliver(client, receive, message)
            else:
                await self._positions.catch_up(partial(self._deliver_missed, client, receive))

    async def _deliver_missed(
        self, client: _QueueingClient, receive: Receive, conversation: str, last_id: str
    ) -> None:
        """Deliver the latest of a conversation's messages that came after `last_id`, oldest first."""
        history = _channel_for(client, conversation).history(
            limit=MAX_MISSED_MESSAGES, after=discord.Object(last_id), oldest_first=False
        )
        with _translate_errors():
            missed = [message async for message in history]
        for message in reversed(missed):
            await self._deliver(client, receive, message)

    async def _deliver(self, client: _QueueingClient, receive: Receive, message: discord.Message) -> None:
        assert client.user
        if incoming := self._to_incoming(message, client.user.id):
            await receive(incoming)
            await self._positions.advance(incoming)

    def _to_incoming(self, message: discord.Message, bot_id: int) -> Incoming | None:
        """Convert a message. Return None unless a person sent it to the bot directly, or mentioned it."""
        if message.author.bot or message.webhook_id or message.is_system():
            return None
        is_direct = message.channel.type is discord.ChannelType.private
        is_mentioned = any(user.id == bot_id for user in message.mentions)  # A reply that pings counts too.
        if not is_direct and not is_mentioned:
            return None

        text = re.sub(rf"<@!?{bot_id}> ?", "", message.content).strip()  # This removes the mention.
        files = list(message.attachments)
        for forwarded in message.message_snapshots:
            text = f"{text}\nForwarded:\n{forwarded.content}".strip()
            files += forwarded.attachments
        if not text and not files:
            return None

        channel_id = str(message.channel.id)  # A thread is a channel too.
        return Incoming(
            id=str(message.id),
            conversation=_DIRECT_PREFIX + channel_id if is_direct else channel_id,
            sender=str(message.author.id),
            sender_name=message.author.name,
            text=text,
            is_direct=is_direct,
            attachments=tuple(
                make_attachment(file.content_type, file.size, partial(self._download, file.url))
                for file in files
            ),
        )

    async def _download(self, url: str, limit: int) -> bytes:
        if not is_hosted_on(url, self._server, *_FILE_SERVERS):
            raise ChatError("It is not stored at Discord.")
        return await download(url, limit)


def make(setup: ChatSetup) -> DiscordAdapter:
    return DiscordAdapter(setup)


async def _run_connection(client: _QueueingClient) -> None:
    """Hold the WebSocket connection open, and raise when it ends."""
    with _translate_errors():
        # Without `reconnect` the library still resumes a session, and leaves outages to Talaria's gateway.
        await client.connect(reconnect=False)
    raise TryLaterError("Discord closed the connection.")


async def _send_message(client: _QueueingClient, message: Outgoing) -> None:
    channel = _channel_for(client, message.conversation)
    # Discord drops a message whose nonce it has seen, so a retry is not shown twice.
    nonce = hashlib.sha256(message.id.encode()).hexdigest()[:_MAX_NONCE_CHARS]
    with _translate_errors():
        if message.speech is None:
            await channel.send(to_discord_markdown(message.spans), nonce=nonce, suppress_embeds=True)
        else:
            await channel.send(file=discord.File(io.BytesIO(message.speech), "reply.ogg"), nonce=nonce)


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Raise the library's errors as ChatError if they are permanent, or else as TryLaterError."""
    try:
        yield
    except discord.LoginFailure:
        raise ChatError(_REFUSED_TOKEN) from None
    except discord.RateLimited as error:
        raise TryLaterError("Discord limits the rate.", error.retry_after) from None
    except discord.HTTPException as error:
        raise _translate_http_error(error) from None
    except discord.ConnectionClosed as error:
        raise _error_for_close_code(error.code) from None
    except (aiohttp.ClientError, OSError, discord.GatewayNotFound) as error:
        raise unreachable_error("Discord", error) from None


def _translate_http_error(error: discord.HTTPException) -> ChatError | TryLaterError:
    if error.status == 429:
        retry_after = error.response.headers.get("Retry-After", "")
        return TryLaterError("Discord limits the rate.", parse_retry_after(retry_after))
    if error.status >= 500:
        return TryLaterError(f"Discord is out of order (HTTP {error.status}).")
    if error.status == 401:
        return ChatError(_REFUSED_TOKEN)
    return ChatError(f"Discord refuses: {error.text[:300]}.")


def _error_for_close_code(code: int) -> ChatError | TryLaterError:
    if code == _CLOSE_CODE_BAD_TOKEN:
        return ChatError(_REFUSED_TOKEN)
    if code in _CLOSE_CODES_BAD_SETUP:
        return ChatError(f"Discord refuses the bot's shards, version or intents (code {code}).")
    return TryLaterError(f"Discord closed the connection (code {code}).")


def _channel_for(client: _QueueingClient, conversation: str) -> discord.PartialMessageable:
    channel_type = discord.ChannelType.private if conversation.startswith(_DIRECT_PREFIX) else None
    return client.get_partial_messageable(int(conversation.removeprefix(_DIRECT_PREFIX)), type=channel_type)


def to_discord_markdown(spans: Sequence[Span]) -> str:
    """Render spans in Discord's Markdown, with each code block on lines of its own."""
    content = ""
    follows_block = False
    for span in spans:
        rendered = _render_span(span)
        is_block = span.style == "block"
        is_on_new_line = not content or content.endswith("\n") or rendered.startswith("\n")
        if (is_block or follows_block) and not is_on_new_line:
            content += "\n"
        content += rendered
        follows_block = is_block
    return replace_surrogates(content)


def _render_span(span: Span) -> str:
    if not span.text.strip():  # Marks around nothing would pair up with later ones.
        return span.text
    if span.style == "block":
        # A block has no escapes, so zero-width spaces keep a fence inside it from closing it.
        return "```\n" + _FENCE_BACKTICK.sub("`\u200b", span.text) + "\n```"
    if span.style == "code" and "`" not in span.text and "\n" not in span.text:
        return f"`{span.text}`"

    text = _URL_OR_MARKUP.sub(_escape_match, span.text)
    return f"**{text}**" if span.style == "bold" else text


def _escape_match(match: re.Match[str]) -> str:
    """Escape a markup character. A URL gets angle brackets, since an escape would become part of it."""
    url = match[1]
    return f"<{url}>" if url else f"\\{match[0]}"
