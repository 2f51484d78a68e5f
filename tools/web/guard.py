"""Makes every connection of the web tools, and only to an address that it has checked."""

import asyncio
import base64
import socket
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import httpcore

from tools.cancellation import uninterrupted
from tools.errors import ToolError
from tools.web.addresses import Address, is_public, literal, parse_allowance, with_port
from tools.web.settings import WebSettings

Resolver = Callable[[str], Awaitable[Sequence[str]]]

_CONNECT_S = 5  # for each address but the last
_LONGEST_HEAD = 65_536


async def look_up(host: str) -> Sequence[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(each[4][0]) for each in found))


@dataclass(frozen=True)
class Guard(httpcore.AsyncNetworkBackend):
    """Its methods raise ToolError."""

    settings: WebSettings
    environ: Mapping[str, str]
    resolve: Resolver

    def check(self, host: str, port: int) -> None:
        """As far as can be told with no look-up, which would itself carry the name out."""
        if known := _known(host):
            self._permitted(host, port, known)

    async def addresses(self, host: str, port: int) -> list[Address]:
        try:
            found = _known(host) or [ip_address(each) for each in await self.resolve(host)]
        except OSError as error:
            hint = " If only the proxy can look names up, the user can set web.trust_proxy = true."
            hint *= bool(self._proxy_for(host, port))
            raise ToolError(f"The host {host} was not found ({error.strerror or error}).{hint}") from error
        return self._permitted(host, port, found)

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,  # noqa: ASYNC109 - httpcore's signature
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore.AsyncNetworkStream:
        proxy = self._proxy_for(host, port)
        if proxy and self.settings.trust_proxy and not literal(host):
            return await _tunnel(proxy, host, port)
        *others, last = await self.addresses(host, port)
        try:
            for address in others:
                try:
                    async with asyncio.timeout(_CONNECT_S):
                        return await _connect(address, port, proxy)
                except (httpcore.ConnectError, TimeoutError, ToolError):
                    continue  # the last one's failure is reported
            return await _connect(last, port, proxy)
        except httpcore.ConnectError as error:
            raise ToolError(f"Cannot connect to {with_port(host, port)}: {error}.") from error

    def _permitted(self, host: str, port: int, found: Sequence[Address]) -> list[Address]:
        allowances = [parse_allowance(text) for text in self.settings.allow_private]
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

    def _proxy_for(self, host: str, port: int) -> str:
        def setting(kind: str) -> str:
            return self.environ.get(f"{kind}_proxy") or self.environ.get(f"{kind.upper()}_PROXY", "")

        is_local = any(address.is_loopback for address in _known(host))
        if is_local or proxy_bypass_environment(with_port(host, port), {"no": setting("no")}):
            return ""
        return setting("http" if port == 80 else "https") or setting("all")


def _known(host: str) -> list[Address]:
    if host.rpartition(".")[2] == "localhost":
        return [ip_address("127.0.0.1"), ip_address("::1")]
    return [address] if (address := literal(host)) else []


async def _connect(address: Address, port: int, proxy: str) -> httpcore.AsyncNetworkStream:
    return await (_tunnel(proxy, str(address), port) if proxy else _open(str(address), port))


async def _open(host: str, port: int) -> httpcore.AsyncNetworkStream:
    backend: httpcore.AsyncNetworkBackend = httpcore.AnyIOBackend()
    return await backend.connect_tcp(host, port)


async def _tunnel(proxy: str, host: str, port: int) -> httpcore.AsyncNetworkStream:
    place = with_port(host, port)
    try:
        parts = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        if parts.scheme != "http" or not parts.hostname:
            raise ValueError("only an http:// proxy can be used")
        lines = [f"CONNECT {place} HTTP/1.1", f"Host: {place}"]
        if parts.username:
            login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode())
            lines.append(f"Proxy-Authorization: Basic {login.decode()}")
        stream, head = await _open(parts.hostname, parts.port or 80), b""
    except (ValueError, httpcore.ConnectError) as error:
        raise ToolError(f"The proxy that the environment names does not work: {error}.") from error
    try:
        await stream.write("\r\n".join([*lines, "", ""]).encode())
        while b"\r\n\r\n" not in head and len(head) < _LONGEST_HEAD and (data := await stream.read(4096)):
            head += data
        if (status := head[9:12].decode("latin-1")) != "200":
            raise ToolError(
                f"The proxy that the environment names answered {status!r} for {place}. "
                "If it takes only names, the user can set web.trust_proxy = true."
            )
    except BaseException:
        await uninterrupted(stream.aclose())
        raise
    return stream
