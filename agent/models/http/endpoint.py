"""HTTP to one provider: server-sent events in, and every failure turned into a cause and a remedy."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from agent.base.errors import Failure, ModelError
from agent.config.model_facts import Facts
from agent.config.providers import Provider
from agent.models.http import error_classification
from agent.models.http.connection import Client, HTTPError, ModelConnection, Response
from agent.models.http.error_bodies import describe_error
from agent.models.http.event_stream import LONGEST_EVENT_BYTES, event_data
from agent.models.http.read_ahead import read_ahead
from agent.models.http.retryable_statuses import retry_delay_s
from agent.models.published_facts import facts_from_listing
from tools.base.limits import MIB
from tools.network.bridge import explain_setup_failure
from tools.secrets.detector import redact

_LISTING_TIMEOUT_S = 3
_WHOLE_LIST = {"messages": "?limit=1000", "gemini": "?pageSize=1000"}  # they send a short page otherwise
_LAST = re.compile(rb'^\[DONE\]$|"message_stop"')


@dataclass(frozen=True)
class Relay:
    """A server of our own that stands in for the provider's."""

    url: str
    key: str
    label: str
    environ: Mapping[str, str] | None = field(default=None, repr=False)  # if it makes connections of its own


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
        self._relay_environ = relay.environ if relay else None
        self._label = relay.label if relay else provider.base_url
        self._url = (relay.url if relay else provider.base_url).rstrip("/")
        if provider.wire == "messages":
            self._url = self._url.removesuffix("/v1") + "/v1"
        self._headers = {"Content-Type": "application/json", **_own_headers(provider, key, relay)}
        self._root = self._url.removesuffix("/v1")

    async def stream_events(self, path: str, content: bytes) -> AsyncGenerator[list[bytes], None]:
        """The events' data, as many at once as have arrived. An answer in plain JSON counts as one."""
        base = self._root if path.startswith("/api/") else self._url
        async with (
            self._request("POST", base + path, content) as response,
            aclosing(read_ahead(response.aiter_bytes())) as chunks,
        ):
            if "application/json" in response.headers.get("content-type", ""):
                yield [await _gather(chunks, LONGEST_EVENT_BYTES)]
                return
            is_json_lines = "ndjson" in response.headers.get("content-type", "")
            async for batch in event_data(chunks, b"" if is_json_lines else b"data:"):
                end = _end_of_stream(batch)
                yield batch[:end]
                if end:
                    break
            # Reading to the end lets the connection serve the next request.
            with suppress(TimeoutError, HTTPError):
                async with asyncio.timeout(0.1):
                    await _gather(chunks, MIB)

    async def list_models(self, path_from_root: str = "") -> dict[str, Facts]:
        """The models that the server lists, each with what it says of them."""
        if self.provider.wire == "ollama" and not self._url.endswith("/v1"):
            path_from_root = path_from_root or "/v1/models"
        url = self._root + path_from_root if path_from_root else f"{self._url}/models"
        url += _WHOLE_LIST.get(self.provider.wire, "")
        try:
            async with asyncio.timeout(_LISTING_TIMEOUT_S), self._request("GET", url, None) as response:
                listing = json.loads(await _gather(response.aiter_bytes(), LONGEST_EVENT_BYTES))
            models = listing if isinstance(listing, list) else listing.get("data", listing.get("models"))
            return {_listed_name(model): facts_from_listing(model) for model in models if _can_chat(model)}
        except (TimeoutError, ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
            raise self.failure("gave no list of models.") from error

    async def post(self, path_from_root: str, content: bytes) -> Any:
        """The server's one answer, as JSON if it is that."""
        async with self._request("POST", self._root + path_from_root, content) as response:
            return _parsed(await _gather(response.aiter_bytes(), LONGEST_EVENT_BYTES))

    def failure(self, what: str, failure: Failure = "passing") -> ModelError:
        return ModelError(redact(f"{self.provider.name} ({self._label}) {what}", [self.key or ""]), failure)

    def refusal(self, lead: str, status: int, body: Any, headers: Mapping[str, str]) -> ModelError:
        """For an error that the server gave in place of a reply, or in the middle of one."""
        detail = describe_error(body)
        if self._relay_environ and (why := explain_setup_failure(detail, self._relay_environ)):
            return self.failure(f"cannot be reached. {why}", "lasting")

        whole = str(body)[:5_000]
        failure = error_classification.classify_error(status, detail, whole)
        remedy = error_classification.remedy(failure, self.provider.key_variables)
        alternatives: tuple[str, ...] = ()
        if failure == "credit" and self.provider.free_models and error_classification.is_of_free_tier(whole):
            alternatives = tuple(f"{self.provider.name}/{model}" for model in self.provider.free_models)
            remedy = (
                f"Turn on billing for the key. A free one has a daily quota for {' and '.join(alternatives)}."
            )

        error = self.failure(f"{lead}: {detail.rstrip('.')}. {remedy}", failure)
        error.status, error.detail = status, redact(detail, [self.key or ""])
        error.alternatives = alternatives
        error.retry_after_s = retry_delay_s(headers, whole)
        return error

    @asynccontextmanager
    async def _request(self, method: str, url: str, body: bytes | None) -> AsyncIterator[Response]:
        connection = ModelConnection(self._client, self.failure, self.provider.is_hosted)
        async with connection.request(method, url, self._headers, body) as response:
            if not response.is_success:
                status = response.status_code
                said = _parsed(await _gather(response.aiter_bytes(), MIB))
                raise self.refusal(f"answered HTTP {status}", status, said, response.headers)
            yield response


def _end_of_stream(batch: list[bytes]) -> int | None:
    """How many of the events belong to the stream, if one of them says that it is the last."""
    for count, data in enumerate(batch, 1):
        if len(data) < 30 and _LAST.search(data):
            return count
    return None


def _own_headers(provider: Provider, key: str | None, relay: Relay | None) -> dict[str, str]:
    if relay:
        return {"Authorization": f"Bearer {relay.key}"}

    headers = {"anthropic-version": "2023-06-01"} if provider.wire == "messages" else {}
    if not key:
        return headers
    if provider.wire == "messages" and not provider.key_is_token:
        return {**headers, "x-api-key": key}
    if provider.wire == "gemini":
        return {"x-goog-api-key": key}
    return {**headers, "Authorization": f"Bearer {key}"}


def _listed_name(model: dict[str, Any]) -> str:
    return str(model.get("id") or model["name"].removeprefix("models/"))


def _can_chat(model: dict[str, Any]) -> bool:
    """Only Gemini's list tells."""
    return "generateContent" in model.get("supportedGenerationMethods", ["generateContent"])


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
