"""Ollama's own wire format. Unlike its copy of Chat Completions, it lets a client set the window."""

import json
import logging
import re
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field

from agent.base.errors import ModelError
from agent.config.model_facts import ModelFacts
from agent.models.formats.base import HttpModel, Json
from agent.models.formats.chat_completions import ChatCompletionsModel
from agent.models.formats.ollama_facts import fetch_ollama_facts
from agent.models.formats.ollama_stream import OllamaReplyBuilder
from agent.models.interface import Delta
from agent.transcript.messages import Message, ModelRequest, ToolMessage, UserMessage
from agent.transcript.request_encoding import as_json, body_bytes, body_start
from sessions.ledger.entries import Reply
from sessions.ledger.values import Image, Text

log = logging.getLogger(__name__)

_OUT_OF_MEMORY = re.compile(r"(?i)requires more (system|gpu) memory|out of memory|unable to allocate")


@dataclass(frozen=True)
class OllamaModel(HttpModel):
    environ: Mapping[str, str] = field(default_factory=dict)
    # This is used instead if the address turns out to serve only Chat Completions.
    chat_fallback: ChatCompletionsModel | None = None
    _cached_facts: dict[str, ModelFacts] = field(default_factory=dict, compare=False)

    async def fetch_facts(self) -> ModelFacts:
        try:
            return await self._server_facts()
        except ModelError as error:
            log.info("The server says nothing of %s: %s", self.name, error)
            return ModelFacts()

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Delta | Reply, None]:
        """Stream the reply. Ollama is asked about the model first, since a request must name its window."""
        try:
            facts = self.facts.layered_over(await self._server_facts())
        except ModelError as error:
            if error.failure != "missing" or self.chat_fallback is None:
                raise self._with_remedy(error) from error
            stream = self.chat_fallback.stream(request)
        else:
            body = self._body(request, facts)
            stream = self.stream_reply("/api/chat", body, OllamaReplyBuilder(), "Ollama's API")

        try:
            async with aclosing(stream) as items:
                async for item in items:
                    yield item
        except ModelError as error:
            raise self._with_remedy(error) from error

    async def _server_facts(self) -> ModelFacts:
        """What Ollama says about the model. It is asked until it has answered once. Raises ModelError."""
        if self.model not in self._cached_facts:
            self._cached_facts[self.model] = await fetch_ollama_facts(self.endpoint, self.model, self.environ)
        return self._cached_facts[self.model]

    def _with_remedy(self, error: ModelError) -> ModelError:
        """Reword an error about a missing model or about memory with advice for Ollama. Keep any other."""
        if error.failure == "missing" and self.model in error.detail:
            remedy = f"Download it with `ollama pull {self.model}`, or choose one that `ollama list` shows."
            return self.endpoint.make_error(f"has no model {self.model}. {remedy}", "missing")
        if _OUT_OF_MEMORY.search(error.detail):
            remedy = "Set context_tokens to a smaller window, such as 8192, or choose a smaller model."
            return self.endpoint.make_error(f"ran out of memory: {error.detail}. {remedy}", "lasting")
        return error

    def _body(self, request: ModelRequest, facts: ModelFacts) -> bytes:
        # No sampling option is sent, so the model's own defaults apply.
        options: Json = {}
        if facts.window:
            options["num_ctx"] = facts.window
        # A schema forbids stopping in the middle of a value, so a reply that is held to one needs a limit.
        if facts.chosen_output_tokens or request.reply_schema:
            options["num_predict"] = facts.max_output_tokens()

        # With `truncate` and `shift` off, a prompt that is too long is refused rather than silently cut.
        fields: Json = {"model": self.model, "options": options, "truncate": False, "shift": False}
        if effort := facts.nearest_effort(request.thinking):
            has_levels = "low" in (facts.efforts or ())
            fields["think"] = effort if has_levels else effort != "none"
        if request.reply_schema:
            fields["format"] = request.reply_schema
        if request.tools:
            fields["tools"] = [{"type": "function", "function": vars(tool)} for tool in request.tools]

        system = as_json({"role": "system", "content": request.system})
        return body_bytes(body_start(fields), [system, *map(as_json, _wire_messages(request.messages))])


def _wire_messages(messages: Sequence[Message]) -> Iterator[Json]:
    tool_names: dict[str, str] = {}  # The tools that the latest reply called, by the call's id.
    for message in messages:
        match message:
            case UserMessage(parts):
                yield _user_message(parts)
            case Reply():
                tool_names = {call.id: call.name for call in message.calls}
                yield _assistant_message(message)
            case ToolMessage(call_id, text):
                name = tool_names.get(call_id, "")
                yield {"role": "tool", "content": text, "tool_name": name, "tool_call_id": call_id}


def _user_message(parts: Sequence[Text | Image]) -> Json:
    text = "\n\n".join(part.text for part in parts if isinstance(part, Text))
    message: Json = {"role": "user", "content": text}
    if images := [part.data for part in parts if isinstance(part, Image)]:
        message["images"] = images
    return message


def _assistant_message(reply: Reply) -> Json:
    message: Json = {"role": "assistant", "content": reply.text}
    if reply.thought and reply.extra.get("thought_field"):
        message["thinking"] = reply.thought
    if reply.calls:
        message["tool_calls"] = [
            {"id": call.id, "function": {"name": call.name, "arguments": json.loads(call.arguments)}}
            for call in reply.calls
        ]
    return message
