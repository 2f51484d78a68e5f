"""HTTP to one provider: server-sent events in, and every failure turned into a cause and a remedy."""

import asyncio
import json
import math
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from agent.errors import ModelError
from agent.logs import mask
from agent.models.providers import Provider
from tools.limits import MIB

_CONNECT_TIMEOUT_S = 15
_LISTING_TIMEOUT_S = 3
_LONGEST_EVENT_BYTES = 64 * MIB
_TOO_LONG = re.compile(r"context (length|size|window)|too long|too many tokens", re.IGNORECASE)
_WINDOW_KEYS = ("n_ctx", "max_model_len", "context_length", "context_window", "max_context_length")


def make_client() -> httpx.AsyncClient:
    direct = dict.fromkeys(("all://127.0.0.1", "all://localhost", "all://[::1]"))  # never through a proxy
    try:
        return httpx.AsyncClient(
            mounts=direct, limits=httpx.Limits(max_connections=None, keepalive_expiry=30)
        )
    except (ImportError, ValueError, OSError, httpx.InvalidURL) as error:
        raise ModelError(
            f"The proxy or certificate settings in the environment do not work: {error}"
        ) from error


class Endpoint:
    def __init__(self, client: httpx.AsyncClient, provider: Provider, key: str | None) -> None:
        if key and not re.fullmatch(r"[!-~]+", key):
            raise ModelError(
                f"The key for {provider.name} holds a space or an unusual character. Copy it again."
            )
        self.provider = provider
        self._client = client
        self._key = key

    async def events(self, path: str, body: bytes, silence_s: float) -> AsyncGenerator[bytes, None]:
        """The data of each event. A server that answers with plain JSON gives one."""
        async with self._request("POST", path, body, silence_s) as response:
            chunks = response.aiter_bytes()
            if "application/json" in response.headers.get("content-type", ""):
                yield await _gather(chunks, _LONGEST_EVENT_BYTES)
                return
            async for data in _event_data(chunks, silence_s):
                yield data
                if data == b"[DONE]":
                    break
            # Reading to the end lets the connection serve the next request.
            with suppress(TimeoutError, httpx.HTTPError):
                await asyncio.wait_for(_gather(chunks, MIB), 0.1)

    async def models(self) -> dict[str, int | None]:
        """The models that the server lists, each with its window if it says."""
        try:
            async with (
                asyncio.timeout(_LISTING_TIMEOUT_S),
                self._request("GET", "/models", None, None) as response,
            ):
                listing = json.loads(await _gather(response.aiter_bytes(), _LONGEST_EVENT_BYTES))
            return {str(model["id"]): _window_of(model) for model in listing["data"]}
        except (TimeoutError, ValueError, TypeError, LookupError, RecursionError) as error:
            raise self.failure("gave no list of models.") from error

    def failure(
        self,
        what: str,
        *,
        passing: bool = False,
        retry_after_s: float | None = None,
        status: int | None = None,
    ) -> ModelError:
        message = mask(f"{self.provider.name} ({self.provider.base_url}) {what}", [self._key or ""])
        return ModelError(message, passing=passing, retry_after_s=retry_after_s, status=status)

    @asynccontextmanager
    async def _request(
        self, method: str, path: str, body: bytes | None, silence_s: float | None
    ) -> AsyncIterator[httpx.Response]:
        headers = {"Content-Type": "application/json"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        url = self.provider.base_url.rstrip("/") + path
        timeout = httpx.Timeout(silence_s, connect=_CONNECT_TIMEOUT_S)
        try:
            if not 0 <= (httpx.URL(url).port or 0) < 2**16:
                raise httpx.InvalidURL("There is no such port.")
            async with self._client.stream(
                method, url, content=body, headers=headers, timeout=timeout
            ) as response:
                if not response.is_success:
                    raise self._refusal(response, await _gather(response.aiter_bytes(), MIB))
                yield response
        except (httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
            raise self.failure(
                f"is not a valid address: {error} It must start with http:// or https://."
            ) from error
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise self.failure(
                f"cannot be reached ({str(error) or 'timed out'}). Check the address, the network, and "
                "that the server is running.",
                passing=True,
            ) from error
        except httpx.TimeoutException as error:
            raise self.failure(
                f"sent nothing for {silence_s:g} s. Try again, or raise limits.model_silence_s."
            ) from error
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise self.failure(f"dropped the connection ({cause}). Try again.", passing=True) from error

    def _refusal(self, response: httpx.Response, body: bytes) -> ModelError:
        status = response.status_code
        try:
            detail = describe_error(json.loads(body))
        except (ValueError, RecursionError):
            detail = " ".join(body.decode(errors="replace").split())[:300]
        out_of_credit = status == 402 or b"insufficient_quota" in body
        passing = (status in (408, 409, 429) or status >= 500) and not out_of_credit
        if status in (401, 403):
            variable = "".join(f", or set {name}" for name in self.provider.key_variables[:1])
            remedy = f"Check the key: run `talaria setup`{variable}."
        elif out_of_credit:
            remedy = "Add credit to the account, or choose another model."
        elif passing:
            remedy = "Wait a little and try again, or choose another model."
        elif status == 404 or status < 400:
            remedy = "Check the model's name and the address, which usually ends in /v1."
        elif status == 413 or _TOO_LONG.search(detail):
            remedy = "The conversation is too long: use /clear, or a model with a larger window."
        else:
            remedy = "Check that this model takes tools and any images sent; choose another, or use /clear."
        return self.failure(
            f"answered HTTP {status}: {detail.rstrip('.')}. {remedy}",
            passing=passing,
            retry_after_s=_retry_after(response.headers.get("retry-after", "")),
            status=status,
        )


def describe_error(body: Any) -> str:
    """The message in an error body, in any of the shapes that servers give it."""
    while True:
        match body:
            case [first, *_] | {"error": first} | {"message": first} | {"detail": first} if first:
                body = first
            case _:
                return str(body)[:600]


async def _gather(chunks: AsyncIterator[bytes], most: int) -> bytes:
    data = bytearray()
    async for chunk in chunks:
        data += chunk
        if len(data) > most:
            break
    return bytes(data)


async def _event_data(chunks: AsyncIterator[bytes], silence_s: float) -> AsyncIterator[bytes]:
    # Lines are split as bytes: as text, a U+2028 in the JSON would count as a line break.
    pending, heard = bytearray(), time.monotonic()
    async for chunk in chunks:
        pending += chunk
        if len(pending) > _LONGEST_EVENT_BYTES:
            raise ModelError(
                "The model server sent a line of over 64 MiB. Check that it streams Chat Completions."
            )
        if b"\n" in chunk:
            *lines, pending = pending.split(b"\n")
            for line in lines:
                if line.startswith(b"data:") and (data := line[5:].strip()):
                    yield bytes(data)
                    heard = time.monotonic()
                elif line.startswith(b"error:"):
                    yield json.dumps({"error": line[6:].decode(errors="replace").strip() or "error"}).encode()
        if time.monotonic() - heard > silence_s:  # comments keep a connection alive, but are no answer
            raise httpx.ReadTimeout("only comments")
    if pending.startswith(b"data:") and pending.rstrip().endswith((b"}", b"[DONE]")):
        yield bytes(pending[5:].strip())


def _retry_after(header: str) -> float | None:
    with suppress(ValueError):
        return max(float(header), 0) if math.isfinite(float(header)) else None
    with suppress(ValueError):
        return max(parsedate_to_datetime(header).timestamp() - time.time(), 0)
    return None


def _window_of(model: dict[str, Any]) -> int | None:
    facts = {**model, **(model.get("meta") or {})}
    return next(
        (facts[key] for key in _WINDOW_KEYS if isinstance(facts.get(key), int) and facts[key] > 0), None
    )
