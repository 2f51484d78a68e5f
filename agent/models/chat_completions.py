"""The Chat Completions wire format, which OpenAI-compatible servers speak."""

import json
import logging
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, Literal

from agent.errors import ModelError
from agent.models.contract import Delta, Message, Request, ToolMessage, UserMessage
from agent.models.endpoint import Endpoint, describe_error
from sessions.entries import Image, Reply, Text, ToolCall, Usage

log = logging.getLogger(__name__)

Json = dict[str, Any]

_FINISHES: dict[str, Literal["length", "refusal"]] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "content_filter": "refusal",
    "refusal": "refusal",
}
# The ways that servers say a reply is whole. Any other reason is a failure.
_WHOLE = re.compile(
    r"(?i)(stop|eos|end)(ped|_\w+)?|(tool|function)[_-](calls?|use)|completed?|finish(ed)?|normal|null|none"
)


class ChatCompletions:
    def __init__(self, endpoint: Endpoint, model: str, silence_s: float) -> None:
        self.name = f"{endpoint.provider.name}/{model}"
        self._endpoint = endpoint
        self._model = model
        self._silence_s = silence_s

    async def stream(self, request: Request) -> AsyncGenerator[Delta | Reply, None]:
        assembly = _Assembly()
        async with aclosing(
            self._endpoint.events("/chat/completions", self._body(request), self._silence_s)
        ) as events:
            async for data in events:
                delta = self._take(assembly, data)
                if delta.text or delta.thought:
                    yield delta
        if not assembly.finish:
            raise self._endpoint.failure(
                "ended its stream before the reply was complete. Try again; if it keeps happening, check "
                "that the address serves Chat Completions.",
                passing=True,
            )
        yield assembly.reply(self.name)

    async def window(self) -> int | None:
        try:
            windows = await self._endpoint.models()
        except ModelError as error:
            log.info("The window of %s is unknown: %s", self.name, error)
            return None
        # A server with one model answers to any name.
        return next(iter(windows.values())) if len(windows) == 1 else windows.get(self._model)

    def _take(self, assembly: "_Assembly", data: bytes) -> Delta:
        if data == b"[DONE]":
            assembly.finish = assembly.finish or "stop"
            return Delta()
        try:
            chunk = json.loads(data.decode(errors="replace"))
            delta = assembly.add(chunk)
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
            raise self._endpoint.failure(
                f"sent something that is not Chat Completions: {data[:200]!r}. Check the address.",
                passing=True,
            ) from error
        if chunk.get("error") or chunk.get("object") == "error":
            cause = describe_error(chunk)
        elif assembly.finish and assembly.finish not in _FINISHES and not _WHOLE.fullmatch(assembly.finish):
            cause = f"it stopped with the reason {assembly.finish[:100]!r}"
        else:
            return delta
        raise self._endpoint.failure(
            f"failed while answering: {cause}. Try again, or choose another model.", passing=True
        )

    def _body(self, request: Request) -> bytes:
        body: Json = {"model": self._model, "stream": True}
        if not self._endpoint.provider.reports_usage_unasked:
            body["stream_options"] = {"include_usage": True}
        if request.tools:
            body["tools"] = [{"type": "function", "function": tool.model_dump()} for tool in request.tools]
        # Last, so that each request's bytes begin with those of the one before.
        body["messages"] = [
            {"role": "system", "content": request.system},
            *map(self._message, request.messages),
        ]
        return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")

    def _message(self, message: Message) -> Json:
        match message:
            case ToolMessage(call_id, text):
                return {"role": "tool", "tool_call_id": call_id, "content": text}
            case UserMessage(parts):
                texts = [part.text for part in parts if isinstance(part, Text)]
                content = "\n\n".join(texts) if len(texts) == len(parts) else list(map(_content_part, parts))
                return {"role": "user", "content": content}
            case Reply():
                wire: Json = {"role": "assistant", "content": message.text or None}
                if message.calls:
                    wire["tool_calls"] = list(map(_call, message.calls))
                    if message.thought and (key := message.extra.get("thought_key")):
                        wire[key] = message.thought  # servers that send it want it back with the calls
                return wire


def _content_part(part: Text | Image) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    return {"type": "image_url", "image_url": {"url": f"data:{part.mime_type};base64,{part.data}"}}


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function, **call.extra}


@dataclass
class _CallDraft:
    index: int | None
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)

    def is_whole(self) -> bool:
        if not self.arguments or not self.arguments[-1].rstrip().endswith("}"):
            return False
        try:
            json.loads("".join(self.arguments))
        except ValueError:
            return False
        return True


class _Assembly:
    """Builds a reply from its chunks."""

    def __init__(self) -> None:
        self.finish = ""
        self._text: list[str] = []
        self._thought: list[str] = []
        self._calls: list[_CallDraft] = []
        self._usage: Usage | None = None
        self._extra: Json = {}
        self._refused = False

    def add(self, chunk: Json) -> Delta:
        self._usage = _usage(chunk.get("usage") or {}) or self._usage
        choice = (chunk.get("choices") or [{}])[0]
        self.finish = str(choice.get("finish_reason") or self.finish)
        delta = choice.get("delta") or choice.get("message") or {}
        for piece in delta.get("tool_calls") or ():
            self._add_call(piece)
        self._refused |= bool(delta.get("refusal"))
        text, thought = _text_of(delta.get("content") or delta.get("refusal")), ""
        for key in ("reasoning_content", "reasoning"):
            if not thought and (thought := _text_of(delta.get(key))):
                self._extra["thought_key"] = key
        self._text.append(text)
        self._thought.append(thought)
        return Delta(text, thought)

    def reply(self, model: str) -> Reply:
        finish: Literal["stop", "length", "refusal"] = _FINISHES.get(self.finish, "stop")
        finish = "refusal" if self._refused else finish
        calls = tuple(
            ToolCall(id=call.id, name=call.name, arguments="".join(call.arguments), extra=call.extra)
            for call in self._calls
            if finish == "stop"  # a reply that was cut short may end in half a call
        )
        text, thought = "".join(self._text), "".join(self._thought)
        return Reply(
            model=model,
            text=text,
            thought=thought,
            calls=calls,
            finish=finish,
            usage=self._usage,
            extra=self._extra,
        )

    def _add_call(self, piece: Json) -> None:
        """Servers number calls in every way: all 0, from 1, without ids, or with one id for all."""
        function = piece.get("function") or {}
        index, call_id, name = piece.get("index"), str(piece.get("id") or ""), str(function.get("name") or "")
        arguments = function.get("arguments")
        arguments = json.dumps(arguments) if isinstance(arguments, dict) else str(arguments or "")

        candidates = [call for call in self._calls if index in (None, call.index)]
        # Only a piece with a name can begin a call, so an id or index that is new on any other means nothing.
        by_id = [call for call in candidates if not call_id or call.id in ("", call_id)]
        call = next(reversed(by_id if name else by_id or candidates or self._calls), None)
        restarts = bool(name and not call_id) or arguments.lstrip().startswith("{")
        if call is None or (name and call.name not in ("", name)) or (restarts and name and call.is_whole()):
            call = _CallDraft(index, call_id)
            self._calls.append(call)
        call.id, call.name = call.id or call_id, call.name or name
        if arguments:
            call.arguments.append(arguments)
        if "extra_content" in piece:  # Gemini's thought signature
            call.extra["extra_content"] = piece["extra_content"]


def _text_of(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content)
    return content if isinstance(content, str) else ""


def _usage(usage: Json) -> Usage | None:
    tokens = usage.get("prompt_tokens"), usage.get("completion_tokens")
    if not all(isinstance(count, int) and count >= 0 for count in tokens):
        return None
    cached, cost = (usage.get("prompt_tokens_details") or {}).get("cached_tokens"), usage.get("cost")
    return Usage(
        input_tokens=usage["prompt_tokens"],
        output_tokens=usage["completion_tokens"],
        cached_tokens=cached if isinstance(cached, int) and cached >= 0 else None,
        cost_usd=cost if isinstance(cost, int | float) and 0 <= cost < 1e9 else None,
    )
