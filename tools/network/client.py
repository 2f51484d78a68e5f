"""The one way to make an HTTP client. Importing it is slow, so do that at first use, off the event loop."""

import asyncio
import os
import ssl
from collections.abc import Mapping
from typing import Any

import httpcore2
import httpx2
from socksio import SOCKSError

from tools.base.cancellation import uninterrupted
from tools.network.addresses import DEFAULT_PORTS
from tools.network.certificates import make_tls_context, untrusted_certificate_error, verification_failure
from tools.network.proxies import HANDSHAKE_S, Proxies, Proxy

_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=30)


def make_client(**options: Any) -> httpx2.AsyncClient:
    """Make a client that uses this process's proxies and certificates. `options` are httpx2's.

    Making it cannot fail. A request raises NetworkSetupError if a setting that it needs is wrong.
    """
    return httpx2.AsyncClient(transport=_RoutingTransport(os.environ), trust_env=False, **options)


class _RoutingTransport(httpx2.AsyncBaseTransport):
    """Hands each request to the library's transport for its proxy, which is made when first needed."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._proxies = Proxies(environ)
        # A transport is kept for each proxy (None is no proxy), both with and without TLS.
        self._transports: dict[tuple[Proxy | None, bool], httpx2.AsyncHTTPTransport] = {}
        self._creation_lock = asyncio.Lock()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = request.url
        if url.scheme not in DEFAULT_PORTS or not url.host:
            raise httpx2.UnsupportedProtocol("It has no scheme or no host.")
        proxy = self._proxies.choose(url.scheme, url.host, url.port or DEFAULT_PORTS[url.scheme])
        transport = await self._transport_for(proxy, is_https=url.scheme == "https")

        try:
            if proxy is None:
                return await transport.handle_async_request(request)
            return await _ProxiedRequest(proxy, self._environ).send(request, transport)
        except httpx2.ConnectError as error:
            if reason := verification_failure(error):
                raise untrusted_certificate_error(url.host, reason, self._environ) from error
            raise

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()

    async def _transport_for(self, proxy: Proxy | None, *, is_https: bool) -> httpx2.AsyncHTTPTransport:
        needs_tls = is_https or (proxy is not None and proxy.scheme == "https")
        route = (proxy, needs_tls)
        if route not in self._transports:
            async with self._creation_lock:
                if route not in self._transports:
                    self._transports[route] = await asyncio.to_thread(
                        self._make_transport, proxy, needs_tls=needs_tls
                    )
        return self._transports[route]

    def _make_transport(self, proxy: Proxy | None, *, needs_tls: bool) -> httpx2.AsyncHTTPTransport:
        # Plain HTTP gets a context that trusts nothing, so that it neither waits nor fails for certificates.
        tls = make_tls_context(self._environ) if needs_tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if proxy is None:
            return httpx2.AsyncHTTPTransport(verify=tls, limits=_LIMITS)
        proxy_tls = tls if proxy.scheme == "https" else None
        httpx_proxy = httpx2.Proxy(proxy.url, auth=proxy.login, ssl_context=proxy_tls)
        return httpx2.AsyncHTTPTransport(verify=tls, limits=_LIMITS, proxy=httpx_proxy)


class _ProxiedRequest:
    """Sends one request through a proxy, and blames a failure on the proxy or on the server.

    httpx2 raises the same errors for both, so this follows the request's progress to tell them apart.
    """

    def __init__(self, proxy: Proxy, environ: Mapping[str, str]) -> None:
        self._proxy = proxy
        self._environ = environ
        self._deadline = asyncio.timeout(HANDSHAKE_S)  # httpx2 would wait for a silent proxy for ever.
        self._is_past_proxy = False
        self._socks_stream: httpcore2.AsyncNetworkStream | None = None

    async def send(self, request: httpx2.Request, transport: httpx2.AsyncHTTPTransport) -> httpx2.Response:
        request.extensions = {**request.extensions, "trace": self._note_progress}
        try:
            async with self._deadline:
                response = await transport.handle_async_request(request)
        except httpx2.ProxyError as error:
            raise self._proxy.refusal_error(str(error), request.url.host) from error
        except (httpx2.TransportError, SOCKSError, TimeoutError) as error:
            if self._is_past_proxy:
                raise
            if reason := verification_failure(error):
                raise untrusted_certificate_error(
                    f"the proxy in {self._proxy.variable}", reason, self._environ
                ) from None
            raise self._proxy.unusable_error(error) from error
        finally:
            if self._socks_stream and not self._is_past_proxy:  # httpx2 leaves it open after a failure.
                await uninterrupted(self._socks_stream.aclose())

        if response.status_code == httpx2.codes.PROXY_AUTHENTICATION_REQUIRED:
            await response.aclose()
            raise self._proxy.login_error()
        return response

    async def _note_progress(self, event: str, details: dict[str, Any]) -> None:
        """Take an event of httpcore2's trace. Once the request is past the proxy, lift the deadline."""
        if event == "socks.connect_tcp.complete":
            self._socks_stream = details["return_value"]
        is_tunnel_open = event in ("proxy.start_tls.started", "socks.setup_socks5_connection.complete")
        is_sending = (
            event == "http11.send_request_headers.started" and details["request"].method != b"CONNECT"
        )
        if (is_tunnel_open or is_sending) and not self._deadline.expired():
            self._is_past_proxy = True
            self._deadline.reschedule(None)
