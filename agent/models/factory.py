"""Opens a model: joins a provider's profile to a key, a wire format and, where it needs one, a sidecar."""

import asyncio
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from agent.base.errors import ModelError
from agent.config.model_facts import Facts
from agent.config.providers import GEMINI_URL, LOCAL, Provider
from agent.config.settings import Settings
from agent.models.formats.anthropic_messages import AnthropicMessagesModel
from agent.models.formats.chat_completions import ChatCompletionsModel
from agent.models.formats.gemini import GeminiModel
from agent.models.formats.ollama import Ollama
from agent.models.formats.openai_responses import OpenAIResponsesModel
from agent.models.http.connection import Client
from agent.models.http.endpoint import Endpoint, Relay
from agent.models.interface import Model, Notify
from agent.models.sidecars.litellm_client import ThroughLiteLLM, serve_litellm
from agent.models.sidecars.llama_server import USUAL_WINDOW, LlamaServer, locate_weights
from agent.models.sidecars.sidecar import Sidecar, SidecarModel
from tools.process.supervisor import ProcessSupervisor

_LITELLM_IDLE_S = 3_600


class Opener:
    """One for a host, whose sessions share its connections and sidecars."""

    def __init__(self, client: Client, processes: ProcessSupervisor) -> None:
        self.client = client
        self._processes = processes
        self._environ: Mapping[str, str] = processes.environ
        self._sidecars: dict[Hashable, Sidecar] = {}
        self._unwanted: defaultdict[tuple[str, str], set[str]] = defaultdict(set)

    def remote(self, provider: Provider, model: str, key: str | None, facts: Facts) -> Model:
        needs_responses = provider.responses_models and re.fullmatch(provider.responses_models, model)
        if provider.wire == "chat" and (model.startswith("responses/") or needs_responses):
            provider = replace(provider, wire="responses")
        if provider.wire == "litellm":
            return self._through_litellm(provider, model, key, facts)
        unwanted = self._unwanted[provider.base_url, model]
        if provider.wire == "responses":
            return OpenAIResponsesModel(Endpoint(self.client, provider, key), model, facts, unwanted)
        if provider.wire == "gemini":
            return GeminiModel(Endpoint(self.client, provider, key), model, facts, unwanted)
        chat = ChatCompletionsModel(
            Endpoint(self.client, replace(provider, wire="chat"), key), model, facts, unwanted
        )
        if provider.wire == "chat":
            return chat
        if provider.wire == "ollama":
            endpoint = Endpoint(self.client, provider, key)
            return Ollama(endpoint, model, facts, self._environ, chat if provider.may_be_chat else None)
        return AnthropicMessagesModel(
            Endpoint(self.client, provider, key), model, facts, chat if provider.may_be_chat else None
        )

    async def local(
        self, model: str, facts: Facts, settings: Settings, cwd: Path, program: str | None
    ) -> Model:
        weights = await asyncio.to_thread(locate_weights, model, cwd)
        if program is None:
            raise ModelError(settings.local.how_to_install())
        window = facts.window or USUAL_WINDOW
        server = LlamaServer(program, weights, window, settings.local, self._environ, self.client)

        async def serve(sidecar: Sidecar) -> None:
            for identity, other in list(self._sidecars.items()):
                if isinstance(identity, tuple) and other is not sidecar:  # two rarely fit in memory
                    await other.stop(only_if_idle=True)
            await server.serve(sidecar)

        sidecar = self._sidecar((program, weights, window, settings.local), serve, settings.local.idle_s)

        def at(url: str) -> Model:
            relay = Relay(url, sidecar.key, "llama-server")
            return ChatCompletionsModel(Endpoint(self.client, LOCAL, None, relay), model, facts)

        return SidecarModel(f"{LOCAL.name}/{model}", LOCAL, facts, sidecar, at)

    @asynccontextmanager
    async def relay(
        self, provider: Provider, model: str, key: str | None, tell: Notify
    ) -> AsyncIterator[tuple[Endpoint, dict[str, str]]]:
        fields = {"model": _route(provider, model), **({"api_key": key} if key else {})}
        if provider.wire == "gemini":
            fields = {"model": f"gemini/{model}", "api_key": key or "none"}
        elif provider.wire != "litellm":
            if not provider.base_url:
                raise ModelError(f"{provider.name}/{model} can only chat. Choose another provider.")
            # LiteLLM knows a vendor's own ways and prices. Any other server is taken to copy OpenAI's.
            route = fields["model"] if provider.default_model else f"openai/{model}"
            fields = {"model": route, "api_key": key or "none"}
        if provider.base_url not in ("", GEMINI_URL):  # LiteLLM picks Google's address by the model
            fields["api_base"] = provider.base_url
        sidecar = self._litellm(fields["model"])
        await sidecar.start(tell)
        with sidecar.request() as url:
            relay = Relay(url, sidecar.key, f"{provider.base_url} through LiteLLM".strip(), self._environ)
            yield Endpoint(self.client, replace(provider, wire="chat"), key, relay), fields

    async def close(self) -> None:
        await asyncio.gather(*(sidecar.stop() for sidecar in self._sidecars.values()))
        await self.client.aclose()

    def _through_litellm(self, provider: Provider, model: str, key: str | None, facts: Facts) -> Model:
        route = _route(provider, model)
        sidecar = self._litellm(route)
        plain = replace(provider, quirks=tuple(quirk for quirk in provider.quirks if quirk == "cache_key"))
        unwanted = self._unwanted[provider.base_url, route]

        def at(url: str) -> Model:
            relay = Relay(url, sidecar.key, f"{provider.base_url} through LiteLLM".strip(), self._environ)
            return ThroughLiteLLM(Endpoint(self.client, plain, key, relay), model, facts, unwanted, route)

        return SidecarModel(f"{provider.name}/{model}", provider, facts, sidecar, at)

    def _litellm(self, route: str) -> Sidecar:
        name = route.partition("/")[0]
        return self._sidecar(name, partial(serve_litellm, name, self._environ), _LITELLM_IDLE_S)

    def _sidecar(
        self, identity: Hashable, serve: Callable[[Sidecar], Awaitable[None]], idle_s: float
    ) -> Sidecar:
        if identity not in self._sidecars:
            self._sidecars[identity] = Sidecar(serve, self._processes, idle_s)
        return self._sidecars[identity]


def _route(provider: Provider, model: str) -> str:
    return model if provider.name == "litellm" else f"{provider.litellm_name or provider.name}/{model}"
