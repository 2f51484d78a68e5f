"""Honcho as a memory provider. Each scope is a Honcho peer, and each memory is one of its conclusions.

This is the only module that uses Honcho's SDK, one private attribute of which it sets.
"""

import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import httpx
import httpx2
from honcho import ConclusionsViewAio, Honcho  # type: ignore[import-untyped]
from honcho.http import AsyncHonchoHTTPClient, NotFoundError  # type: ignore[import-untyped]
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from agent.base.errors import ConfigError
from agent.runtime.plugin_interfaces.memory_provider import Recalled
from tools.network.client import make_client

_HOSTED_URL = "https://api.honcho.dev"
_KEY_VARIABLE = "HONCHO_API_KEY"
_URL_VARIABLE = "HONCHO_URL"  # Honcho's SDK reads the same variable.
_URL_PATTERN = r"(?i)^https?://\S+$"
_MAX_REPLY_BYTES = 4_000_000


class _HonchoSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    base_url: str = Field(_HOSTED_URL, pattern=_URL_PATTERN)
    key_variable: str = _KEY_VARIABLE
    workspace: str = Field("talaria", pattern=r"^[A-Za-z0-9_-]{1,100}$")


class HonchoProvider:
    def __init__(self, table: Mapping[str, Any], environ: Mapping[str, str]) -> None:
        """`table` is [memory.providers.honcho] from the settings. Raises ConfigError."""
        settings = _read_settings(table, environ)
        url = settings.base_url
        key = environ.get(settings.key_variable, "").strip()
        needs_key = url == _HOSTED_URL or settings.key_variable != _KEY_VARIABLE
        if needs_key and not key:
            raise ConfigError(f"Honcho needs a key. Set the variable {settings.key_variable}.")

        with httpx.Client(trust_env=False) as unused_client:
            self._honcho = Honcho(base_url=url, workspace_id=settings.workspace, http_client=unused_client)
        self._http = make_client(
            headers={"Accept-Encoding": "identity"}, event_hooks={"response": [_limit_response_size]}
        )
        # Left to itself, the SDK builds its async client on the event loop, and has no way to close it.
        # It asks for a client of httpx, but only calls `request`, which is the same in httpx2.
        self._honcho._async_http = AsyncHonchoHTTPClient(
            base_url=url, api_key=key or None, max_retries=0, http_client=self._http
        )
        self._conclusions_by_scope: dict[str, ConclusionsViewAio] = {}

    async def keep(self, scope: str, text: str) -> str:
        conclusions = await self._conclusions(scope)
        (conclusion,) = await conclusions.create([{"content": text}])
        return str(conclusion.id)

    async def drop(self, scope: str, key: str) -> None:
        conclusions = await self._conclusions(scope)
        with suppress(NotFoundError):
            await conclusions.delete(key)

    async def recall(self, scope: str, query: str, limit: int) -> Sequence[Recalled]:
        conclusions = await self._conclusions(scope)
        if query:
            found = await conclusions.query(query, top_k=limit)
        else:
            found = (await conclusions.list(size=limit)).items
        return [Recalled(conclusion.id, conclusion.content) for conclusion in found]

    async def close(self) -> None:
        await self._http.aclose()

    async def _conclusions(self, scope: str) -> ConclusionsViewAio:
        """The SDK's cached handle on the conclusions of the peer that stands for `scope`."""
        if scope not in self._conclusions_by_scope:
            peer = await self._honcho.aio.peer(scope)
            self._conclusions_by_scope[scope] = peer.conclusions.aio
        return self._conclusions_by_scope[scope]


def _read_settings(table: Mapping[str, Any], environ: Mapping[str, str]) -> _HonchoSettings:
    """Validate the table, taking the address from the environment if it has none. Raises ConfigError."""
    environment_url = environ.get(_URL_VARIABLE, "").strip()
    if environment_url and "base_url" not in table:
        if not re.fullmatch(_URL_PATTERN, environment_url):
            raise ConfigError(f"{_URL_VARIABLE} must be an address that begins with http:// or https://.")
        table = {**table, "base_url": environment_url}

    try:
        return _HonchoSettings.model_validate(table)
    except ValidationError as error:
        problem = error.errors()[0]
        known_keys = ", ".join(_HonchoSettings.model_fields)
        raise ConfigError(
            f"memory.providers.honcho.{problem['loc'][0]}: {problem['msg']}. Its settings are {known_keys}."
        ) from error


class _SizeLimitedStream(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            size += len(chunk)
            if size > _MAX_REPLY_BYTES:
                raise ValueError(f"Its reply ran on past {_MAX_REPLY_BYTES:,} bytes")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _limit_response_size(response: httpx2.Response) -> None:
    assert isinstance(response.stream, httpx2.AsyncByteStream)
    response.stream = _SizeLimitedStream(response.stream)
