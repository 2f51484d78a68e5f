"""Finds the models that the user can reach, and opens one by name."""

import asyncio
import logging
import os
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from agent.base.errors import BadRequestError, ModelError, NoModelError
from agent.config.credentials import Credentials
from agent.config.litellm_data import litellm_providers
from agent.config.model_facts import FREE, Facts
from agent.config.providers import LOCAL, Provider, known_providers, through_litellm
from agent.config.settings import Settings
from agent.config.tables.providers import ProviderSettings
from agent.models.interface import Model, Notify
from agent.models.published_facts import facts_from_litellm
from agent.models.scripted import SCRIPT_PREFIX, ScriptedModel
from tools.process.environment import find_program
from tools.process.supervisor import ProcessSupervisor

if TYPE_CHECKING:
    from agent.models.factory import Opener
    from agent.models.http.endpoint import Endpoint

log = logging.getLogger(__name__)


class ModelCatalogue:
    def __init__(self, credentials: Credentials, processes: ProcessSupervisor) -> None:
        self.credentials = credentials
        self._processes = processes
        self._served: list[str] = []  # what servers listed when last asked
        self.key_numbers: Counter[str] = Counter()  # which of each provider's keys to begin with
        self.plugin_providers: dict[str, ProviderSettings] = {}
        self._catalogued: dict[str, Facts] = {}
        self._opener: asyncio.Future[Opener] | None = None

    def providers(self, settings: Settings) -> dict[str, Provider]:
        return known_providers({**self.plugin_providers, **settings.providers}, self._processes.environ)

    def find_provider(self, name: str, settings: Settings) -> Provider | None:
        """By its name or an alias, among the known ones and then among LiteLLM's."""
        providers, name = self.providers(settings), name.lower()
        found = providers.get(name) or next((p for p in providers.values() if name in p.aliases), None)
        if found is None and (name == "litellm" or name in litellm_providers()):
            return through_litellm(name)
        return found

    def has_provider_for(self, name: str, settings: Settings) -> bool:
        prefix, _, model = name.partition("/")
        return bool(model) and (
            name.startswith(SCRIPT_PREFIX) or self.find_provider(prefix, settings) is not None
        )

    async def models_to_offer(self, settings: Settings, in_use: str | None = None) -> list[str]:
        """Models to offer, best first. Servers are asked only when nothing else names a model."""
        providers = [provider for provider in self.providers(settings).values() if provider.is_offered]
        usable = await asyncio.to_thread(self._usable_of, providers)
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
            listed = await (await self.endpoint(provider)).list_models()
        except (ModelError, NoModelError) as error:
            log.info("No models from %s: %s", provider.name, error)
            return []
        return [f"{provider.name}/{name}" for name in listed if "embed" not in name.lower()]

    async def check_usable(self, name: str | None, settings: Settings) -> None:
        """Raise unless `name` could be opened. It uses neither the network nor the keyring."""
        if name is None or not name.startswith(SCRIPT_PREFIX):
            provider, _ = self._split(name, settings)
            if not await asyncio.to_thread(self._is_usable, provider):
                raise _no_key(provider)

    async def open(
        self, name: str | None, settings: Settings, cwd: Path, key_numbers: Counter[str] | None = None
    ) -> Model:
        if name is not None and name.startswith(SCRIPT_PREFIX):
            return await asyncio.to_thread(ScriptedModel.load, name, cwd)
        provider, model = self._split(name, settings)
        facts = settings.facts_of(f"{provider.name}/{model}")
        if provider.local:
            facts = facts.over(Facts(rates=FREE))
        if provider == LOCAL:
            program = await self.find_llama_server(settings, cwd)
            return await (await self._opening()).local(model, facts, settings, cwd, program)
        if not provider.local:  # whose window is set when the model is loaded, whatever a catalogue says
            route = (
                model if provider.name == "litellm" else f"{provider.litellm_name or provider.name}/{model}"
            )
            if route not in self._catalogued:
                self._catalogued[route] = await asyncio.to_thread(
                    facts_from_litellm, *route.partition("/")[::2]
                )
            facts = facts.over(self._catalogued[route])
        key = await self._key(
            provider, (self.key_numbers if key_numbers is None else key_numbers)[provider.name]
        )
        return (await self._opening()).remote(self._using(provider, key), model, key, facts)

    async def count_keys(self, provider: Provider) -> int:
        return len(await self._keys(provider))

    async def key_environment(self, provider: Provider) -> dict[str, str]:
        """The variables that give another Talaria the same keys. Those that must not be set are empty."""
        keys = await self._keys(provider)
        if not keys or not provider.key_variables:
            return {}
        is_token = self._using(provider, keys[0]).key_is_token
        variable = provider.token_variable if is_token else provider.key_variables[0]
        return {**dict.fromkeys(provider.key_variables, ""), variable: ",".join(keys)}

    async def endpoint(self, provider: Provider, key: str | None = None) -> "Endpoint":
        """`key` is tried in place of the one that would be resolved."""
        key = key or await self._key(provider)
        client = (await self._opening()).client

        from agent.models.http.endpoint import Endpoint

        return Endpoint(client, self._using(provider, key), key)

    @asynccontextmanager
    async def media_endpoint(
        self, name: str, settings: Settings, tell: Notify
    ) -> AsyncIterator[tuple["Endpoint", dict[str, str]]]:
        """For a model that does not chat: LiteLLM's process, and the fields that lead it to that model."""
        provider, model = self._split(name, settings)
        key = await self._key(provider, self.key_numbers[provider.name])
        async with (await self._opening()).relay(provider, model, key, tell) as found:
            yield found

    async def find_llama_server(self, settings: Settings, cwd: Path) -> str | None:
        """Never one that merely lies in the project."""
        paths = (self._processes.environ.get("PATH", ""), await self._processes.login_path())
        folders = [f for path in paths for f in path.split(os.pathsep) if not _is_the_projects(Path(f), cwd)]
        program = os.path.expanduser(settings.local.program)  # noqa: ASYNC240 - it touches no file
        return await asyncio.to_thread(find_program, program, os.pathsep.join(folders))

    async def close(self) -> None:
        if self._opener is not None:
            await asyncio.wait([self._opener])
            if not self._opener.exception():
                await self._opener.result().close()

    async def _keys(self, provider: Provider) -> list[str]:
        environ = self._processes.environ
        is_gateway = provider.base_url == environ.get("ANTHROPIC_BASE_URL", "").strip()
        if provider.token_variable and is_gateway and environ.get(provider.token_variable, "").strip():
            # The two variables belong together, and a stored key is not meant for that gateway.
            return self.credentials.keys_in_environment(provider.key_variables)
        return await asyncio.to_thread(self.credentials.keys, provider.name, provider.key_variables)

    async def _key(self, provider: Provider, number: int = 0) -> str | None:
        keys = await self._keys(provider)
        if provider.needs_key and not keys:
            raise _no_key(provider)
        return keys[number % len(keys)] if keys else None

    def _using(self, provider: Provider, key: str | None) -> Provider:
        variable = provider.token_variable
        is_token = key and variable in provider.key_variables and self.credentials.holds(variable, key)
        return replace(provider, key_is_token=True) if is_token else provider

    async def _opening(self) -> "Opener":
        if self._opener is None:
            self._opener = asyncio.ensure_future(asyncio.to_thread(_make_opener, self._processes))
        return await asyncio.shield(self._opener)

    def _usable_of(self, providers: list[Provider]) -> list[Provider]:
        """In order of preference. One whose key may be meant for another program comes last."""
        usable = filter(self._is_usable, providers)
        return sorted(usable, key=lambda p: self.credentials.has_only_shared(p.name, p.key_variables))

    def _is_usable(self, provider: Provider) -> bool:
        return not provider.needs_key or self.credentials.has(provider.name, provider.key_variables)

    def _split(self, name: str | None, settings: Settings) -> tuple[Provider, str]:
        if name is None:
            raise NoModelError(
                "No model is set up. Run `talaria setup`, set a key such as OPENAI_API_KEY or "
                "ANTHROPIC_API_KEY, or start a local server such as Ollama."
            )
        prefix, _, model = name.partition("/")
        if not model or (provider := self.find_provider(prefix, settings)) is None:
            raise BadRequestError(
                f"The model {name!r} is not of the form provider/name. "
                f"The providers are {', '.join(self.providers(settings))}, script, and LiteLLM's."
            )
        return provider, model


def _is_the_projects(folder: Path, cwd: Path) -> bool:
    return folder.is_relative_to(cwd) and not Path.home().is_relative_to(cwd)


def _no_key(provider: Provider) -> NoModelError:
    variable = provider.key_variables[0]
    return NoModelError(f"There is no key for {provider.name}. Run `talaria setup`, or set {variable}.")


def _make_opener(processes: ProcessSupervisor) -> "Opener":
    # The HTTP library takes long enough to import to be kept off start-up and off the loop.
    from agent.models.factory import Opener
    from tools.network.client import make_client

    return Opener(make_client(), processes)
