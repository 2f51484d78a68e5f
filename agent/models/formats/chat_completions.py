"""Writes requests in the Chat Completions wire format, which OpenAI-compatible servers speak."""

import re
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from agent.models.formats.base import Json
from agent.models.formats.chat_completions_stream import ChatReplyBuilder
from agent.models.formats.optional_fields import FieldDroppingModel
from agent.models.formats.output_limit import output_limit
from agent.models.formats.validation import acceptable_call_id
from agent.models.interface import Delta
from agent.transcript.messages import SIGNED_REASONING_KEY, Message, ModelRequest, ToolMessage, UserMessage
from agent.transcript.request_encoding import as_json, body_bytes, body_start
from sessions.ledger.entries import Reply
from sessions.ledger.values import Image, Text, ToolCall, ToolSpec

# Claude caches only when asked to, and OpenRouter's routers and presets may lead to Claude.
_MAY_BE_CLAUDE = re.compile(r"claude|^(openrouter/|auto\b|@preset/)")


@dataclass(frozen=True)
class ChatCompletionsModel(FieldDroppingModel):
    optional_fields: ClassVar[Mapping[str, str]] = {
        "prompt_cache_key": "prompt_cache_key",
        "stream_options": "stream_options",
        "max_tokens": "max_tokens",  # If this is rejected, max_completion_tokens is sent in its place.
        "max_completion_tokens": "max_completion_tokens",
    }

    def send(self, request: ModelRequest, options: Json) -> AsyncGenerator[Delta | Reply, None]:
        body = self._body(request, options)
        return self.stream_reply("/chat/completions", body, self.new_reply_builder(), "Chat Completions")

    def new_reply_builder(self) -> ChatReplyBuilder:
        return ChatReplyBuilder()

    def function_declaration(self, tool: ToolSpec) -> Json:
        return vars(tool)

    def options(self, request: ModelRequest) -> Json:
        """The request's fields, other than its system prompt, tools and messages."""
        quirks = self.provider.quirks
        options: Json = {"model": self.model, "stream": True}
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
        return options | self._thinking_options(request)

    def output_limit_option(self, request: ModelRequest) -> Json:
        """The field that limits the reply's length, under the name that this server takes. It may be none."""
        max_tokens = output_limit(self.provider, self.facts_for(request))
        if max_tokens is None:
            return {}

        is_openai = self.provider.base_url.startswith("https://api.openai.com/")
        if is_openai or "max_tokens" in self.rejected_fields:
            return {"max_completion_tokens": max_tokens}
        return {"max_tokens": max_tokens}

    def _thinking_options(self, request: ModelRequest) -> Json:
        """The fields that set how hard the model thinks, in the form that this provider takes."""
        effort = self.facts_for(request).nearest_effort(request.thinking)
        if effort is None:
            return {}

        quirks = self.provider.quirks
        if "openrouter" in quirks:
            return {"reasoning": {"effort": effort}}

        is_on = request.thinking != "off"
        effort_field = {"reasoning_effort": effort} if is_on else {}
        if "template_thinking" in quirks:
            return {"chat_template_kwargs": {"enable_thinking": is_on, **effort_field}}
        if "thinking_switch" in quirks:
            return {"thinking": {"type": "enabled" if is_on else "disabled"}, **effort_field}
        return {"reasoning_effort": effort}

    def _body(self, request: ModelRequest, options: Json) -> bytes:
        """The request as JSON. The parts that it shares with the previous request are not encoded again."""

        def make_start() -> bytes:
            fields = dict(options)
            if request.tools:
                functions = [self.function_declaration(tool) for tool in request.tools]
                fields["tools"] = [{"type": "function", "function": function} for function in functions]
            return body_start(fields) + as_json({"role": "system", "content": request.system})

        start = request.encoded.encode_start((options, request.tools, request.system), make_start)
        cache_key = (type(self), self.provider)
        messages = request.encoded.encode_messages(request.messages, cache_key, self._wire_messages)
        # The empty piece puts a comma after the system message, with which `start` ends.
        return body_bytes(start, [b"", *messages])

    def _wire_messages(self, messages: Sequence[Message]) -> Iterator[Json]:
        """Convert `messages`. If the provider wants the roles to alternate, filler replies are put in."""
        must_alternate = "alternating" in self.provider.quirks
        previous: Message | None = None
        for message in messages:
            match message:
                case ToolMessage(call_id, text):
                    yield {"role": "tool", "tool_call_id": self._wire_call_id(call_id), "content": text}
                case UserMessage(parts):
                    if must_alternate and isinstance(previous, ToolMessage | UserMessage):
                        yield {"role": "assistant", "content": "I see."}
                    yield {"role": "user", "content": _user_content(parts)}
                case Reply():
                    yield self._assistant_message(message)
            previous = message

    def _assistant_message(self, reply: Reply) -> Json:
        """Convert an earlier reply, with the thinking and the provider's own fields that were stored."""
        message: Json = {"role": "assistant", "content": reply.text or None}
        if reply.calls:
            message["tool_calls"] = [self._wire_call(call) for call in reply.calls]
        message |= _thought_fields(reply)
        if "reasoning_always" in self.provider.quirks:
            message.setdefault("reasoning_content", " ")
        message |= reply.extra.get("fields", {})

        signed_reasoning = reply.extra.get(SIGNED_REASONING_KEY, {})
        # "content" holds blocks in Anthropic's Messages format, which mean nothing here.
        return message | {name: value for name, value in signed_reasoning.items() if name != "content"}

    def _wire_call(self, call: ToolCall) -> Json:
        return {
            "id": self._wire_call_id(call.id),
            "type": "function",
            "function": {"name": call.name, "arguments": call.arguments},
            **call.extra,
        }

    def _wire_call_id(self, call_id: str) -> str:
        """`call_id`, or a hash of it if this provider would not accept it."""
        if "short_call_ids" in self.provider.quirks:
            return acceptable_call_id(call_id, "[A-Za-z0-9]{9}")
        if self.provider.is_hosted:
            return acceptable_call_id(call_id, ".{1,40}")
        return call_id


def _thought_fields(reply: Reply) -> Json:
    """The field that sends a reply's thinking back, under the name that it arrived with. It may be none."""
    field_name = reply.extra.get("thought_field")
    if not field_name and reply.calls:
        # Older ledgers have `thought_key`. Such thinking has only ever been sent back beside calls.
        field_name = reply.extra.get("thought_key")

    if field_name == "content":  # Mistral has thinking as a part of the content.
        parts: list[Json] = [{"type": "thinking", "thinking": [{"type": "text", "text": reply.thought}]}]
        if reply.text:
            parts.append({"type": "text", "text": reply.text})
        return {"content": parts}
    if field_name and reply.thought:
        return {field_name: reply.thought}
    return {}


def _user_content(parts: Sequence[Text | Image]) -> str | list[Json]:
    """One string if all the parts are text, and otherwise a list of parts."""
    texts = [part.text for part in parts if isinstance(part, Text)]
    if len(texts) == len(parts):
        return "\n\n".join(texts)
    return [_user_part(part) for part in parts]


def _user_part(part: Text | Image) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    return {"type": "image_url", "image_url": {"url": f"data:{part.mime_type};base64,{part.data}"}}
