"""Anthropic's Messages wire format."""

import json
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from itertools import groupby

from agent.base.errors import ModelError
from agent.models.formats.base import Finish, HttpModel, Json, count_of, legal_id, text_of
from agent.models.formats.chat_completions import ChatCompletionsModel
from agent.models.formats.chat_completions_stream import check_call_count, check_storable
from agent.models.interface import Delta
from agent.transcript.messages import SIGNED_REASONING_KEY, Message, ModelRequest, ToolMessage, UserMessage
from agent.transcript.request_encoding import body_bytes, body_start
from sessions.ledger.entries import Reply
from sessions.ledger.values import Image, Text, ToolCall, Usage

_BREAKPOINT = {"type": "ephemeral"}
_ID = "[A-Za-z0-9_-]+"
_THINKING_SHARES = {"low": 1 / 16, "medium": 1 / 4, "high": 1 / 2}  # of the output, where it needs a budget
_LEAST_BUDGET = 1_024
_PIECES = {"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "signature"}


@dataclass(frozen=True)
class AnthropicMessagesModel(HttpModel):
    otherwise: ChatCompletionsModel | None = None  # for an address that turns out to serve only that

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Delta | Reply, None]:
        try:
            async with aclosing(
                self.exchange("/messages", self._body(request), _Assembly(), "Anthropic Messages")
            ) as items:
                async for item in items:
                    yield item
        except ModelError as error:
            if error.failure != "missing" or self.otherwise is None:
                raise
            async with aclosing(self.otherwise.stream(request)) as items:
                async for item in items:
                    yield item

    def _body(self, request: ModelRequest) -> bytes:
        most = self.facts_for(request).most_output()
        body: Json = {
            "model": self.model,
            "stream": True,
            "max_tokens": most,
            **self._thinking(request, most),
        }
        system: Json = {"type": "text", "text": request.system}
        if request.cache_key:
            # The server keeps the first of these at the conversation's end, so no earlier byte has to change.
            body["cache_control"] = system["cache_control"] = _BREAKPOINT
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in request.tools
            ]
        return body_bytes(
            body_start(body | {"system": [system]}),
            request.encoded.encode_messages(request.messages, AnthropicMessagesModel, _messages),
        )

    def _thinking(self, request: ModelRequest, most_tokens: int) -> Json:
        facts = self.facts_for(request)
        if facts.thinks_adaptively is None:  # a Claude that the catalogue lacks is newer than it
            facts = replace(
                facts, thinks_adaptively=self.model.startswith("claude-") and request.thinking != "default"
            )
        effort = facts.effort(request.thinking)
        if effort == "none":
            return {"thinking": {"type": "disabled"}}
        if facts.thinks_adaptively:
            level = {"output_config": {"effort": effort}} if effort else {}
            return {"thinking": {"type": "adaptive", "display": "summarized"}, **level}
        if effort is None or most_tokens <= _LEAST_BUDGET:
            return {}
        budget = max(int(most_tokens * _THINKING_SHARES.get(effort, 3 / 4)), _LEAST_BUDGET)
        return {"thinking": {"type": "enabled", "budget_tokens": budget}}


def _messages(messages: Sequence[Message]) -> Iterator[Json]:
    """The server joins the user's consecutive messages, so that they need not be changed once sent."""
    for are_results, run in groupby(messages, lambda message: isinstance(message, ToolMessage)):
        if are_results:
            yield {
                "role": "user",
                "content": [_result(each) for each in run if isinstance(each, ToolMessage)],
            }
            continue
        for message in run:
            if isinstance(message, UserMessage):
                yield {"role": "user", "content": list(map(_part, message.parts))}
            elif isinstance(message, Reply):
                yield {"role": "assistant", "content": list(_blocks(message))}


def _result(message: ToolMessage) -> Json:
    text = message.text if message.text.strip() else "[no output]"
    return {"type": "tool_result", "tool_use_id": legal_id(message.call_id, _ID), "content": text}


def _part(part: Text | Image) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    return {"type": "image", "source": {"type": "base64", "media_type": part.mime_type, "data": part.data}}


def _blocks(reply: Reply) -> Iterator[Json]:
    """Where there was thinking, the blocks are stored in their order, with each call as a bare place."""
    calls = [
        {
            "type": "tool_use",
            "id": legal_id(call.id, _ID),
            "name": call.name,
            "input": json.loads(call.arguments),
        }
        for call in reply.calls
    ]
    for block in reply.extra.get(SIGNED_REASONING_KEY, {}).get("content") or [
        {"type": "text", "text": reply.text}
    ]:
        if block["type"] == "tool_use":
            yield from calls[:1]
            del calls[:1]
        elif block["type"] != "text" or block["text"].strip():
            yield block
    yield from calls


@dataclass
class _Block:
    start: Json
    pieces: dict[str, list[str]] = field(default_factory=dict)

    def whole(self) -> Json:
        joined = {key: (self.start.get(key) or "") + "".join(pieces) for key, pieces in self.pieces.items()}
        return self.start | joined


class _Assembly:
    def __init__(self) -> None:
        self.reason = ""
        self._blocks: list[_Block] = []
        self._numbered: dict[int, _Block] = {}  # a server may use a number again
        self._usage: Json = {}
        self._calls = 0
        self._stop_details = ""

    def add(self, event: Json) -> Delta | None:
        match event["type"]:
            case "message":  # from a server that does not stream
                deltas = [self._begin(index, block) for index, block in enumerate(event["content"])]
                self._end(event, event)
                return Delta("".join(d.text for d in deltas), "".join(d.thought for d in deltas))
            case "message_start":
                self._end({}, event["message"])
            case "message_delta":
                self._end(event["delta"], event)
            case "content_block_start":
                return self._begin(event["index"], event["content_block"])
            case "ping" if self._is_in_call() and not self.reason:  # whose arguments are sent only when whole
                return Delta(is_call=True)
            case "content_block_delta":
                return self._extend(self._numbered[event["index"]], event["delta"])
        return None

    def close(self) -> None:
        """Only a stop reason makes a reply whole."""

    def reply(self, model: str, finish: Finish) -> Reply:
        blocks = [block.whole() for block in self._blocks]
        calls = tuple(
            ToolCall(
                id=str(block.get("id") or ""),
                name=str(block.get("name") or ""),
                arguments=str(block.get("partial_json") or json.dumps(block.get("input") or {})),
            )
            for block in blocks
            if block["type"] == "tool_use" and finish == "stop"  # else it may be half a call
        )
        layout = [
            {"type": "tool_use"} if block["type"] == "tool_use" else block
            for block in blocks
            if block["type"] in ("text", "tool_use", "redacted_thinking")
            or (block["type"] == "thinking" and "signature" in block)
        ]
        has_thinking = any("thinking" in block["type"] for block in layout)
        return Reply(
            model=model,
            text="".join(block["text"] for block in blocks if block["type"] == "text"),
            thought="".join(block["thinking"] for block in blocks if block["type"] == "thinking"),
            calls=calls,
            finish=finish,
            refusal=self._stop_details if finish == "refusal" else "",
            usage=self._total_usage(),
            extra={SIGNED_REASONING_KEY: {"content": layout}} if has_thinking else {},
        )

    def _is_in_call(self) -> bool:
        return bool(self._blocks) and self._blocks[-1].start["type"] == "tool_use"

    def _begin(self, index: int, start: Json) -> Delta:
        check_storable(start)
        kind = str(start["type"])
        self._calls += kind == "tool_use"
        check_call_count(self._calls)
        start = start | {"type": kind}
        if kind in ("text", "thinking"):
            start[kind] = str(start.get(kind) or "")
        self._numbered[index] = _Block(start)
        self._blocks.append(self._numbered[index])
        text, thought = (start[kind] if kind == shown else "" for shown in ("text", "thinking"))
        return Delta(text, thought, is_call=kind == "tool_use")

    def _extend(self, block: _Block, delta: Json) -> Delta | None:
        key = "partial_json" if delta["type"] == "input_json_delta" else _PIECES.get(delta["type"])
        if key is None:
            return None
        if not isinstance(piece := delta[key], str) or not isinstance(block.start.get(key) or "", str):
            raise TypeError(key)
        block.pieces.setdefault(key, []).append(piece)
        is_shown = key == block.start["type"]
        return Delta(piece * (is_shown and key == "text"), piece * (is_shown and key == "thinking"))

    def _end(self, ending: Json, counted: Json) -> None:
        self.reason = str(ending.get("stop_reason") or self.reason)
        if details := ending.get("stop_details"):
            self._stop_details = text_of(details.get("explanation") or details.get("category"))
        self._usage |= {key: n for key, n in (counted.get("usage") or {}).items() if count_of(n) is not None}

    def _total_usage(self) -> Usage | None:
        usage = self._usage
        if "input_tokens" not in usage or "output_tokens" not in usage:
            return None
        read, written = usage.get("cache_read_input_tokens"), usage.get("cache_creation_input_tokens")
        return Usage(
            input_tokens=usage["input_tokens"] + (read or 0) + (written or 0),
            output_tokens=usage["output_tokens"],
            cached_tokens=read,
            cache_write_tokens=written,
        )
