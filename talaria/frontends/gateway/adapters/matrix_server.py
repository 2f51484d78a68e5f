"""Requests to a Matrix homeserver, with its errors as the gateway's.

Answers are read as plain JSON: nio's own parsing logs messages, and reads a download whole.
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
from talaria.frontends.gateway.adapters.common import capped, check_size
from talaria.frontends.gateway.adapters.matrix_events import Json, text_in
from tools.network.client import make_client

_TIMEOUT_S = 120
_MOST_ERROR_BYTES = 4_096


class RefusedError(ChatError):
    """Of one request, and not of the account."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Homeserver:
    """`async with` closes its connections."""

    def __init__(self, url: str, token: str) -> None:
        self._url = url
        # Media may lie at another host, to which the client does not carry the token.
        self._client = make_client(timeout=None, follow_redirects=True)
        self._token = token

    async def __aenter__(self) -> "Homeserver":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.aclose()

    async def call(self, request: Callable[..., tuple[Any, ...]], *arguments: Any, **options: Any) -> Json:
        """`request` is a method of nio's `Api`."""
        async with self._request(*request("", *arguments, **options)) as response:
            return await _json_of(response)

    async def members(self, room: str, at: str) -> dict[str, str]:
        """Those who were in it or invited at a sync's token, with their names. nio asks only about now."""
        target = f"/_matrix/client/v3/rooms/{quote(room, safe='')}/members?{urlencode({'at': at})}"
        async with self._request("GET", target) as response:
            return {
                event["state_key"]: text_in(event["content"], "displayname")
                for event in (await _json_of(response))["chunk"]
                if event["content"].get("membership") in ("join", "invite")
            }

    async def upload(self, data: bytes, mime_type: str, name: str) -> str:
        async with self._request(*Api.upload("", name), data, mime_type) as response:
            return str((await _json_of(response))["content_uri"])

    async def download(self, server: str, media: str, limit: int) -> bytes:
        async with self._request(*Api.download(server, media, access_token="")) as response:
            check_size(int(response.headers.get("Content-Length", 0)), limit)
            return await capped(response.aiter_bytes(), limit)

    @asynccontextmanager
    async def _request(
        self, method: str, target: str, body: str | bytes | None = None, mime_type: str = "application/json"
    ) -> AsyncIterator[httpx2.Response]:
        path, _, query = target.partition("?")
        url = f"{self._url}{path}?{urlencode(parse_qsl(query))}"  # without the blank token, for logs' sake
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": mime_type}
        body = "{}" if body is None and method == "POST" else body
        try:
            async with (
                asyncio.timeout(_TIMEOUT_S),
                self._client.stream(method, url, content=body, headers=headers) as response,
            ):
                if response.status_code != 200:
                    raise await self._error_of(response)
                yield response
        except (httpx2.HTTPError, TimeoutError) as error:
            why = str(error).replace(self._token, "…")[:300] or "It did not answer in time."
            raise TryLaterError(f"The homeserver cannot be reached. {why}") from None

    async def _error_of(self, response: httpx2.Response) -> Exception:
        try:
            said = dict(json.loads(await capped(response.aiter_bytes(), _MOST_ERROR_BYTES)))
        except (ValueError, TypeError, ChatError):
            said = {}
        status, words = response.status_code, f"{said.get('errcode', '')} {said.get('error', '')}"
        why = f"(HTTP {status} {words.replace(self._token, '…')[:200]}".rstrip() + ")"
        if status == 401:
            return ChatError(
                f"The homeserver refuses the access token {why}. Store a new one with "
                "`talaria gateway secret matrix`."
            )
        if status == 429:
            seconds, ms = response.headers.get("Retry-After", ""), said.get("retry_after_ms")
            after_s = ms / 1000 if isinstance(ms, int) else int(seconds) if seconds.isdecimal() else None
            return TryLaterError("The homeserver limits the rate.", after_s)
        if status >= 500 or status == 408:
            return TryLaterError(f"The homeserver failed {why}.")
        return RefusedError(f"The homeserver refused {why}.", status)


async def _json_of(response: httpx2.Response) -> Json:
    try:
        return dict(json.loads(await response.aread()))
    except (ValueError, TypeError):
        raise TryLaterError("The answer is not Matrix's. Check `server` in [gateway.matrix].") from None
