"""Sends one HTTP request to a model's server, and says why if that cannot be done."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import lru_cache
from urllib.request import getproxies

import httpx

from agent.errors import Failure, ModelError
from agent.models.direct import DirectTransport

_TIMEOUT = httpx.Timeout(None, connect=15)  # silence is timed by whoever waits for the reply

Response = httpx.Response
HTTPError = httpx.HTTPError


class Client(httpx.AsyncClient):
    """Goes through the proxies of the environment, if it names any, but never to this machine."""

    def __init__(self) -> None:
        self._direct, self._has_proxies = DirectTransport(), bool(getproxies())
        if self._has_proxies:
            loopback = {f"all://{host}": self._direct for host in ("127.0.0.1", "localhost", "[::1]")}
            super().__init__(mounts=loopback, limits=httpx.Limits(max_connections=None, keepalive_expiry=30))
        else:
            super().__init__(transport=self._direct)
        self._usual = dict(self.headers)

    async def begin(
        self, method: str, url: httpx.URL, headers: Mapping[str, str], body: bytes | None
    ) -> httpx.Response:
        """As `send` with `stream`. A model needs no cookies, and they take a tenth of a step's time."""
        if self._has_proxies or url.userinfo:
            request = self.build_request(method, url, content=body, headers=headers, timeout=_TIMEOUT)
            return await self.send(request, stream=True)
        request = httpx.Request(method, url, content=body, headers={**self._usual, **headers})
        return await self._direct.handle_async_request(request)


def make_client() -> Client:
    try:
        return Client()
    except (ImportError, ValueError, OSError, httpx.InvalidURL) as error:
        raise ModelError(
            f"The proxy or certificate settings in the environment do not work: {error}"
        ) from error


@dataclass(frozen=True)
class Connection:
    client: Client
    failure: Callable[[str, Failure], ModelError]  # makes an error that names the server
    is_hosted: bool

    @asynccontextmanager
    async def request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> AsyncIterator[Response]:
        """Raises ModelError, also if the connection fails while the response is read."""
        try:
            async with aclosing(await self.client.begin(method, _address(url), headers, body)) as response:
                yield response
        except (httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
            raise self.failure(
                f"is not a valid address: {error} It must start with http:// or https://.", "lasting"
            ) from error
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise self.failure(
                f"cannot be reached ({str(error) or 'timed out'}). Check the address, the network, and "
                "that the server is running.",
                "passing" if self.is_hosted else "doubtful",
            ) from error
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise self.failure(f"dropped the connection ({cause}). Try again.", "passing") from error


@lru_cache(maxsize=32)
def _address(url: str) -> httpx.URL:
    if not 0 <= ((address := httpx.URL(url)).port or 0) < 2**16:
        raise httpx.InvalidURL("There is no such port.")
    return address
