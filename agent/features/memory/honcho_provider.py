"""Honcho as a memory provider. Each scope is a peer, and each memory one of its conclusions."""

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

_HOSTED = "https://api.honcho.dev"
_KEY_VARIABLE = "HONCHO_API_KEY"
_URL_VARIABLE = "HONCHO_URL"  # as Honcho's SDK reads it
_URL = r"(?i)^https?://\S+$"
_MOST_REPLY_BYTES = 4_000_000


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    base_url: str = Field(_HOSTED, pattern=_URL)
    key_variable: str = _KEY_VARIABLE
    workspace: str = Field("talaria", pattern=r"^[A-Za-z0-9_-]{1,100}$")


class HonchoProvider:
    def __init__(self, table: Mapping[str, Any], environ: Mapping[str, str]) -> None:
        if "base_url" not in table and (given := environ.get(_URL_VARIABLE, "").strip()):
            if not re.fullmatch(_URL, given):
                raise ConfigError(f"{_URL_VARIABLE} must be an address that begins with http:// or https://.")
            table = {**table, "base_url": given}
        try:
            settings = _Settings.model_validate(table)
        except ValidationError as error:
            fault, known = error.errors()[0], ", ".join(_Settings.model_fields)
            raise ConfigError(
                f"memory.providers.honcho.{fault['loc'][0]}: {fault['msg']}. Its settings are {known}."
            ) from error
        url, key = settings.base_url, environ.get(settings.key_variable, "").strip()
        if not key and (url == _HOSTED or settings.key_variable != _KEY_VARIABLE):
            raise ConfigError(f"Honcho needs a key. Set the variable {settings.key_variable}.")
        with httpx.Client(trust_env=False) as unused:
            self._honcho = Honcho(base_url=url, workspace_id=settings.workspace, http_client=unused)
        self._http = make_client(headers={"Accept-Encoding": "identity"}, event_hooks={"response": [_bound]})
        # Left to itself, the SDK builds this on the event loop, and has no way to close it.
        # It asks for a client of httpx, but only calls `request`, which is the same in httpx2.
        self._honcho._async_http = AsyncHonchoHTTPClient(
            base_url=url, api_key=key or None, max_retries=0, http_client=self._http
        )
        self._views: dict[str, ConclusionsViewAio] = {}

    async def keep(self, scope: str, text: str) -> str:
        (conclusion,) = await (await self._view(scope)).create([{"content": text}])
        return str(conclusion.id)

    async def drop(self, scope: str, key: str) -> None:
        view = await self._view(scope)
        with suppress(NotFoundError):
            await view.delete(key)

    async def recall(self, scope: str, query: str, limit: int) -> Sequence[Recalled]:
        view = await self._view(scope)
        found = await view.query(query, top_k=limit) if query else (await view.list(size=limit)).items
        return [Recalled(conclusion.id, conclusion.content) for conclusion in found]

    async def close(self) -> None:
        await self._http.aclose()

    async def _view(self, scope: str) -> ConclusionsViewAio:
        if scope not in self._views:
            self._views[scope] = (await self._honcho.aio.peer(scope)).conclusions.aio
        return self._views[scope]


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > _MOST_REPLY_BYTES:
                raise ValueError(f"Its reply ran on past {_MOST_REPLY_BYTES:,} bytes")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _bound(response: httpx2.Response) -> None:
    assert isinstance(response.stream, httpx2.AsyncByteStream)
    response.stream = _Bounded(response.stream)
