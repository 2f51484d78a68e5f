"""Finds the models that the user can reach, and opens one by name."""

import asyncio
import logging
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from agent.credentials import Credentials
from agent.errors import BadRequestError, ModelError, NoModelError
from agent.models.contract import Model
from agent.models.providers import Provider, known_providers
from agent.models.scripted import SCRIPT_PREFIX, ScriptedModel
from agent.settings import Settings

if TYPE_CHECKING:
    import httpx

    from agent.models.endpoint import Endpoint

log = logging.getLogger(__name__)


class Catalogue:
    def __init__(self, credentials: Credentials, environ: Mapping[str, str]) -> None:
        self._credentials = credentials
        self._environ = environ
        self._served: list[str] = []  # what servers listed when last asked
        self._client: asyncio.Future[httpx.AsyncClient] | None = None

    def providers(self, settings: Settings) -> dict[str, Provider]:
        return known_providers(settings, self._environ)

    async def choices(self, settings: Settings, in_use: str | None = None) -> list[str]:
        """Models to offer, best first. Servers are asked only when nothing else names a model."""
        providers = list(self.providers(settings).values())
        usable = await asyncio.to_thread(lambda: [p for p in providers if self._is_usable(p)])
        if not settings.find_local_servers:
            usable = [p for p in usable if not p.local or p.name in settings.providers]
        named = [name for name in (settings.model, *settings.models) if name]
        defaults = [f"{p.name}/{p.default_model}" for p in usable if p.default_model]
        if not named and not in_use:
            # A server that the user named comes before a key, and a key before a server that merely runs.
            silent = list(takewhile(lambda p: not p.default_model, usable))
            listings = await asyncio.gather(*map(self.served_by, silent))
            self._served = [name for listing in listings for name in listing]
        return list(dict.fromkeys([*(named or self._served), *defaults]))

    async def served_by(self, provider: Provider) -> list[str]:
        """The chat models that a provider's server lists, or none if it does not answer."""
        try:
            listed = await (await self.endpoint(provider)).models()
        except (ModelError, NoModelError) as error:
            log.info("No models from %s: %s", provider.name, error)
            return []
        return [f"{provider.name}/{name}" for name in listed if "embed" not in name.lower()]

    async def check(self, name: str | None, settings: Settings) -> None:
        """Raise unless `name` could be opened. It uses neither the network nor the keyring."""
        if name is None or not name.startswith(SCRIPT_PREFIX):
            provider, _ = self._split(name, settings)
            if not await asyncio.to_thread(self._is_usable, provider):
                raise _no_key(provider)

    async def open(self, name: str | None, settings: Settings, cwd: Path) -> Model:
        if name is not None and name.startswith(SCRIPT_PREFIX):
            return await asyncio.to_thread(ScriptedModel.load, name, cwd)
        provider, model = self._split(name, settings)
        endpoint = await self.endpoint(provider)

        from agent.models.chat_completions import ChatCompletions

        return ChatCompletions(endpoint, model, settings.limits.model_silence_s)

    async def endpoint(self, provider: Provider, key: str | None = None) -> "Endpoint":
        """`key` is tried in place of the one that would be resolved."""
        key = key or await asyncio.to_thread(self._credentials.key, provider.name, provider.key_variables)
        if provider.needs_key and not key:
            raise _no_key(provider)
        if self._client is None:
            self._client = asyncio.ensure_future(asyncio.to_thread(_make_client))
        client = await asyncio.shield(self._client)

        from agent.models.endpoint import Endpoint

        return Endpoint(client, provider, key)

    async def close(self) -> None:
        if self._client is not None:
            await asyncio.wait([self._client])
            if not self._client.exception():
                await self._client.result().aclose()

    def _is_usable(self, provider: Provider) -> bool:
        return not provider.needs_key or self._credentials.has(provider.name, provider.key_variables)

    def _split(self, name: str | None, settings: Settings) -> tuple[Provider, str]:
        if name is None:
            raise NoModelError(
                "No model is set up. Run `talaria setup`, set a key such as OPENAI_API_KEY or "
                "ANTHROPIC_API_KEY, or start a local server such as Ollama."
            )
        providers = self.providers(settings)
        provider, _, model = name.partition("/")
        if provider.lower() not in providers or not model:
            raise BadRequestError(
                f"The model {name!r} is not of the form provider/name. "
                f"The providers are {', '.join(providers)} and script."
            )
        return providers[provider.lower()], model


def _no_key(provider: Provider) -> NoModelError:
    variable = provider.key_variables[0]
    return NoModelError(f"There is no key for {provider.name}. Run `talaria setup`, or set {variable}.")


def _make_client() -> "httpx.AsyncClient":
    # Importing httpx and loading certificates take long enough to be kept off start-up and off the loop.
    from agent.models.endpoint import make_client

    return make_client()
