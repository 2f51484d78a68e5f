"""Puts an Ollama reply together from its lines of JSON."""

import json

from agent.models.formats.base import Finish, Json
from agent.models.formats.validation import (
    check_call_count,
    count_or_none,
)
from agent.models.interface import Delta
from sessions.ledger.entries import Reply
from sessions.ledger.values import ToolCall, Usage


class OllamaReplyBuilder:
    def __init__(self) -> None:
        self.reason = ""
        self._text: list[str] = []
        self._thought: list[str] = []
        self._calls: list[ToolCall] = []
        self._usage: Usage | None = None

    def add(self, event: Json) -> Delta | None:
        """Take the next event, and return what it adds to the reply, if anything."""
        if event.get("done"):
            self.reason = str(event.get("done_reason") or "stop")
            self._usage = _parse_usage(event)

        message = event.get("message") or {}
        text = str(message.get("content") or "")
        thought = str(message.get("thinking") or "")
        calls = [_tool_call(call) for call in message.get("tool_calls") or ()]
        self._text.append(text)
        self._thought.append(thought)
        self._calls += calls
        check_call_count(len(self._calls))
        return Delta(text, thought, is_call=bool(calls)) if text or thought or calls else None

    def end_stream(self) -> None:
        """Do nothing, since only an event that says `done` makes a reply complete."""

    def build(self, model: str, finish: Finish) -> Reply:
        thought = "".join(self._thought)
        return Reply(
            model=model,
            text="".join(self._text),
            thought=thought,
            calls=tuple(self._calls) if finish == "stop" else (),
            finish=finish,
            usage=self._usage,
            # This is the name that the field has in Ollama's copy of Chat Completions.
            extra={"thought_field": "reasoning"} if thought else {},
        )


def _tool_call(wire_call: Json) -> ToolCall:
    function = wire_call["function"]
    arguments = json.dumps(function.get("arguments") or {}, ensure_ascii=False)
    return ToolCall(
        id=str(wire_call.get("id") or ""), name=str(function.get("name") or ""), arguments=arguments
    )


def _parse_usage(event: Json) -> Usage | None:
    input_tokens = count_or_none(event.get("prompt_eval_count"))
    output_tokens = count_or_none(event.get("eval_count"))
    if input_tokens is None:
        return None
    return Usage(input_tokens=input_tokens, output_tokens=output_tokens or 0)
