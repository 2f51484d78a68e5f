"""Gives Talaria's proxies and certificates to libraries and processes that make their own connections.

Each library reads the proxy variables in its own way, and many know neither SOCKS nor ranges in NO_PROXY.
All can use a plain HTTP proxy, so they are given one on loopback, which takes the route that Talaria would.
"""

import asyncio
import re
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import httpcore2
import httpx2

from tools.base.errors import ToolError
from tools.network import tunnel
from tools.network.addresses import Url
from tools.network.certificates import (
    CERTIFICATE_VARIABLES,
    make_bundle,
    make_tls_context,
    named_paths,
    overlooked_bundles,
    untrusted_certificate_error,
)
from tools.network.errors import NetworkSetupError
from tools.network.loopback_proxy import PROXY_USER, LoopbackProxy
from tools.network.proxies import PROXY_KINDS, Proxies

_REFUSAL = re.compile(r"Talaria says <([^>]+)>")  # as it stands in the error of whoever used the bridge
_FAILED_VERIFICATION = re.compile(r"certificate verify failed: ([^(\n]+)")


@asynccontextmanager
async def bridge_url(environ: Mapping[str, str]) -> AsyncIterator[str | None]:
    """The proxy for a library to use until the block ends, or None if `environ` has no proxy."""
    proxies = Proxies(environ)
    if not proxies:
        yield None
        return
    bridge = _Bridge(proxies, environ)
    try:
        url = await bridge.start()
        yield url.replace("://", f"://{PROXY_USER}:{bridge.password}@")
    finally:
        await bridge.close()


@asynccontextmanager
async def child_environment(environ: Mapping[str, str]) -> AsyncIterator[dict[str, str]]:
    """The variables for a process of our own, which hold until the block ends."""
    proxy_variables = [f"{kind}_proxy" for kind in (*PROXY_KINDS, "no")]
    child = {
        name: value
        for name, value in environ.items()
        if name.lower() not in proxy_variables and name not in CERTIFICATE_VARIABLES
    }
    async with AsyncExitStack() as stack:
        if url := await stack.enter_async_context(bridge_url(environ)):
            child |= {"http_proxy": url, "https_proxy": url, "no_proxy": "localhost,127.0.0.1"}
        needs_bundle = named_paths(environ) or overlooked_bundles()
        certificates = await asyncio.to_thread(make_bundle, environ) if needs_bundle else ""
        if certificates:
            bundle = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="talaria-")), "trusted.pem")
            await asyncio.to_thread(bundle.write_text, certificates)
            child |= {"SSL_CERT_FILE": str(bundle), "REQUESTS_CA_BUNDLE": str(bundle)}
        yield child


def explain_setup_failure(said: str, environ: Mapping[str, str]) -> str | None:
    """What to tell the user if a library's error, as text, comes of a bad proxy or certificate."""
    if refusal := _REFUSAL.search(said):
        return refusal[1].replace("\\'", "'")  # the library may have quoted it
    failed = _FAILED_VERIFICATION.search(said)
    if failed is None:
        return None
    try:
        make_tls_context(environ)
    except NetworkSetupError as error:
        return str(error)
    return str(untrusted_certificate_error("the server", failed[1].strip(), environ))


class _Bridge(LoopbackProxy):
    def __init__(self, proxies: Proxies, environ: Mapping[str, str]) -> None:
        super().__init__()
        self._proxies = proxies
        self._environ = environ

    async def open_tunnel(self, url: Url) -> tunnel.Stream:
        async with _refusing():
            proxy = self._proxies.choose("https", url.host, url.port)
            return await tunnel.connect(url.host, url.port, proxy, self._environ)

    async def open_request(
        self, url: Url, method: str, path: str, headers: list[str]
    ) -> tuple[tunnel.Stream, list[str]]:
        async with _refusing():
            proxy = self._proxies.choose("http", url.host, url.port)
            if proxy is None or proxy.is_socks:
                stream = await tunnel.connect(url.host, url.port, proxy, self._environ)
                return stream, [f"{method} {path} HTTP/1.1", *headers]
            # Most HTTP proxies open tunnels only to port 443, so the request itself is passed on.
            stream = await tunnel.connect_to_proxy(proxy, self._environ)
        login = [f"{name}: {value}" for name, value in proxy.login_headers()]
        return stream, [f"{method} http://{url.authority}{path} HTTP/1.1", *headers, *login]

    def refusal(self, why: str) -> bytes:
        """Libraries repeat the status line of a tunnel that failed, and the body of a plain request's."""
        text = " ".join(why.split()).encode("ascii", "replace")
        return b"HTTP/1.1 502 %s\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s" % (
            text,
            len(text),
            text,
        )


@asynccontextmanager
async def _refusing() -> AsyncIterator[None]:
    try:
        yield
    except NetworkSetupError as error:
        raise ToolError(f"Talaria says <{error}>") from error
    except (httpx2.ConnectError, httpcore2.ConnectError) as error:
        raise ToolError(f"Cannot connect: {error}") from error
