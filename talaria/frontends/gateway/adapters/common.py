"""What several adapters need."""

import asyncio
import json
import os
import re
import ssl
from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, nullcontext
from decimal import Decimal
from typing import Annotated, Literal, TypeVar
from urllib.parse import urlsplit

import httpx2
from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from agent.runtime.plugin_interfaces.chat_adapter import (
    Attachment,
    ChatError,
    ChatSetup,
    Incoming,
    TryLaterError,
)
from tools.base.errors import ToolError
from tools.network.addresses import parse_url
from tools.network.bridge import bridge_url, explain_setup_failure
from tools.network.certificates import make_tls_context
from tools.network.client import make_client
from tools.network.errors import NetworkSetupError
from tools.network.proxies import Proxies

Model = TypeVar("Model", bound=BaseModel)

# Without what could end the markup around it.
WEB_ADDRESS = r"https?://[A-Za-z0-9](?:[A-Za-z0-9_./?=&%#:~+@-]*[A-Za-z0-9_/=])?"

MOST_MISSED = 300  # messages that are read back in one conversation

_MOST_FOLLOWED = 20  # each costs a request at every connection
_MOST_TRIES = 3  # to read one back, since no new message is heard meanwhile
_DOWNLOAD_PATIENCE_S = 30


def settings_of(model: type[Model], setup: ChatSetup) -> Model:
    """An adapter's own settings. The error never repeats a value, which might be a misplaced secret."""
    try:
        return model.model_validate(dict(setup.settings))
    except ValidationError as error:
        faults = "; ".join(
            f"{'.'.join(map(str, fault['loc'])) or 'its table'}: {fault['msg']}" for fault in error.errors()
        )
        raise ChatError(f"Correct this chat app's settings in config.toml. {faults}") from None


def check_size(size: int | None, limit: int) -> None:
    if size is not None and size > limit:
        raise ChatError(f"The attachment is over the limit of {limit:,} bytes. Send a smaller one.")


async def capped(chunks: AsyncIterable[bytes], limit: int) -> bytes:
    """A download's bytes. It is given up as soon as it passes the limit."""
    data = bytearray()
    async for chunk in chunks:
        data += chunk
        check_size(len(data), limit)
    return bytes(data)


def _safe_for_a_token(address: str) -> str:
    if not re.fullmatch(
        r"(https://[\w.-]+|http://(localhost|127(\.\d+){3}|\[::1\]))(:\d{1,5})?(/[\w./-]*)?", address
    ):
        raise ValueError("give an https:// address, or an http:// one on this machine")
    return address.rstrip("/")


class _ServerSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    server: Annotated[str, AfterValidator(_safe_for_a_token)] = ""


def server_of(setup: ChatSetup, default: str) -> str:
    """For an adapter whose one setting is where its platform's API is."""
    return settings_of(_ServerSettings, setup).server or default


def is_hosted_on(url: str, *servers: str) -> bool:
    """Whether it is on one of the servers, or on a subdomain of one."""
    given = urlsplit(url)
    return not re.search(r"[@\\]", given.netloc) and any(
        given.scheme == server.scheme and f".{given.netloc}".endswith(f".{server.netloc}")
        for server in map(urlsplit, servers)
    )


def well_formed(text: str) -> str:
    """A lone surrogate, which a model can write and no platform takes, becomes U+FFFD."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def utf16_length(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def attachment(
    mime_type: str | None, size: int | None, fetch: Callable[[int], Awaitable[bytes]]
) -> Attachment:
    """One that is not even asked for if the platform says that it is too large."""

    async def checked(limit: int) -> bytes:
        check_size(size, limit)
        return await fetch(limit)

    kinds: dict[str, Literal["image", "audio"]] = {"image": "image", "audio": "audio"}
    mime_type = mime_type or "application/octet-stream"
    return Attachment(kinds.get(mime_type.partition("/")[0], "other"), mime_type, checked)


async def download(url: str, limit: int, headers: Mapping[str, str] | None = None) -> bytes:
    """It follows no redirect, and no error repeats the address, since either could give a token away."""
    try:
        async with (
            make_client(headers=headers, timeout=_DOWNLOAD_PATIENCE_S) as client,
            client.stream("GET", url) as response,
        ):
            if response.status_code != 200:
                raise ChatError(f"The download was answered with HTTP {response.status_code}.")
            if response.headers.get("content-type", "").startswith("text/html"):
                raise ChatError("A web page came in place of the file. Check that the bot may read files.")
            return await capped(response.aiter_bytes(), limit)
    except NetworkSetupError as error:
        raise TryLaterError(f"The download failed. {error}") from None
    except httpx2.HTTPError as error:
        raise TryLaterError(f"The download failed ({type(error).__name__}).") from None


@asynccontextmanager
async def route_to(server: str) -> AsyncIterator[tuple[str | None, ssl.SSLContext]]:
    """The proxy, if any, and the TLS context for a library that cannot use Talaria's HTTP client."""
    try:
        url = parse_url(server)
        proxy = Proxies(os.environ).choose(url.scheme, url.host, url.port)
        tls = await asyncio.to_thread(make_tls_context, os.environ)
    except (ToolError, NetworkSetupError) as error:
        raise ChatError(str(error)) from None
    async with bridge_url(os.environ) if proxy else nullcontext() as bridge:
        yield bridge, tls


def out_of_reach(platform: str, error: Exception) -> TryLaterError:
    """For a library that was given `route_to`. Its own words are left out, since they may hold a token."""
    if why := explain_setup_failure(str(error), os.environ):
        return TryLaterError(f"{platform} is out of reach. {why}")
    return TryLaterError(f"{platform} is out of reach ({type(error).__name__}).")


class Places:
    """The last message read in each conversation, for a platform that keeps no queue for the bot.

    Only the latest are followed, and only once an admitted user has written in them.
    """

    def __init__(self, setup: ChatSetup) -> None:
        self._setup = setup
        self._failures = Counter[str]()

    async def advance(self, incoming: Incoming) -> None:
        """Past a message that is stored. Its id is a number that grows with time."""
        is_admitted = await self._setup.standing(incoming.sender) == "admitted"
        places = await self._read()
        if is_admitted or incoming.conversation in places:
            last = places.pop(incoming.conversation, incoming.id)
            await self._write(places | {incoming.conversation: max(last, incoming.id, key=Decimal)})

    async def catch_up(self, read_after: Callable[[str, str], Awaitable[None]]) -> None:
        """Calls `read_after` with each conversation and its place. One that cannot be read is let go."""
        for conversation, place in (await self._read()).items():
            try:
                await read_after(conversation, place)
            except (ChatError, TryLaterError) as error:
                self._failures[conversation] += 1
                if isinstance(error, TryLaterError) and self._failures[conversation] < _MOST_TRIES:
                    raise
                self._setup.warn(f"What was written in {conversation} meanwhile cannot be read. {error}")
                places = await self._read()
                places.pop(conversation, None)
                await self._write(places)
        self._failures.clear()

    async def _read(self) -> dict[str, str]:
        return dict(json.loads(await self._setup.bookmark.read() or "{}"))

    async def _write(self, places: dict[str, str]) -> None:
        await self._setup.bookmark.write(json.dumps(dict([*places.items()][-_MOST_FOLLOWED:])))
