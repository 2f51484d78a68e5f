"""Makes every connection of the web tools, and only to an address that it has checked."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Any

import httpcore2
import httpx2

from tools.base.errors import ToolError
from tools.network import tunnel
from tools.network.addresses import IpAddress, is_public, parse_allowed_address, parse_ip, with_port
from tools.network.proxies import Proxies, Proxy
from tools.web.settings import WebSettings

Resolver = Callable[[str], Awaitable[Sequence[str]]]

_CONNECT_S = 5  # for each address but the last


async def look_up(host: str) -> Sequence[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(each[4][0]) for each in found))


@dataclass(frozen=True)
class AddressGuard(httpcore2.AsyncNetworkBackend):
    """Its methods raise ToolError."""

    settings: WebSettings
    environ: Mapping[str, str]
    resolve: Resolver

    def check(self, host: str, port: int) -> None:
        """As far as can be told with no look-up, which would itself carry the name out."""
        if known := _known(host):
            self._permitted(host, port, known)

    async def addresses(self, host: str, port: int) -> list[IpAddress]:
        try:
            found = _known(host) or [ip_address(each) for each in await self.resolve(host)]
        except OSError as error:
            hint = ""
            if self._proxy_for(host, port):
                hint = " If only the proxy can look names up, the user can set web.trust_proxy = true."
            raise ToolError(f"The host {host} was not found ({error.strerror or error}).{hint}") from error
        return self._permitted(host, port, found)

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,  # noqa: ASYNC109 - httpcore2's signature
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore2.AsyncNetworkStream:
        proxy = self._proxy_for(host, port)
        if proxy and self.settings.trust_proxy and not parse_ip(host):
            return await self._connect(host, port, proxy)
        *others, last = await self.addresses(host, port)
        try:
            for address in others:
                try:
                    async with asyncio.timeout(_CONNECT_S):
                        return await self._connect(str(address), port, proxy)
                except (httpcore2.ConnectError, TimeoutError, ToolError):
                    continue  # the last one's failure is reported
            return await self._connect(str(last), port, proxy)
        except httpcore2.ConnectError as error:
            raise ToolError(f"Cannot connect to {with_port(host, port)}: {error}.") from error

    def _permitted(self, host: str, port: int, found: Sequence[IpAddress]) -> list[IpAddress]:
        allowances = [parse_allowed_address(text) for text in self.settings.allow_private]
        if permitted := [
            address
            for address in found
            if is_public(address) or any(each.covers(host, port, address) for each in allowances)
        ]:
            return permitted
        raise ToolError(
            f"{host} is a private or local address, so it is refused. If the user means it to be reached, "
            f'they can put allow_private = ["{with_port(host, port)}"] under [web] in Talaria\'s config.toml.'
        )

    def _proxy_for(self, host: str, port: int) -> Proxy | None:
        try:
            return Proxies(self.environ).choose("http" if port == 80 else "https", host, port)
        except httpx2.TransportError as error:
            raise ToolError(str(error)) from error

    async def _connect(self, host: str, port: int, proxy: Proxy | None) -> httpcore2.AsyncNetworkStream:
        try:
            return await tunnel.connect(host, port, proxy, self.environ)
        except httpx2.TransportError as error:
            hint = ""
            if not self.settings.trust_proxy and f" {host}" in str(error):  # the proxy refused the address
                hint = " If the proxy takes only names, the user can set web.trust_proxy = true."
            raise ToolError(f"{str(error).rstrip('.')}.{hint}") from error


def _known(host: str) -> list[IpAddress]:
    if host.rpartition(".")[2] == "localhost":
        return [ip_address("127.0.0.1"), ip_address("::1")]
    return [address] if (address := parse_ip(host)) else []
