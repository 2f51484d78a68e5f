"""Writes requests in Anthropic's Messages wire format."""

import json
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from itertools import groupby

from agent.base.errors import ModelError
from agent.models.formats.anthropic_messages_stream import AnthropicReplyBuilder
from agent.models.formats.base import HttpModel, Json
from agent.models.formats.chat_completions import ChatCompletionsModel
from agent.models.formats.validation import acceptable_call_id
from agent.models.interface import Delta
from agent.transcript.messages import SIGNED_REASONING_KEY, Message, ModelRequest, ToolMessage, UserMessage
from agent.transcript.request_encoding import body_bytes, body_start
from sessions.ledger.entries import Reply
from sessions.ledger.values import Image, Text, ToolCall

_CACHE_BREAKPOINT = {"type": "ephemeral"}
_CALL_ID_PATTERN = "[A-Za-z0-9_-]+"
# For a model that thinks within a budget, the share of the output limit that each effort may use.
_THINKING_SHARES = {"low": 1 / 16, "medium": 1 / 4, "high": 1 / 2}
_HIGHEST_THINKING_SHARE = 3 / 4
_MIN_THINKING_BUDGET = 1_024


@dataclass(frozen=True)
class AnthropicMessagesModel(HttpModel):
    # This is used instead if the address turns out to serve only Chat Completions.
    chat_fallback: ChatCompletionsModel | None = None

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Delta | Reply, None]:
        try:
            body = self._body(request)
            stream = self.stream_reply("/messages", body, AnthropicReplyBuilder(), "Anthropic Messages")
            async with aclosing(stream) as items:
                async for item in items:
                    yield item
        except ModelError as error:
            if error.failure != "missing" or self.chat_fallback is None:
                raise
            async with aclosing(self.chat_fallback.stream(request)) as items:
                async for item in items:
                    yield item

    def _body(self, request: ModelRequest) -> bytes:
        max_tokens = self.facts_for(request).max_output_tokens()
        fields: Json = {"model": self.model, "stream": True, "max_tokens": max_tokens}
        fields |= self._thinking_fields(request, max_tokens)

        system: Json = {"type": "text", "text": request.system}
        if request.cache_key:
            # The server keeps this breakpoint at the conversation's end, so no earlier byte has to change.
            fields["cache_control"] = _CACHE_BREAKPOINT
            system["cache_control"] = _CACHE_BREAKPOINT
        if request.tools:
            fields["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in request.tools
            ]
        fields["system"] = [system]

        messages = request.encoded.encode_messages(request.messages, AnthropicMessagesModel, _wire_messages)
        return body_bytes(body_start(fields), messages)

    def _thinking_fields(self, request: ModelRequest, max_tokens: int) -> Json:
        """The fields that turn thinking off, or on with an effort, or on with a share of `max_tokens`."""
        facts = self.facts_for(request)
        if facts.thinks_adaptively is None:
            # A Claude that LiteLLM's catalogue lacks is newer than that, and the newer ones are adaptive.
            is_adaptive = self.model.startswith("claude-") and request.thinking != "default"
            facts = replace(facts, thinks_adaptively=is_adaptive)

        effort = facts.nearest_effort(request.thinking)
        if effort == "none":
            return {"thinking": {"type": "disabled"}}
        if facts.thinks_adaptively:
            effort_field = {"output_config": {"effort": effort}} if effort else {}
            return {"thinking": {"type": "adaptive", "display": "summarized"}, **effort_field}
        if effort is None or max_tokens <= _MIN_THINKING_BUDGET:
            return {}

        share = _THINKING_SHARES.get(effort, _HIGHEST_THINKING_SHARE)
        budget = max(int(max_tokens * share), _MIN_THINKING_BUDGET)
        return {"thinking": {"type": "enabled", "budget_tokens": budget}}


def _wire_messages(messages: Sequence[Message]) -> Iterator[Json]:
    """Convert `messages` to Anthropic's. Neighbouring tool results become one user message.

    Neighbouring user messages stay apart. The server joins them, so none has to change once it was sent.
    """
    for are_results, run in groupby(messages, lambda message: isinstance(message, ToolMessage)):
        if are_results:
            results = [_result_block(message) for message in run if isinstance(message, ToolMessage)]
            yield {"role": "user", "content": results}
            continue
        for message in run:
            if isinstance(message, UserMessage):
                yield {"role": "user", "content": [_user_block(part) for part in message.parts]}
            elif isinstance(message, Reply):
                yield {"role": "assistant", "content": _reply_blocks(message)}


def _result_block(message: ToolMessage) -> Json:
    call_id = acceptable_call_id(message.call_id, _CALL_ID_PATTERN)
    text = message.text if message.text.strip() else "[no output]"
    return {"type": "tool_result", "tool_use_id": call_id, "content": text}


def _user_block(part: Text | Image) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    return {"type": "image", "source": {"type": "base64", "media_type": part.mime_type, "data": part.data}}


def _reply_blocks(reply: Reply) -> list[Json]:
    """The content blocks of an earlier reply, without any blank text.

    A reply with thinking has its blocks stored in order, with a placeholder where each call belongs.
    """
    stored_blocks = reply.extra.get(SIGNED_REASONING_KEY, {}).get("content")
    layout = stored_blocks or [{"type": "text", "text": reply.text}]
    unplaced_calls = [_call_block(call) for call in reply.calls]

    blocks = []
    for block in layout:
        if block["type"] == "tool_use":
            if unplaced_calls:
                blocks.append(unplaced_calls.pop(0))
        elif block["type"] != "text" or block["text"].strip():
            blocks.append(block)
    return blocks + unplaced_calls


def _call_block(call: ToolCall) -> Json:
    call_id = acceptable_call_id(call.id, _CALL_ID_PATTERN)
    return {"type": "tool_use", "id": call_id, "name": call.name, "input": json.loads(call.arguments)}
