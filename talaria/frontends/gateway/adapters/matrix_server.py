"""Sends requests to a Matrix homeserver, and raises its errors as ChatError or TryLaterError.

Responses are read as plain JSON, because nio's own parsing logs messages and reads a download whole.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

import httpx2
from nio.api import Api

from agent.runtime.plugin_interfaces.chat_adapter import ChatError, TryLaterError
from talaria.frontends.gateway.adapters.common.downloads import check_size, read_up_to
from talaria.frontends.gateway.adapters.matrix_events import Json, get_text
from tools.base.backoff import parse_retry_after
from tools.network.client import make_client

_TIMEOUT_S = 120
_MAX_ERROR_BYTES = 4_096


class MatrixRequestError(ChatError):
    """The homeserver refused one request. The account itself still works."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Homeserver:
    """A client for one homeserver. Use it with `async with`, which closes its connections."""

    def __init__(self, url: str, token: str) -> None:
        self._url = url
        # Media may lie at another host, to which the client does not carry the token.
        self._client = make_client(timeout=None, follow_redirects=True)
        self._token = token

    async def __aenter__(self) -> "Homeserver":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.aclose()

    async def call(
        self, build_request: Callable[..., tuple[Any, ...]], *arguments: Any, **options: Any
    ) -> Json:
        """Send the request that a method of nio's `Api` builds, and return the JSON response."""
        # Those methods take the access token first. It is left blank, and sent in a header instead.
        async with self._request(*build_request("", *arguments, **options)) as response:
            return await _read_json(response)

    async def members(self, room: str, sync_token: str) -> dict[str, str]:
        """Return the display names, by user id, of those who were in a room or invited at a sync's token."""
        # The path is built here, since nio can ask only about the present.
        target = f"/_matrix/client/v3/rooms/{quote(room, safe='')}/members?{urlencode({'at': sync_token})}"
        async with self._request("GET", target) as response:
            return {
                event["state_key"]: get_text(event["content"], "displayname")
                for event in (await _read_json(response))["chunk"]
                if event["content"].get("membership") in ("join", "invite")
            }

    async def upload(self, data: bytes, mime_type: str, name: str) -> str:
        async with self._request(*Api.upload("", name), data, mime_type) as response:
            return str((await _read_json(response))["content_uri"])

    async def download(self, server: str, media: str, limit: int) -> bytes:
        async with self._request(*Api.download(server, media, access_token="")) as response:
            check_size(int(response.headers.get("Content-Length", 0)), limit)
            return await read_up_to(response.aiter_bytes(), limit)

    @asynccontextmanager
    async def _request(
        self, method: str, target: str, body: str | bytes | None = None, mime_type: str = "application/json"
    ) -> AsyncIterator[httpx2.Response]:
        """Yield the streamed response to a request. A failure or any status but 200 is raised."""
        path, _, query = target.partition("?")
        # Parsing the query drops the blank access token, so that no log shows one.
        url = f"{self._url}{path}?{urlencode(parse_qsl(query))}"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": mime_type}
        if body is None and method == "POST":
            body = "{}"

        try:
            async with (
                asyncio.timeout(_TIMEOUT_S),
                self._client.stream(method, url, content=body, headers=headers) as response,
            ):
                if response.status_code != 200:
                    raise await self._error_for_response(response)
                yield response
        except (httpx2.HTTPError, TimeoutError) as error:
            reason = str(error).replace(self._token, "…")[:300] or "It did not answer in time."
            raise TryLaterError(f"The homeserver cannot be reached. {reason}") from None

    async def _error_for_response(self, response: httpx2.Response) -> Exception:
        """Return the exception for a failed response, with the server's own message in it."""
        try:
            body = dict(json.loads(await read_up_to(response.aiter_bytes(), _MAX_ERROR_BYTES)))
        except (ValueError, TypeError, ChatError):
            body = {}
        status = response.status_code
        server_message = f"{body.get('errcode', '')} {body.get('error', '')}".replace(self._token, "…")
        detail = f"HTTP {status} {server_message[:200]}".rstrip()

        if status == 401:
            return ChatError(
                f"The homeserver refuses the access token ({detail}). Store a new one with "
                "`talaria gateway secret matrix`."
            )
        if status == 429:
            return TryLaterError("The homeserver limits the rate.", _retry_after_s(response, body))
        if status >= 500 or status == 408:
            return TryLaterError(f"The homeserver failed ({detail}).")
        return MatrixRequestError(f"The homeserver refused ({detail}).", status)


def _retry_after_s(response: httpx2.Response, body: Json) -> float | None:
    """Return the wait that a rate-limited response asks for, in its body or else in a header."""
    milliseconds = body.get("retry_after_ms")
    if isinstance(milliseconds, int):
        return milliseconds / 1000
    retry_after = response.headers.get("Retry-After", "")
    return parse_retry_after(retry_after)


async def _read_json(response: httpx2.Response) -> Json:
    try:
        return dict(json.loads(await response.aread()))
    except (ValueError, TypeError):
        raise TryLaterError("The answer is not Matrix's. Check `server` in [gateway.matrix].") from None
