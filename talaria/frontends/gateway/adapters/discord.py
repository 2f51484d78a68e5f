"""Discord, over its gateway. It needs no privileged intent: a bot may read direct messages and mentions."""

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

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "'audioop' is deprecated", DeprecationWarning)
    import discord
    from discord.gateway import DiscordWebSocket
    from discord.http import Route

_LONGEST = 2000
_LONGEST_NONCE = 25
_LONGEST_OWN_WAIT_S = 30  # the library waits out a shorter rate limit itself
_SPARE_SESSIONS = 5  # Discord resets the token of a bot that starts more than it may in a day
_FILE_SERVERS = ("https://cdn.discordapp.com", "https://media.discordapp.net")
_DIRECT = "dm/"  # begins such a conversation's name, since a message that is read back does not say
_REFUSED_TOKEN = (
    "Discord refuses the token. Reset it on the bot's page, for `talaria gateway secret discord`."
)
_MARKUP = re.compile(rf"({WEB_ADDRESS})|[\\*_~`|<\[\]@]|:(?=\S)|(?<!\S)[#>-]|(?<=\d)\.(?=\s)")


class _Client(discord.Client):
    """Lines up what it hears, which the library would hand over in tasks that overtake each other."""

    def __init__(self, proxy: str | None, tls: ssl.SSLContext) -> None:
        super().__init__(
            proxy=proxy,
            connector=aiohttp.TCPConnector(limit=0, ssl=tls),
            intents=discord.Intents(guilds=True, guild_messages=True, dm_messages=True),
            allowed_mentions=discord.AllowedMentions.none(),
            max_messages=None,
            max_ratelimit_timeout=_LONGEST_OWN_WAIT_S,
        )
        self.heard: asyncio.Queue[discord.Message | None] = asyncio.Queue()  # None begins a session

    async def on_connect(self) -> None:
        self.heard.put_nowait(None)

    async def on_message(self, message: discord.Message) -> None:
        self.heard.put_nowait(message)


class Discord:
    pause_s = 1.0

    def __init__(self, setup: ChatSetup) -> None:
        self._server = server_of(setup, "https://discord.com")
        self._token = setup.secret
        if not re.fullmatch(r"[\w.-]+", self._token, re.ASCII):
            raise ChatError("Its secret is not a bot token. Give it alone, as the bot's page shows it.")
        self._places = Places(setup)
        self._listener: _Client | None = None

    async def listen(self, receive: Receive) -> None:
        async with self._client() as client:
            with _translating():
                _, url, sessions = await client.http.get_bot_gateway()
            if sessions["remaining"] < _SPARE_SESSIONS:
                raise TryLaterError("The bot has connected too often today.", sessions["reset_after"] / 1000)
            DiscordWebSocket.DEFAULT_GATEWAY = type(DiscordWebSocket.DEFAULT_GATEWAY)(url)
            self._listener = client
            tasks = [asyncio.create_task(work) for work in (_connect(client), self._pass_on(client, receive))]
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                done.pop().result()
            finally:
                self._listener = None
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    def fits(self, spans: Sequence[Span]) -> bool:
        return utf16_length(to_discord_markdown(spans)) <= _LONGEST

    async def send(self, message: Outgoing) -> None:
        if not (client := self._listener):
            async with self._client() as client:
                return await self._send(client, message)
        try:
            await self._send(client, message)
        except RuntimeError:
            if client.is_closed():
                raise TryLaterError("The connection to Discord was lost.") from None
            raise

    async def _send(self, client: _Client, message: Outgoing) -> None:
        channel = _channel(client, message.conversation)
        nonce = hashlib.sha256(message.id.encode()).hexdigest()[
            :_LONGEST_NONCE
        ]  # by which a repeat is dropped
        with _translating():
            if message.speech is None:
                await channel.send(to_discord_markdown(message.spans), nonce=nonce, suppress_embeds=True)
            else:
                await channel.send(file=discord.File(io.BytesIO(message.speech), "reply.ogg"), nonce=nonce)

    @asynccontextmanager
    async def _client(self) -> AsyncIterator[_Client]:
        Route.BASE = f"{self._server}/api/v10"  # the library takes its addresses in no other way
        async with route_to(self._server) as (proxy, tls), _Client(proxy, tls) as client:
            with _translating():
                await client.login(self._token)
            yield client

    async def _pass_on(self, client: _Client, receive: Receive) -> None:
        while True:
            if message := await client.heard.get():
                await self._take(client, receive, message)
            else:
                await self._places.catch_up(partial(self._read_after, client, receive))

    async def _read_after(self, client: _Client, receive: Receive, conversation: str, place: str) -> None:
        history = _channel(client, conversation).history(
            limit=MOST_MISSED, after=discord.Object(place), oldest_first=False
        )
        with _translating():
            missed = [message async for message in history]
        for message in reversed(missed):
            await self._take(client, receive, message)

    async def _take(self, client: _Client, receive: Receive, message: discord.Message) -> None:
        assert client.user
        if incoming := self._incoming(message, client.user.id):
            await receive(incoming)
            await self._places.advance(incoming)

    def _incoming(self, message: discord.Message, me: int) -> Incoming | None:
        if message.author.bot or message.webhook_id or message.is_system():
            return None
        is_direct = message.channel.type is discord.ChannelType.private
        is_named = any(user.id == me for user in message.mentions)  # also by a reply that pings the bot
        text = re.sub(rf"<@!?{me}> ?", "", message.content).strip()
        files = [*message.attachments]
        for forwarded in message.message_snapshots:
            text = f"{text}\nForwarded:\n{forwarded.content}".strip()
            files += forwarded.attachments
        if not (is_direct or is_named) or not (text or files):
            return None
        return Incoming(
            id=str(message.id),
            conversation=f"{_DIRECT * is_direct}{message.channel.id}",  # a thread is a channel too
            sender=str(message.author.id),
            sender_name=message.author.name,
            text=text,
            is_direct=is_direct,
            attachments=tuple(
                attachment(file.content_type, file.size, partial(self._fetch, file.url)) for file in files
            ),
        )

    async def _fetch(self, url: str, limit: int) -> bytes:
        if not is_hosted_on(url, self._server, *_FILE_SERVERS):
            raise ChatError("It is not stored at Discord.")
        return await download(url, limit)


def make(setup: ChatSetup) -> Discord:
    return Discord(setup)


async def _connect(client: _Client) -> None:
    with _translating():
        await client.connect(reconnect=False)  # it still resumes a session, and leaves outages to the gateway
    raise TryLaterError("Discord closed the connection.")


@contextmanager
def _translating() -> Iterator[None]:
    try:
        yield
    except discord.LoginFailure:
        raise ChatError(_REFUSED_TOKEN) from None
    except discord.RateLimited as error:
        raise TryLaterError("Discord limits the rate.", error.retry_after) from None
    except discord.HTTPException as error:
        if error.status == 429:
            wait = error.response.headers.get("Retry-After", "")
            raise TryLaterError("Discord limits the rate.", int(wait) if wait.isdecimal() else None) from None
        if error.status >= 500:
            raise TryLaterError(f"Discord is out of order (HTTP {error.status}).") from None
        raise ChatError(
            _REFUSED_TOKEN if error.status == 401 else f"Discord refuses: {error.text[:300]}."
        ) from None
    except discord.ConnectionClosed as error:
        if error.code == 4004:
            raise ChatError(_REFUSED_TOKEN) from None
        if 4010 <= error.code <= 4014:
            raise ChatError(
                f"Discord refuses the bot's shards, version or intents (code {error.code})."
            ) from None
        raise TryLaterError(f"Discord closed the connection (code {error.code}).") from None
    except (aiohttp.ClientError, OSError, discord.GatewayNotFound) as error:
        raise out_of_reach("Discord", error) from None


def _channel(client: _Client, conversation: str) -> discord.PartialMessageable:
    kind = discord.ChannelType.private if conversation.startswith(_DIRECT) else None
    return client.get_partial_messageable(int(conversation.removeprefix(_DIRECT)), type=kind)


def to_discord_markdown(spans: Sequence[Span]) -> str:
    content, after_block = "", False
    for span in spans:
        marked = _marked(span)
        is_on_new_line = not content or content.endswith("\n") or marked.startswith("\n")
        content += "\n" * ((after_block or span.style == "block") and not is_on_new_line) + marked
        after_block = span.style == "block"
    return well_formed(content)


def _marked(span: Span) -> str:
    if not span.text.strip():  # marks around nothing would pair up with later ones
        return span.text
    if span.style == "block":  # which has no escapes, so a zero-width space keeps a fence from closing it
        return "```\n" + re.sub("`(?=``)|(?<=`)`(?=`)", "`\u200b", span.text) + "\n```"
    if span.style == "code" and not re.search("[`\n]", span.text):
        return f"`{span.text}`"
    # An escape in an address would become part of it.
    text = _MARKUP.sub(lambda match: f"<{match[1]}>" if match[1] else f"\\{match[0]}", span.text)
    return f"**{text}**" if span.style == "bold" else text
