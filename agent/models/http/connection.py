"""Sends one HTTP request to a model's server, and says why if that cannot be done."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import lru_cache

import httpx2

from agent.base.errors import FailureKind, ModelError
from tools.network.errors import NetworkSetupError

_TIMEOUT = httpx2.Timeout(None, connect=15).as_dict()  # Whoever waits for the reply times its silence.
_MAX_REDIRECTS = 5
_MAX_PORT = 65_535

Client = httpx2.AsyncClient
Response = httpx2.Response
HTTPError = httpx2.HTTPError


@dataclass(frozen=True)
class ModelConnection:
    client: Client
    make_error: Callable[[str, FailureKind], ModelError]  # It puts the server's name before the given words.
    is_hosted: bool

    @asynccontextmanager
    async def request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> AsyncIterator[Response]:
        """Send a request, and give its response to be read.

        Raises ModelError, also if the connection fails while the response is being read.
        """
        try:
            response = await self._send_following_redirects(method, _parse_url(url), headers, body)
            async with aclosing(response):
                yield response
        except NetworkSetupError as error:
            raise self.make_error(f"cannot be reached. {error}", "lasting") from error
        except (httpx2.InvalidURL, httpx2.UnsupportedProtocol) as error:
            raise self.make_error(
                f"is not a valid address: {error} It must start with http:// or https://.", "lasting"
            ) from error
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise self.make_error(
                f"cannot be reached ({str(error) or 'timed out'}). Check the address, the network, and "
                "that the server is running.",
                "passing" if self.is_hosted else "doubtful",
            ) from error
        except httpx2.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise self.make_error(f"dropped the connection ({cause}). Try again.", "passing") from error

    async def _send_following_redirects(
        self, method: str, url: httpx2.URL, headers: Mapping[str, str], body: bytes | None
    ) -> Response:
        """Send the request. As it holds a key and private code, it follows no redirect elsewhere."""
        for _ in range(_MAX_REDIRECTS + 1):
            response = await self._send(method, url, headers, body)
            if response.next_request is None:
                return response
            await response.aclose()

            target = response.next_request.url
            if not _is_same_server(url, target):
                safe_url = target.copy_with(userinfo=b"", query=None, fragment=None)
                raise self.make_error(
                    f"redirects to another server, {safe_url} (HTTP {response.status_code}). Your key and "
                    "prompt were not sent there. If you trust that server, make it the provider's base URL.",
                    "lasting",
                )
            url = target.copy_with(userinfo=url.userinfo)
            if response.status_code == httpx2.codes.SEE_OTHER:  # The answer waits at that address.
                method = "GET"
                body = None
        raise self.make_error(f"redirects more than {_MAX_REDIRECTS} times. Check its address.", "lasting")

    async def _send(
        self, method: str, url: httpx2.URL, headers: Mapping[str, str], body: bytes | None
    ) -> Response:
        """Send one request. A GET is sent again if the connection turns out to be closed."""
        # Unlike the client's own `build_request`, this adds no cookies, which a model does not need.
        all_headers = self.client.headers.copy()
        all_headers.update(headers)
        request = httpx2.Request(
            method, url, content=body, headers=all_headers, extensions={"timeout": _TIMEOUT}
        )
        try:
            return await self.client.send(request, stream=True)
        except (httpx2.ReadError, httpx2.RemoteProtocolError):
            # A kept connection may have been closing already, as llama-server's is after a stream.
            # A POST may have been paid for, so it is never repeated without the caller knowing.
            if method != "GET":
                raise
            return await self.client.send(request, stream=True)


def _is_same_server(url: httpx2.URL, target: httpx2.URL) -> bool:
    """Whether `target` has the host and port of `url`. It may move from http to https, but not back."""
    if (url.host, url.port) != (target.host, target.port):  # A default port is None, in either scheme.
        return False
    return target.scheme in (url.scheme, "https")


@lru_cache(maxsize=32)
def _parse_url(url: str) -> httpx2.URL:
    address = httpx2.URL(url)
    if address.port is not None and not 0 <= address.port <= _MAX_PORT:
        raise httpx2.InvalidURL("There is no such port.")
    return address
