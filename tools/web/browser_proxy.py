"""A proxy on loopback through which the browser loads everything, so that the guard sees it all."""

from collections.abc import Awaitable, Callable

import httpcore2

from tools.network.addresses import Url
from tools.network.loopback_proxy import LoopbackProxy

Connect = Callable[[str, int], Awaitable[httpcore2.AsyncNetworkStream]]


class BrowserProxy(LoopbackProxy):
    def __init__(self, connect: Connect, on_refusal: Callable[[str], None]) -> None:
        super().__init__()
        self._connect = connect
        self._on_refusal = on_refusal

    async def open_tunnel(self, url: Url) -> httpcore2.AsyncNetworkStream:
        return await self._connect(url.host, url.port)

    def refusal(self, why: str) -> bytes:
        self._on_refusal(why)
        return b""  # a page must not take a refusal for the server's answer
