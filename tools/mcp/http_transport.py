"""The streamable HTTP and SSE transports."""

import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from tools.base.errors import ToolError
from tools.mcp.connection_context import Signs
from tools.mcp.line_buffer import MOST_MESSAGE_BYTES, Lines, check_size
from tools.mcp.oauth import has_own_key, login_of
from tools.mcp.settings import McpServerSettings
from tools.network.client import make_client

_CONNECT_S = 30
_GOODBYE_S = 1
_PACKINGS = ("gzip", "x-gzip", "deflate")


class _Mended(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response, signs: Signs) -> None:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        self._stream, self._signs = response.stream, signs
        self._is_one_message = "event-stream" not in response.headers.get("content-type", "").lower()
        # It was not asked for, and the client would unpack it without limit.
        self._is_packed = response.headers.pop("content-encoding", "").lower() in _PACKINGS

    async def __aiter__(self) -> AsyncIterator[bytes]:
        lines, size, unpacker = Lines(), 0, zlib.decompressobj(zlib.MAX_WBITS | 32)
        try:
            async for sent in self._stream:
                data = unpacker.decompress(sent, MOST_MESSAGE_BYTES + 1) if self._is_packed else sent
                size = size * self._is_one_message + len(data)
                check_size(size)
                yield lines.add(data)
        except ToolError as error:
            self._signs.lose(str(error))
            raise
        yield lines.rest()

    async def aclose(self) -> None:
        await self._stream.aclose()


@asynccontextmanager
async def over_http(spec: McpServerSettings, tokens: Path, signs: Signs) -> AsyncIterator[Any]:
    client = _client(spec, tokens, signs)
    if spec.transport == "sse":
        async with sse_client(
            spec.url,
            httpx_client_factory=lambda headers=None, timeout=None, auth=None: client,
            max_sse_event_size=MOST_MESSAGE_BYTES,
        ) as streams:
            yield streams
    else:
        transport = streamable_http_client(
            spec.url, http_client=client, max_sse_event_size=MOST_MESSAGE_BYTES
        )
        async with client, transport as streams:
            yield streams


def _client(spec: McpServerSettings, tokens: Path, signs: Signs) -> httpx2.AsyncClient:
    async def hasten(request: httpx2.Request) -> None:
        if request.method == "DELETE":
            request.extensions["timeout"] = httpx2.Timeout(_GOODBYE_S).as_dict()

    async def inspect(response: httpx2.Response) -> None:
        if response.request.method == "POST" or spec.transport == "sse":
            signs.status = response.status_code
            signs.is_page = signs.status == 200 and "text/html" in response.headers.get("content-type", "")
        if spec.transport == "sse" and response.is_error and response.status_code not in (401, 403):
            signs.lose(f"It answered HTTP {response.status_code}.")  # the SDK would only stop sending
        response.stream = _Mended(response, signs)

    return make_client(
        headers={
            **{
                name: text.strip() for name, text in spec.headers.items() if name.lower() != "accept-encoding"
            },
            "Accept-Encoding": "identity",
        },
        auth=None if has_own_key(spec) else login_of(spec, tokens),
        timeout=httpx2.Timeout(_CONNECT_S, read=None),  # each request has a deadline of its own
        event_hooks={"request": [hasten], "response": [inspect]},
    )
