"""Every other provider, by way of the LiteLLM process in litellm_relay.py."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from agent.base.errors import ModelError
from agent.config.model_facts import Facts
from agent.models.formats.base import Finish, Json
from agent.models.formats.chat_completions import ChatCompletionsModel
from agent.models.formats.chat_completions_stream import ChatReplyBuilder
from agent.models.interface import Delta
from agent.models.sidecars.sidecar import Sidecar
from agent.transcript.events import Notice
from agent.transcript.messages import SIGNED_REASONING_KEY, ModelRequest
from sessions.ledger.entries import Reply
from sessions.ledger.values import ToolSpec
from tools.network.bridge import child_environment, explain_setup_failure
from tools.process.python_command import python_command

_SAME_MESSAGE_S = 0.1  # between its lines
_SERVE_RESPONSES = ("openai/", "azure/", "github_copilot/", "chatgpt/")
_BREAKPOINTS = [{"location": "message", "role": "system"}, {"location": "message", "index": -1}]


async def serve_litellm(provider: str, environ: Mapping[str, str], sidecar: Sidecar) -> None:
    said: list[str] = []

    def pass_on() -> None:
        sidecar.tell(Notice("warning", f"Sign in to {provider}", "\n".join(said), lasting=True))
        said.clear()

    def read(line: str) -> None:
        if line.startswith("talaria-port "):
            sidecar.opened(f"http://127.0.0.1:{line.split()[1]}")
        elif line:
            if not said:
                asyncio.get_running_loop().call_later(_SAME_MESSAGE_S, pass_on)
            said.append(line)

    sidecar.tell(Notice("info", f"Loading LiteLLM for {provider}"))
    argv = [*python_command(str(Path(__file__).with_name("litellm_relay.py"))), provider]
    async with child_environment(environ) as child:
        fault = await sidecar.run(argv, {**child, "TALARIA_RELAY_KEY": sidecar.key}, read)
    if why := explain_setup_failure(fault, environ):
        raise ModelError(f"{provider} cannot be reached. {why}")
    raise ModelError(
        f"LiteLLM could not serve {provider}. Try again, or choose another model. It said: {fault}"
    )


@dataclass(frozen=True)
class ThroughLiteLLM(ChatCompletionsModel):
    route: str = ""  # LiteLLM's name for the model

    async def fetch_facts(self) -> Facts:
        return Facts()

    def assembly(self) -> ChatReplyBuilder:
        return _Assembly()

    def declaration(self, tool: ToolSpec) -> Json:
        # In Responses, a tool that does not say this has every one of its parameters made required.
        may_use_responses = "/responses/" in self.route or self.route.startswith(_SERVE_RESPONSES)
        return {**vars(tool), "strict": False} if may_use_responses else vars(tool)

    def options(self, request: ModelRequest) -> Json:
        provider = self.provider
        facts = self.facts_for(request)
        options: Json = {"model": self.route, "stream": True, "stream_options": {"include_usage": True}}
        if self.endpoint.key:
            options["api_key"] = self.endpoint.key
        if provider.base_url:
            options["api_base"] = provider.base_url
        options |= self.output_limit_option(request)
        if effort := facts.effort(request.thinking):
            options["reasoning_effort"] = effort
        if request.cache_key and "claude" in self.route:
            options["cache_control_injection_points"] = _BREAKPOINTS
        elif request.cache_key and ("cache_key" in provider.quirks or provider.name == "azure"):
            options["prompt_cache_key"] = request.cache_key
        if "/responses/" in self.route:
            # Nothing is kept at the provider, so the reasoning has to come back here.
            included = {} if facts.efforts == () else {"include": ["reasoning.encrypted_content"]}
            options["extra_body"] = {"store": False, **included}
        return options


class _Assembly(ChatReplyBuilder):
    def __init__(self) -> None:
        super().__init__()
        self._kept: Json | None = None

    def add(self, event: Json) -> Delta | None:
        self._kept = event.get("kept", self._kept)
        return super().add(event)

    def reply(self, model: str, finish: Finish) -> Reply:
        if self._kept is None:
            raise ModelError(f"LiteLLM stopped in the middle of a reply of {model}. Try again.", "passing")
        reply, fields = super().reply(model, finish), dict(self._kept)
        blocks = fields.pop("thinking_blocks", None)
        if blocks and "reasoning_items" not in fields:
            return reply.model_copy(
                update={"extra": {"fields": fields, SIGNED_REASONING_KEY: {"thinking_blocks": blocks}}}
            )
        return reply.model_copy(update={"extra": {"fields": fields}}) if fields else reply
