"""Opens a TCP connection, directly or through a proxy, for what cannot use the HTTP client."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus

import httpcore2
from socksio import SOCKSError, socks5

from tools.base.cancellation import uninterrupted
from tools.network.addresses import with_port
from tools.network.certificates import make_tls_context, untrusted_certificate_error, verification_failure
from tools.network.proxies import HANDSHAKE_S, Proxy

Stream = httpcore2.AsyncNetworkStream

# The length of the address in a SOCKS reply, by its type: IPv4 or IPv6. A name is preceded by its length.
_SOCKS_ADDRESS_BYTES = {b"\x01": 4, b"\x04": 16}
_SOCKS_PORT_BYTES = 2


async def connect(host: str, port: int, proxy: Proxy | None, environ: Mapping[str, str]) -> Stream:
    """Open a stream to the host, through `proxy` if there is one.

    A direct connection fails with httpcore2.ConnectError. One through a proxy fails with an
    httpx2.TransportError that names the proxy.
    """
    if proxy is None:
        return await _connect_directly(host, port)
    async with _proxy_handshake(proxy, environ):
        stream = await connect_to_proxy(proxy, environ)
        try:
            if proxy.is_socks:
                await _open_socks_tunnel(stream, proxy, host, port)
            else:
                await _open_http_tunnel(stream, proxy, host, port)
        except BaseException:
            await uninterrupted(stream.aclose())
            raise
    return stream


async def connect_to_proxy(proxy: Proxy, environ: Mapping[str, str]) -> Stream:
    """Open a stream to the proxy itself, with TLS if its scheme is https. Raises NetworkSetupError."""
    tls = await asyncio.to_thread(make_tls_context, environ) if proxy.scheme == "https" else None
    async with _proxy_handshake(proxy, environ):
        stream = await _connect_directly(proxy.host, proxy.port)
        return await stream.start_tls(tls, proxy.host) if tls else stream


async def _connect_directly(host: str, port: int) -> Stream:
    backend: httpcore2.AsyncNetworkBackend = httpcore2.AnyIOBackend()
    return await backend.connect_tcp(host, port)


@asynccontextmanager
async def _proxy_handshake(proxy: Proxy, environ: Mapping[str, str]) -> AsyncIterator[None]:
    """Limit the time of the block, and report its failures as a NetworkSetupError about the proxy."""
    try:
        async with asyncio.timeout(HANDSHAKE_S):
            yield
    except (httpcore2.NetworkError, httpcore2.ProtocolError, SOCKSError, OSError) as error:
        if reason := verification_failure(error):
            raise untrusted_certificate_error(f"the proxy in {proxy.variable}", reason, environ) from error
        raise proxy.unusable_error(error) from error


async def _open_http_tunnel(stream: Stream, proxy: Proxy, host: str, port: int) -> None:
    host_and_port = with_port(host, port)
    url = httpcore2.URL(scheme=proxy.scheme, host=proxy.host, port=proxy.port, target=host_and_port)
    request = httpcore2.Request("CONNECT", url, headers=[("Host", host_and_port), *proxy.login_headers()])
    response = await httpcore2.AsyncHTTP11Connection(url.origin, stream).handle_async_request(request)
    if not HTTPStatus.OK <= response.status < HTTPStatus.MULTIPLE_CHOICES:
        reason = response.extensions["reason_phrase"].decode("ascii", "ignore")
        raise proxy.refusal_error(f"{response.status} {reason}", host)


async def _open_socks_tunnel(stream: Stream, proxy: Proxy, host: str, port: int) -> None:
    await _log_in_to_socks(stream, proxy)
    request = socks5.SOCKS5CommandRequest.from_address(socks5.SOCKS5Command.CONNECT, (host, port))
    await stream.write(request.dumps())

    # Exactly the reply is read, since whatever follows it comes from the server.
    header = await _read_exactly(stream, 4)
    address_bytes = _SOCKS_ADDRESS_BYTES.get(header[3:]) or (await _read_exactly(stream, 1))[0]
    address_and_port = await _read_exactly(stream, address_bytes + _SOCKS_PORT_BYTES)
    code = socks5.SOCKS5Reply.loads(header + address_and_port).reply_code
    if code != socks5.SOCKS5ReplyCode.SUCCEEDED:
        raise proxy.refusal_error(f"could not connect: {code.name.lower().replace('_', ' ')}", host)


async def _log_in_to_socks(stream: Stream, proxy: Proxy) -> None:
    """Agree on a method of authentication, and send the proxy's login if it has one."""
    methods = socks5.SOCKS5AuthMethod
    method = methods.USERNAME_PASSWORD if proxy.login else methods.NO_AUTH_REQUIRED
    await stream.write(socks5.SOCKS5AuthMethodsRequest([method]).dumps())
    if socks5.SOCKS5AuthReply.loads(await _read_exactly(stream, 2)).method != method:
        raise proxy.login_error()

    if proxy.login:
        user, password = proxy.login
        await stream.write(socks5.SOCKS5UsernamePasswordRequest(user.encode(), password.encode()).dumps())
        if not socks5.SOCKS5UsernamePasswordReply.loads(await _read_exactly(stream, 2)).success:
            raise proxy.login_error()


async def _read_exactly(stream: Stream, count: int) -> bytes:
    data = b""
    while len(data) < count:
        more = await stream.read(count - len(data))
        if not more:
            raise ConnectionError("it closed the connection")
        data += more
    return data
