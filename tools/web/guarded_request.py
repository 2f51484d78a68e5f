"""One HTTP exchange through the guard, bounded in size. It keeps no cookies and follows no redirect."""

import asyncio
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

import httpcore2

from tools.base.errors import ToolError
from tools.network.addresses import Url
from tools.network.certificates import make_tls_context, untrusted_certificate_error, verification_failure
from tools.network.errors import NetworkSetupError
from tools.web.address_guard import AddressGuard

REDIRECTS = (301, 302, 303, 307, 308)

_HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; Talaria)", "Accept-Encoding": "gzip"}


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str]  # with names in lower case
    body: bytes = b""
    is_cut: bool = False


async def send_request(
    guard: AddressGuard, url: Url, headers: Mapping[str, str], body: bytes | None = None
) -> Response:
    """A POST if there is a `body`. Raises ToolError."""
    place = httpcore2.URL(scheme=url.scheme, host=url.host, port=url.port, target=url.target)
    sent = [*{"Host": url.authority, **_HEADERS, **headers}.items()]
    try:
        tls = await asyncio.to_thread(make_tls_context, guard.environ) if url.scheme == "https" else None
        async with (
            httpcore2.AsyncConnectionPool(ssl_context=tls, network_backend=guard) as pool,
            pool.stream("POST" if body else "GET", place, headers=sent, content=body) as reply,
        ):
            got = {k.decode().lower(): v.decode(errors="surrogateescape") for k, v in reply.headers}
            if reply.status in REDIRECTS:
                return Response(reply.status, got)
            packing = got.get("content-encoding", "").lower()
            return Response(reply.status, got, *await _read(reply, packing, guard.settings.fetch_bytes))
    except NetworkSetupError as error:
        raise ToolError(str(error)) from error
    except (httpcore2.NetworkError, httpcore2.ProtocolError, zlib.error, OSError) as error:
        if why := verification_failure(error):
            raise ToolError(str(untrusted_certificate_error(url.host, why, guard.environ))) from error
        cause = str(error)[:300] or type(error).__name__
        raise ToolError(f"The exchange with {url.authority} failed: {cause}.") from error


async def _read(reply: httpcore2.Response, packing: str, most: int) -> tuple[bytes, bool]:
    if packing in ("br", "zstd", "compress"):
        raise ToolError(f"The server compressed its answer with {packing}, which was not asked for.")
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32) if packing in ("gzip", "x-gzip", "deflate") else None
    body, received = bytearray(), 0
    async for data in reply.aiter_stream():
        received += len(data)
        body += unpacker.decompress(data, most + 1 - len(body)) if unpacker else data
        if max(received, len(body)) > most:
            return bytes(body[:most]), True
    if unpacker and received and not unpacker.eof:
        raise ToolError("The server's compressed answer broke off. Try again.")
    return bytes(body), False
