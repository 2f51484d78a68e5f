"""The Chat Completions wire format, which OpenAI-compatible servers speak."""

import re
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from agent.models.formats.base import Json, legal_id
from agent.models.formats.chat_completions_stream import ChatReplyBuilder
from agent.models.formats.optional_fields import AdaptingModel
from agent.models.formats.output_limit import output_limit
from agent.models.interface import Delta
from agent.transcript.messages import SIGNED_REASONING_KEY, Message, ModelRequest, ToolMessage, UserMessage
from agent.transcript.request_encoding import as_json, body_bytes, body_start
from sessions.ledger.entries import Reply
from sessions.ledger.values import Image, Text, ToolSpec

# Claude caches only when asked to, and OpenRouter's routers and presets may lead to Claude.
_MAY_BE_CLAUDE = re.compile(r"claude|^(openrouter/|auto\b|@preset/)")


@dataclass(frozen=True)
class ChatCompletionsModel(AdaptingModel):
    dispensable: ClassVar[Mapping[str, str]] = {
        "prompt_cache_key": "prompt_cache_key",
        "stream_options": "stream_options",
        "max_tokens": "max_tokens",  # max_completion_tokens is then sent in its place
        "max_completion_tokens": "max_completion_tokens",
    }

    def send(self, request: ModelRequest, options: Json) -> AsyncGenerator[Delta | Reply, None]:
        body = self._body(request, options)
        return self.exchange("/chat/completions", body, self.assembly(), "Chat Completions")

    def declaration(self, tool: ToolSpec) -> Json:
        return vars(tool)

    def output_limit_option(self, request: ModelRequest) -> Json:
        most = output_limit(self.provider, self.facts_for(request))
        if most is None:
            return {}
        is_openai = self.provider.base_url.startswith("https://api.openai.com/")
        return {"max_completion_tokens" if is_openai or "max_tokens" in self.unwanted else "max_tokens": most}

    def assembly(self) -> ChatReplyBuilder:
        return ChatReplyBuilder()

    def options(self, request: ModelRequest) -> Json:
        quirks, options = self.provider.quirks, Json(model=self.model, stream=True)
        if "no_stream_options" not in quirks:
            options["stream_options"] = {"include_usage": True}
        options |= self.output_limit_option(request)
        if request.reply_schema:
            schema = {"name": "reply", "schema": request.reply_schema}
            options["response_format"] = {"type": "json_schema", "json_schema": schema}
        if "cache_key" in quirks and request.cache_key:
            options["prompt_cache_key"] = request.cache_key
        if "openrouter" in quirks and request.cache_key:
            options["session_id"] = request.cache_key
            if _MAY_BE_CLAUDE.search(self.model):
                options["cache_control"] = {"type": "ephemeral"}

        effort = self.facts_for(request).effort(request.thinking)
        is_on = request.thinking != "off"
        if effort is None:
            return options
        if "openrouter" in quirks:
            return options | {"reasoning": {"effort": effort}}
        level = {"reasoning_effort": effort} if is_on else {}
        if "template_thinking" in quirks:
            return options | {"chat_template_kwargs": {"enable_thinking": is_on, **level}}
        if "thinking_switch" in quirks:
            return options | {"thinking": {"type": "enabled" if is_on else "disabled"}, **level}
        return options | {"reasoning_effort": effort}

    def _body(self, request: ModelRequest, options: Json) -> bytes:
        def make_start() -> bytes:
            tools = [{"type": "function", "function": self.declaration(tool)} for tool in request.tools]
            system = as_json({"role": "system", "content": request.system})
            return body_start(options | {"tools": tools} if tools else options) + system

        start = request.encoded.encode_start((options, request.tools, request.system), make_start)
        messages = request.encoded.encode_messages(
            request.messages, (type(self), self.provider), self._messages
        )
        return body_bytes(start, [b"", *messages])

    def _messages(self, messages: Sequence[Message]) -> Iterator[Json]:
        alternates = "alternating" in self.provider.quirks
        for before, message in zip([None, *messages], messages, strict=False):
            match message:
                case ToolMessage(call_id, text):
                    yield {"role": "tool", "tool_call_id": self._id(call_id), "content": text}
                case UserMessage(parts):
                    if alternates and isinstance(before, ToolMessage | UserMessage):
                        yield {"role": "assistant", "content": "I see."}
                    texts = [part.text for part in parts if isinstance(part, Text)]
                    is_plain = len(texts) == len(parts)
                    yield {
                        "role": "user",
                        "content": "\n\n".join(texts) if is_plain else [*map(_part, parts)],
                    }
                case Reply():
                    yield self._reply(message)

    def _reply(self, reply: Reply) -> Json:
        wire: Json = {"role": "assistant", "content": reply.text or None}
        if reply.calls:
            wire["tool_calls"] = [
                {
                    "id": self._id(call.id),
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                    **call.extra,
                }
                for call in reply.calls
            ]
        # Replies that were stored with a `thought_key` have only ever gone back with it beside their calls.
        key = reply.extra.get("thought_field") or (reply.calls and reply.extra.get("thought_key"))
        if key == "content":
            thought = {"type": "thinking", "thinking": [{"type": "text", "text": reply.thought}]}
            wire["content"] = [thought, {"type": "text", "text": reply.text}] if reply.text else [thought]
        elif key and reply.thought:
            wire[key] = reply.thought
        if "reasoning_always" in self.provider.quirks:
            wire.setdefault("reasoning_content", " ")
        bound = {
            key: value for key, value in reply.extra.get(SIGNED_REASONING_KEY, {}).items() if key != "content"
        }
        return {**wire, **reply.extra.get("fields", {}), **bound}

    def _id(self, call_id: str) -> str:
        if "short_call_ids" in self.provider.quirks:
            return legal_id(call_id, "[A-Za-z0-9]{9}")
        return legal_id(call_id, ".{1,40}") if self.provider.is_hosted else call_id


def _part(part: Text | Image) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    return {"type": "image_url", "image_url": {"url": f"data:{part.mime_type};base64,{part.data}"}}
