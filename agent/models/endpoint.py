"""HTTP to one provider: server-sent events in, and every failure turned into a cause and a remedy."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.request import getproxies

import httpx

from agent.errors import Failure, ModelError
from agent.logs import mask
from agent.models import failures
from agent.models.almanac import from_listing
from agent.models.direct import DirectTransport
from agent.models.facts import Facts
from agent.models.providers import Provider
from tools.limits import MIB

_TIMEOUT = httpx.Timeout(None, connect=15)  # silence is timed by whoever waits for the reply
_LISTING_TIMEOUT_S = 3
_LONGEST_EVENT_BYTES = 64 * MIB
_LAST = re.compile(rb'^\[DONE\]$|"message_stop"')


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
class Relay:
    """A server of our own that stands in for the provider's."""

    url: str
    key: str
    label: str


class Endpoint:
    def __init__(
        self, client: Client, provider: Provider, key: str | None, relay: Relay | None = None
    ) -> None:
        if key and not re.fullmatch(r"[!-~]+", key):
            raise ModelError(
                f"The key for {provider.name} holds a space or an unusual character. Copy it again.", "key"
            )
        self.provider, self.key = provider, key
        self._client = client
        self._label = relay.label if relay else provider.base_url
        self._url = (relay.url if relay else provider.base_url).rstrip("/")
        self._headers = {"Content-Type": "application/json"}
        if provider.wire == "messages":
            self._url = self._url.removesuffix("/v1") + "/v1"
            self._headers |= {"anthropic-version": "2023-06-01", **({"x-api-key": key} if key else {})}
        elif bearer := relay.key if relay else key:
            self._headers["Authorization"] = f"Bearer {bearer}"

    async def events(self, path: str, content: bytes) -> AsyncGenerator[list[bytes], None]:
        """The events' data, as many at once as have arrived. An answer in plain JSON counts as one."""
        async with self._request("POST", self._url + path, content) as response:
            chunks = response.aiter_bytes()
            if "application/json" in response.headers.get("content-type", ""):
                yield [await _gather(chunks, _LONGEST_EVENT_BYTES)]
                return
            async for batch in _event_data(chunks):
                ends = (place for place, data in enumerate(batch, 1) if len(data) < 30 and _LAST.search(data))
                yield batch[: (end := next(ends, None))]
                if end:
                    break
            # Reading to the end lets the connection serve the next request.
            with suppress(TimeoutError, httpx.HTTPError):
                async with asyncio.timeout(0.1):
                    await _gather(chunks, MIB)

    async def models(self, path_from_root: str = "") -> dict[str, Facts]:
        """The models that the server lists, each with what it says of them."""
        url = self._url.removesuffix("/v1") + path_from_root if path_from_root else f"{self._url}/models"
        try:
            async with asyncio.timeout(_LISTING_TIMEOUT_S), self._request("GET", url, None) as response:
                listing = json.loads(await _gather(response.aiter_bytes(), _LONGEST_EVENT_BYTES))
            models = listing if isinstance(listing, list) else listing.get("data", listing.get("models"))
            return {str(model.get("id") or model["name"]): from_listing(model) for model in models}
        except (TimeoutError, ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
            raise self.failure("gave no list of models.") from error

    def failure(self, what: str, failure: Failure = "passing") -> ModelError:
        return ModelError(mask(f"{self.provider.name} ({self._label}) {what}", [self.key or ""]), failure)

    def refusal(self, lead: str, status: int, body: Any, headers: Mapping[str, str]) -> ModelError:
        """For an error that the server gave in place of a reply, or in the middle of one."""
        detail = failures.describe_error(body)
        failure = failures.classify(status, f"{detail} {str(body)[:5_000]}")
        remedy = failures.remedy(failure, self.provider.key_variables)
        error = self.failure(f"{lead}: {detail.rstrip('.')}. {remedy}", failure)
        error.status, error.detail = status, mask(detail, [self.key or ""])
        error.retry_after_s = failures.retry_after(headers, str(body)[:5_000])
        return error

    @asynccontextmanager
    async def _request(self, method: str, url: str, body: bytes | None) -> AsyncIterator[httpx.Response]:
        try:
            async with aclosing(
                await self._client.begin(method, _address(url), self._headers, body)
            ) as response:
                if not response.is_success:
                    status, said = response.status_code, _parsed(await _gather(response.aiter_bytes(), MIB))
                    raise self.refusal(f"answered HTTP {status}", status, said, response.headers)
                yield response
        except (httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
            raise self.failure(
                f"is not a valid address: {error} It must start with http:// or https://.", "lasting"
            ) from error
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise self.failure(
                f"cannot be reached ({str(error) or 'timed out'}). Check the address, the network, and "
                "that the server is running.",
                "passing" if self.provider.is_hosted else "doubtful",
            ) from error
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise self.failure(f"dropped the connection ({cause}). Try again.") from error


@lru_cache(maxsize=32)
def _address(url: str) -> httpx.URL:
    if not 0 <= ((address := httpx.URL(url)).port or 0) < 2**16:
        raise httpx.InvalidURL("There is no such port.")
    return address


def _parsed(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return " ".join(body.decode(errors="replace").split())[:300]


async def _gather(chunks: AsyncIterator[bytes], most: int) -> bytes:
    data = bytearray()
    async for chunk in chunks:
        data += chunk
        if len(data) > most:
            break
    return bytes(data)


async def _event_data(chunks: AsyncIterator[bytes]) -> AsyncIterator[list[bytes]]:
    # Lines are split as bytes: as text, a U+2028 in the JSON would count as a line break.
    pending = bytearray()
    async for chunk in chunks:
        pending += chunk
        if len(pending) > _LONGEST_EVENT_BYTES:
            raise ModelError("The model server sent a line of over 64 MiB. Check its address.")
        if b"\n" in chunk:
            *lines, rest = bytes(pending).split(b"\n")
            pending, batch = bytearray(rest), []
            for line in lines:
                if line.startswith(b"data:") and (data := line[5:].strip()):
                    batch.append(data)
                elif line.startswith(b"error:"):
                    said = line[6:].decode(errors="replace").strip() or "error"
                    batch.append(json.dumps({"error": said}).encode())
            yield batch
    if pending.startswith(b"data:") and pending.rstrip().endswith((b"}", b"[DONE]")):
        yield [bytes(pending[5:].strip())]
