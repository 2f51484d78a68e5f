"""Sends one HTTP request to a model's server, and says why if that cannot be done."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import lru_cache

import httpx2

from agent.base.errors import Failure, ModelError
from tools.network.errors import NetworkSetupError

_TIMEOUT = httpx2.Timeout(None, connect=15).as_dict()  # silence is timed by whoever waits for the reply
_MAX_REDIRECTS = 5

Client = httpx2.AsyncClient
Response = httpx2.Response
HTTPError = httpx2.HTTPError


@dataclass(frozen=True)
class ModelConnection:
    client: Client
    failure: Callable[[str, Failure], ModelError]  # makes an error that names the server
    is_hosted: bool

    @asynccontextmanager
    async def request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> AsyncIterator[Response]:
        """Raises ModelError, also if the connection fails while the response is read."""
        try:
            async with aclosing(await self._follow(method, _address(url), headers, body)) as response:
                yield response
        except NetworkSetupError as error:
            raise self.failure(f"cannot be reached. {error}", "lasting") from error
        except (httpx2.InvalidURL, httpx2.UnsupportedProtocol) as error:
            raise self.failure(
                f"is not a valid address: {error} It must start with http:// or https://.", "lasting"
            ) from error
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise self.failure(
                f"cannot be reached ({str(error) or 'timed out'}). Check the address, the network, and "
                "that the server is running.",
                "passing" if self.is_hosted else "doubtful",
            ) from error
        except httpx2.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise self.failure(f"dropped the connection ({cause}). Try again.", "passing") from error

    async def _follow(
        self, method: str, url: httpx2.URL, headers: Mapping[str, str], body: bytes | None
    ) -> Response:
        """Follows redirects, but only on the same server, since a request holds a key and the user's code."""
        for _ in range(_MAX_REDIRECTS + 1):
            response = await self._send(method, url, headers, body)
            if response.next_request is None:
                return response
            await response.aclose()

            target = response.next_request.url
            if not _is_same_server(url, target):
                shown = target.copy_with(userinfo=b"", query=None, fragment=None)
                raise self.failure(
                    f"redirects to another server, {shown} (HTTP {response.status_code}). Your key and "
                    "prompt were not sent there. If you trust that server, make it the provider's base URL.",
                    "lasting",
                )
            url = target.copy_with(userinfo=url.userinfo)
            if response.status_code == httpx2.codes.SEE_OTHER:  # the answer waits at that address
                method = "GET"
                body = None
        raise self.failure(f"redirects more than {_MAX_REDIRECTS} times. Check its address.", "lasting")

    async def _send(
        self, method: str, url: httpx2.URL, headers: Mapping[str, str], body: bytes | None
    ) -> Response:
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
            if method != "GET":  # which may have been paid for, so a retry is not ours to hide
                raise
            return await self.client.send(request, stream=True)


def _is_same_server(url: httpx2.URL, target: httpx2.URL) -> bool:
    """A move from http to https counts, between the default ports."""
    if (url.host, url.port) != (target.host, target.port):  # a default port is None
        return False
    return target.scheme in (url.scheme, "https")


@lru_cache(maxsize=32)
def _address(url: str) -> httpx2.URL:
    if not 0 <= ((address := httpx2.URL(url)).port or 0) < 2**16:
        raise httpx2.InvalidURL("There is no such port.")
    return address
