"""Downloads attachments within a size limit."""

from collections.abc import AsyncIterable, Awaitable, Callable, Mapping
from typing import Literal
from urllib.parse import urlsplit

import httpx2

from agent.runtime.plugin_interfaces.chat_adapter import (
    Attachment,
    ChatError,
    TryLaterError,
)
from tools.network.client import make_client
from tools.network.errors import NetworkSetupError

_TIMEOUT_S = 30
_KIND_BY_MIME_PREFIX: dict[str, Literal["image", "audio"]] = {"image": "image", "audio": "audio"}


def check_size(size: int | None, limit: int) -> None:
    if size is not None and size > limit:
        raise ChatError(f"The attachment is over the limit of {limit:,} bytes. Send a smaller one.")


async def read_up_to(chunks: AsyncIterable[bytes], limit: int) -> bytes:
    """Join a download's chunks. Raises ChatError as soon as they pass `limit` bytes."""
    data = bytearray()
    async for chunk in chunks:
        data += chunk
        check_size(len(data), limit)
    return bytes(data)


def is_hosted_on(url: str, *servers: str) -> bool:
    """Return whether `url` is on one of the servers, or on a subdomain of one."""
    target = urlsplit(url)
    if "@" in target.netloc or "\\" in target.netloc:  # Either could disguise the real host.
        return False
    return any(
        target.scheme == server.scheme and f".{target.netloc}".endswith(f".{server.netloc}")
        for server in map(urlsplit, servers)
    )


def make_attachment(
    mime_type: str | None, size: int | None, fetch: Callable[[int], Awaitable[bytes]]
) -> Attachment:
    """Build an attachment that is not even requested if the `size` that the platform states is too large."""

    async def fetch_if_small_enough(limit: int) -> bytes:
        check_size(size, limit)
        return await fetch(limit)

    mime_type = mime_type or "application/octet-stream"
    mime_prefix = mime_type.partition("/")[0]
    return Attachment(_KIND_BY_MIME_PREFIX.get(mime_prefix, "other"), mime_type, fetch_if_small_enough)


async def download(url: str, limit: int, headers: Mapping[str, str] | None = None) -> bytes:
    """Download a file of at most `limit` bytes.

    No redirect is followed, and no error repeats the address, since either could give a token away.
    """
    try:
        async with (
            make_client(headers=headers, timeout=_TIMEOUT_S) as client,
            client.stream("GET", url) as response,
        ):
            if response.status_code != 200:
                raise ChatError(f"The download was answered with HTTP {response.status_code}.")
            if response.headers.get("content-type", "").startswith("text/html"):
                raise ChatError("A web page came in place of the file. Check that the bot may read files.")
            return await read_up_to(response.aiter_bytes(), limit)
    except NetworkSetupError as error:
        raise TryLaterError(f"The download failed. {error}") from None
    except httpx2.HTTPError as error:
        raise TryLaterError(f"The download failed ({type(error).__name__}).") from None
