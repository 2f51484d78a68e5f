"""Reaches the providers whose wire format Talaria does not speak, through the process in litellm_relay.py."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from agent.base.errors import ModelError
from agent.config.model_facts import ModelFacts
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

_MESSAGE_WINDOW_S = 0.1  # Lines that the relay prints within this time are shown as one notice.
_ROUTES_WITH_RESPONSES_API = ("openai/", "azure/", "github_copilot/", "chatgpt/")
_CACHE_BREAKPOINTS = [{"location": "message", "role": "system"}, {"location": "message", "index": -1}]


async def serve_litellm(provider: str, environ: Mapping[str, str], sidecar: Sidecar) -> None:
    """Run the relay for `provider` until it is cancelled. Raises ModelError if the relay stops by itself.

    Whatever the relay prints, apart from its port, is LiteLLM's instructions for signing in.
    """
    sign_in_lines: list[str] = []

    def show_sign_in_lines() -> None:
        sidecar.notify(Notice("warning", f"Sign in to {provider}", "\n".join(sign_in_lines), lasting=True))
        sign_in_lines.clear()

    def on_line(line: str) -> None:
        if line.startswith("talaria-port "):
            sidecar.set_ready(f"http://127.0.0.1:{line.split()[1]}")
        elif line:
            if not sign_in_lines:
                asyncio.get_running_loop().call_later(_MESSAGE_WINDOW_S, show_sign_in_lines)
            sign_in_lines.append(line)

    sidecar.notify(Notice("info", f"Loading LiteLLM for {provider}"))
    argv = [*python_command(str(Path(__file__).with_name("litellm_relay.py"))), provider]
    async with child_environment(environ) as child_environ:
        relay_environ = {**child_environ, "TALARIA_RELAY_KEY": sidecar.key}
        error_output = await sidecar.run_program(argv, relay_environ, on_line)

    if setup_problem := explain_setup_failure(error_output, environ):
        raise ModelError(f"{provider} cannot be reached. {setup_problem}")
    raise ModelError(
        f"LiteLLM could not serve {provider}. Try again, or choose another model. It said: {error_output}"
    )


@dataclass(frozen=True)
class LiteLLMModel(ChatCompletionsModel):
    route: str = ""  # LiteLLM's name for the model, such as "bedrock/converse/...".

    async def fetch_facts(self) -> ModelFacts:
        """Return no facts, since the relay has no list of models."""
        return ModelFacts()

    def new_reply_builder(self) -> ChatReplyBuilder:
        return _LiteLLMReplyBuilder()

    def function_declaration(self, tool: ToolSpec) -> Json:
        # In OpenAI's Responses API, a tool without `"strict": false` has all its parameters made required.
        may_use_responses = "/responses/" in self.route or self.route.startswith(_ROUTES_WITH_RESPONSES_API)
        return {**vars(tool), "strict": False} if may_use_responses else vars(tool)

    def options(self, request: ModelRequest) -> Json:
        """The arguments for `litellm.acompletion`, other than the tools and the messages."""
        provider = self.provider
        facts = self.facts_for(request)
        options: Json = {"model": self.route, "stream": True, "stream_options": {"include_usage": True}}
        if self.endpoint.key:
            options["api_key"] = self.endpoint.key
        if provider.base_url:
            options["api_base"] = provider.base_url

        options |= self.output_limit_option(request)
        if effort := facts.nearest_effort(request.thinking):
            options["reasoning_effort"] = effort

        if request.cache_key and "claude" in self.route:
            options["cache_control_injection_points"] = _CACHE_BREAKPOINTS
        elif request.cache_key and ("cache_key" in provider.quirks or provider.name == "azure"):
            options["prompt_cache_key"] = request.cache_key

        if "/responses/" in self.route:
            # Nothing is stored at the provider, so the reasoning has to come back here.
            include_field = {} if facts.efforts == () else {"include": ["reasoning.encrypted_content"]}
            options["extra_body"] = {"store": False, **include_field}
        return options


class _LiteLLMReplyBuilder(ChatReplyBuilder):
    """The relay ends each reply with an event whose `kept` holds the fields to send back to the model."""

    def __init__(self) -> None:
        super().__init__()
        self._kept_fields: Json | None = None

    def add(self, event: Json) -> Delta | None:
        self._kept_fields = event.get("kept", self._kept_fields)
        return super().add(event)

    def build(self, model: str, finish: Finish) -> Reply:
        """The reply, with the relay's `kept` fields as its `extra`. Raises ModelError if those never came."""
        if self._kept_fields is None:
            raise ModelError(f"LiteLLM stopped in the middle of a reply of {model}. Try again.", "passing")
        reply = super().build(model, finish)

        fields = dict(self._kept_fields)
        thinking_blocks = fields.pop("thinking_blocks", None)
        if thinking_blocks and "reasoning_items" not in fields:
            extra = {"fields": fields, SIGNED_REASONING_KEY: {"thinking_blocks": thinking_blocks}}
            return reply.model_copy(update={"extra": extra})
        if fields:
            return reply.model_copy(update={"extra": {"fields": fields}})
        return reply
