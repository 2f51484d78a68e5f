"""Makes one HTTP request through the address guard. It keeps no cookies and follows no redirect.

It uses httpcore2, the layer below Talaria's usual client, because only there can the guard make the
connection. Proxies and certificates still come from tools/network.
"""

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

REDIRECT_STATUSES = (301, 302, 303, 307, 308)

_DEFAULT_HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; Talaria)", "Accept-Encoding": "gzip"}
_SUPPORTED_COMPRESSIONS = ("gzip", "x-gzip", "deflate")
_UNSUPPORTED_COMPRESSIONS = ("br", "zstd", "compress")
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32  # With this, zlib tells the format from the header.


@dataclass(frozen=True)
class WebResponse:
    status: int
    headers: Mapping[str, str]  # The names are in lower case.
    body: bytes = b""
    is_truncated: bool = False  # Whether the body was cut at `web.fetch_bytes`.


async def send_request(
    guard: AddressGuard, url: Url, headers: Mapping[str, str], body: bytes | None = None
) -> WebResponse:
    """Send a GET, or a POST if there is a `body`. Raises ToolError. The caller must limit the time."""
    method = "POST" if body else "GET"
    target = httpcore2.URL(scheme=url.scheme, host=url.host, port=url.port, target=url.target)
    all_headers = {"Host": url.authority, **_DEFAULT_HEADERS, **headers}
    try:
        tls = await asyncio.to_thread(make_tls_context, guard.environ) if url.scheme == "https" else None
        async with (
            httpcore2.AsyncConnectionPool(ssl_context=tls, network_backend=guard) as pool,
            pool.stream(method, target, headers=list(all_headers.items()), content=body) as response,
        ):
            return await _read_response(response, guard.settings.fetch_bytes)
    except NetworkSetupError as error:
        raise ToolError(str(error)) from error
    except (httpcore2.NetworkError, httpcore2.ProtocolError, zlib.error, OSError) as error:
        if reason := verification_failure(error):
            raise ToolError(str(untrusted_certificate_error(url.host, reason, guard.environ))) from error
        cause = str(error)[:300] or type(error).__name__
        raise ToolError(f"The exchange with {url.authority} failed: {cause}.") from error


async def _read_response(response: httpcore2.Response, max_bytes: int) -> WebResponse:
    """Read and decompress the body, up to `max_bytes`. That of a redirect is not read."""
    headers = {
        name.decode().lower(): value.decode(errors="surrogateescape") for name, value in response.headers
    }
    if response.status in REDIRECT_STATUSES:
        return WebResponse(response.status, headers)

    compression = headers.get("content-encoding", "").lower()
    if compression in _UNSUPPORTED_COMPRESSIONS:
        raise ToolError(f"The server compressed its answer with {compression}, which was not asked for.")
    decompressor = zlib.decompressobj(_GZIP_OR_ZLIB) if compression in _SUPPORTED_COMPRESSIONS else None

    body = bytearray()
    received_bytes = 0
    async for data in response.aiter_stream():
        received_bytes += len(data)
        # One byte more than the limit is enough to show that the body is too long.
        body += decompressor.decompress(data, max_bytes + 1 - len(body)) if decompressor else data
        if max(received_bytes, len(body)) > max_bytes:
            return WebResponse(response.status, headers, bytes(body[:max_bytes]), is_truncated=True)

    if decompressor and received_bytes and not decompressor.eof:
        raise ToolError("The server's compressed answer broke off. Try again.")
    return WebResponse(response.status, headers, bytes(body))
