"""A proxy on loopback through which the browser loads everything, so that the guard sees it all."""

from collections.abc import Awaitable, Callable

import httpcore2

from tools.network.addresses import Url
from tools.network.loopback_proxy import LoopbackProxy

_Connect = Callable[[str, int], Awaitable[httpcore2.AsyncNetworkStream]]


class BrowserProxy(LoopbackProxy):
    """`connect` opens a stream to a host and port. If it raises ToolError, `on_refusal` gets the message."""

    def __init__(self, connect: _Connect, on_refusal: Callable[[str], None]) -> None:
        super().__init__()
        self._connect = connect
        self._on_refusal = on_refusal

    async def open_tunnel(self, url: Url) -> httpcore2.AsyncNetworkStream:
        return await self._connect(url.host, url.port)

    def refusal_response(self, reason: str) -> bytes:
        """Send nothing, since a page must not take a refusal for the server's answer."""
        self._on_refusal(reason)
        return b""
