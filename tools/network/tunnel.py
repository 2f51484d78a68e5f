"""Opens a TCP connection, directly or through a proxy, for what cannot use the HTTP client."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import httpcore2
from socksio import SOCKSError, socks5

from tools.base.cancellation import uninterrupted
from tools.network.addresses import with_port
from tools.network.certificates import make_tls_context, untrusted_certificate_error, verification_failure
from tools.network.proxies import HANDSHAKE_S, Proxy

Stream = httpcore2.AsyncNetworkStream

_SOCKS_ADDRESS_BYTES = {b"\x01": 4, b"\x04": 16}  # by type; a name has its length before it


async def connect(host: str, port: int, proxy: Proxy | None, environ: Mapping[str, str]) -> Stream:
    """Raises httpcore2.ConnectError without a proxy, and an httpx2.TransportError that names it with one."""
    if proxy is None:
        return await _connect_directly(host, port)
    async with _blaming(proxy, environ):
        stream = await connect_to_proxy(proxy, environ)
        try:
            if proxy.is_socks:
                await _ask_socks_proxy(stream, proxy, host, port)
            else:
                await _ask_http_proxy(stream, proxy, host, port)
        except BaseException:
            await uninterrupted(stream.aclose())
            raise
    return stream


async def connect_to_proxy(proxy: Proxy, environ: Mapping[str, str]) -> Stream:
    """Raises NetworkSetupError."""
    tls = await asyncio.to_thread(make_tls_context, environ) if proxy.scheme == "https" else None
    async with _blaming(proxy, environ):
        stream = await _connect_directly(proxy.host, proxy.port)
        return await stream.start_tls(tls, proxy.host) if tls else stream


async def _connect_directly(host: str, port: int) -> Stream:
    backend: httpcore2.AsyncNetworkBackend = httpcore2.AnyIOBackend()
    return await backend.connect_tcp(host, port)


@asynccontextmanager
async def _blaming(proxy: Proxy, environ: Mapping[str, str]) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(HANDSHAKE_S):
            yield
    except (httpcore2.NetworkError, httpcore2.ProtocolError, SOCKSError, OSError) as error:
        if why := verification_failure(error):
            raise untrusted_certificate_error(f"the proxy in {proxy.variable}", why, environ) from error
        raise proxy.unusable(error) from error


async def _ask_http_proxy(stream: Stream, proxy: Proxy, host: str, port: int) -> None:
    place = with_port(host, port)
    url = httpcore2.URL(scheme=proxy.scheme, host=proxy.host, port=proxy.port, target=place)
    request = httpcore2.Request("CONNECT", url, headers=[("Host", place), *proxy.login_headers()])
    response = await httpcore2.AsyncHTTP11Connection(url.origin, stream).handle_async_request(request)
    if not 200 <= response.status < 300:
        reason = response.extensions["reason_phrase"].decode("ascii", "ignore")
        raise proxy.refusal(f"{response.status} {reason}", host)


async def _ask_socks_proxy(stream: Stream, proxy: Proxy, host: str, port: int) -> None:
    methods = socks5.SOCKS5AuthMethod
    method = methods.USERNAME_PASSWORD if proxy.login else methods.NO_AUTH_REQUIRED
    await stream.write(socks5.SOCKS5AuthMethodsRequest([method]).dumps())
    if socks5.SOCKS5AuthReply.loads(await _read_exactly(stream, 2)).method != method:
        raise proxy.login_refusal()

    if proxy.login:
        user, password = proxy.login
        await stream.write(socks5.SOCKS5UsernamePasswordRequest(user.encode(), password.encode()).dumps())
        if not socks5.SOCKS5UsernamePasswordReply.loads(await _read_exactly(stream, 2)).success:
            raise proxy.login_refusal()

    request = socks5.SOCKS5CommandRequest.from_address(socks5.SOCKS5Command.CONNECT, (host, port))
    await stream.write(request.dumps())
    reply = await _read_exactly(stream, 4)
    address_bytes = _SOCKS_ADDRESS_BYTES.get(reply[3:]) or (await _read_exactly(stream, 1))[0]
    reply += await _read_exactly(stream, address_bytes + 2)
    code = socks5.SOCKS5Reply.loads(reply).reply_code
    if code != socks5.SOCKS5ReplyCode.SUCCEEDED:
        raise proxy.refusal(f"could not connect: {code.name.lower().replace('_', ' ')}", host)


async def _read_exactly(stream: Stream, count: int) -> bytes:
    data = b""
    while len(data) < count:
        more = await stream.read(count - len(data))
        if not more:
            raise ConnectionError("it closed the connection")
        data += more
    return data
