"""The two transports over HTTP: streamable HTTP, and the older one of server-sent events (SSE)."""

import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from tools.base.errors import ToolError
from tools.mcp.connection_status import ConnectionStatus
from tools.mcp.line_buffer import MAX_MESSAGE_BYTES, LineBuffer, check_message_size
from tools.mcp.oauth import has_static_credentials, oauth_for
from tools.mcp.settings import McpServerSettings
from tools.network.client import make_client

_CONNECT_TIMEOUT_S = 30
_END_SESSION_TIMEOUT_S = 1
_COMPRESSIONS = ("gzip", "x-gzip", "deflate")
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32  # With this, zlib tells the format from the header.
_AUTH_STATUSES = (httpx2.codes.UNAUTHORIZED, httpx2.codes.FORBIDDEN)


@asynccontextmanager
async def open_http_transport(
    spec: McpServerSettings, token_folder: Path, status: ConnectionStatus
) -> AsyncIterator[Any]:
    """Yield the SDK's streams of incoming and outgoing messages."""
    client = _make_http_client(spec, token_folder, status)
    if spec.transport == "sse":
        async with sse_client(
            spec.url,
            httpx_client_factory=lambda headers=None, timeout=None, auth=None: client,
            max_sse_event_size=MAX_MESSAGE_BYTES,
        ) as streams:
            yield streams
    else:
        transport = streamable_http_client(spec.url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES)
        async with client, transport as streams:
            yield streams


def _make_http_client(
    spec: McpServerSettings, token_folder: Path, status: ConnectionStatus
) -> httpx2.AsyncClient:
    """Make a client that sends the server's credentials, and records in `status` how it answers."""

    async def on_request(request: httpx2.Request) -> None:
        if request.method == "DELETE":  # It ends the session, and must not hold up closing.
            request.extensions["timeout"] = httpx2.Timeout(_END_SESSION_TIMEOUT_S).as_dict()

    async def on_response(response: httpx2.Response) -> None:
        code = response.status_code
        if response.request.method == "POST" or spec.transport == "sse":
            status.http_status = code
            is_html = "text/html" in response.headers.get("content-type", "")
            status.got_web_page = code == httpx2.codes.OK and is_html
        if spec.transport == "sse" and response.is_error and code not in _AUTH_STATUSES:
            status.mark_lost(f"It answered HTTP {code}.")  # The SDK would stop sending, and say nothing.
        response.stream = _CheckedBody(response, status)

    headers = {
        name: value.strip() for name, value in spec.headers.items() if name.lower() != "accept-encoding"
    }
    return make_client(
        headers={**headers, "Accept-Encoding": "identity"},
        auth=None if has_static_credentials(spec) else oauth_for(spec, token_folder),
        timeout=httpx2.Timeout(_CONNECT_TIMEOUT_S, read=None),  # Each MCP request has its own deadline.
        event_hooks={"request": [on_request], "response": [on_response]},
    )


class _CheckedBody(httpx2.AsyncByteStream):
    """The body of a response, with the size of its messages limited and invalid text replaced."""

    def __init__(self, response: httpx2.Response, status: ConnectionStatus) -> None:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        self._stream = response.stream
        self._status = status
        self._is_event_stream = "event-stream" in response.headers.get("content-type", "").lower()
        # Some servers compress unasked. The header is removed, or the client would decompress without limit.
        self._is_compressed = response.headers.pop("content-encoding", "").lower() in _COMPRESSIONS

    async def __aiter__(self) -> AsyncIterator[bytes]:
        lines = LineBuffer()
        decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)
        total_bytes = 0
        try:
            async for chunk in self._stream:
                data = decompressor.decompress(chunk, MAX_MESSAGE_BYTES + 1) if self._is_compressed else chunk
                total_bytes += len(data)
                # An event stream carries any number of messages, so its total has no limit.
                check_message_size(len(data) if self._is_event_stream else total_bytes)
                yield lines.add(data)
        except ToolError as error:
            self._status.mark_lost(str(error))
            raise
        yield lines.flush()

    async def aclose(self) -> None:
        await self._stream.aclose()
