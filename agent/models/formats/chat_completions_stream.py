"""Puts a Chat Completions reply together from its chunks."""

import json
import math
from dataclasses import dataclass, field
from typing import Any

from agent.base.errors import ModelError
from agent.models.formats.base import Finish, Json, cost_of, count_of
from agent.models.interface import Delta
from agent.transcript.messages import SIGNED_REASONING_KEY
from sessions.ledger.entries import Reply
from sessions.ledger.values import ToolCall, Usage

_SIGNATURE_KEYS = ("extra_content", "provider_specific_fields")  # where Gemini signs a call
_MOST_CALLS = 1_000
_MOST_DEPTH = 50
_TEXT_KEYS = {"reasoning.text": "text", "reasoning.summary": "summary"}


@dataclass
class _CallDraft:
    index: int | None
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)
    _ends_in_string: int = 0  # how many pieces are known to

    def is_whole(self) -> bool:
        if not self.arguments or not self.arguments[-1].rstrip().endswith("}"):
            return False
        # Some servers repeat the name on every piece, and each would have all the arguments parsed again.
        if self._ends_in_string and not any('"' in piece for piece in self.arguments[self._ends_in_string :]):
            self._ends_in_string = len(self.arguments)
            return False
        try:
            json.loads("".join(self.arguments))
        except (ValueError, RecursionError) as error:
            self._ends_in_string = len(self.arguments) * str(error).startswith("Unterminated string")
            return False
        return True


def check_call_count(count: int) -> None:
    if count > _MOST_CALLS:
        raise ModelError(
            f"The model made over {_MOST_CALLS:,} calls in one reply, and none was run. Try again, or choose "
            "another model.",
            "doubtful",
        )


def check_storable(value: Any, depth: int = 0) -> None:
    """Raises ValueError for a server's own field that could not be stored, or sent back as JSON."""
    if depth > _MOST_DEPTH or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError("nested too deeply, or not a finite number")
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            check_storable(inner, depth + 1)


class ChatReplyBuilder:
    """In `extra`, `thought_field` names where the thought goes back, and `fields` go back as they are."""

    def __init__(self) -> None:
        self.reason = ""
        self._text: list[str] = []
        self._thought: list[str] = []
        self._calls: list[_CallDraft] = []
        self._details: list[tuple[Json, list[str]]] = []  # each with the pieces of its text
        self._usage: Usage | None = None
        self._extra: Json = {}
        self._refused = False
        self._filter_reason = ""

    def add(self, event: Json) -> Delta | None:
        if usage := event.get("usage"):
            self._usage = _usage(usage) or self._usage
        choice = (event.get("choices") or [{}])[0]
        self.reason = str(choice.get("finish_reason") or self.reason)
        if self.reason == "content_filter":
            self._filter_reason = _filter_reason(choice) or self._filter_reason
        delta = choice.get("delta") or choice.get("message") or {}
        if len(delta) == 1 and isinstance(text := delta.get("content"), str):  # as nearly all are
            self._text.append(text)
            return Delta(text) if text else None
        for piece in delta.get("tool_calls") or ():
            self._add_call(piece)
        for piece in delta.get("reasoning_details") or ():
            self._add_detail(piece)
        self._refused |= bool(delta.get("refusal"))
        content = delta.get("content") or delta.get("refusal")
        text, thought = _text_of(content), ""
        if isinstance(content, list):  # Mistral's way
            thought = "".join(_text_of(part.get("thinking")) for part in content)
            self._extra |= {"thought_field": "content"} if thought else {}
        for key in ("reasoning_content", "reasoning"):
            if not thought and (thought := _text_of(delta.get(key))):
                self._extra["thought_field"] = key
        self._text.append(text)
        self._thought.append(thought)
        grew = text or thought or delta.get("tool_calls") or delta.get("reasoning_details")
        return Delta(text, thought, bool(delta.get("tool_calls"))) if grew else None

    def close(self) -> None:
        """Some servers give no reason for ending. Half a call shows that this one did not mean to."""
        if all(call.is_whole() or not call.arguments for call in self._calls):
            self.reason = self.reason or "stop"

    def reply(self, model: str, finish: Finish) -> Reply:
        finish = "refusal" if self._refused else finish
        calls = tuple(
            ToolCall(id=call.id, name=call.name, arguments="".join(call.arguments), extra=call.extra)
            for call in self._calls
            if finish == "stop"  # a reply that was cut short may end in half a call
        )
        extra = self._extra
        if self._details:
            details = [
                detail | {_TEXT_KEYS[detail["type"]]: "".join(pieces)} if pieces[1:] else detail
                for detail, pieces in self._details
            ]
            is_bound = any(str(detail.get("format")).startswith("anthropic") for detail in details)
            extra = {SIGNED_REASONING_KEY if is_bound else "fields": {"reasoning_details": details}}
        text, thought = "".join(self._text), "".join(self._thought)
        return Reply(
            model=model,
            text=text,
            thought=thought,
            calls=calls,
            finish=finish,
            refusal=self._filter_reason,
            usage=self._usage,
            extra=extra,
        )

    def _add_detail(self, piece: Json) -> None:
        """OpenRouter streams a block of reasoning in pieces, and wants it back whole."""
        check_storable(piece)
        last, pieces = self._details[-1] if self._details else ({}, [])
        key = _TEXT_KEYS.get(piece.get("type", ""))
        text = _text_of(piece.get(key)) if key else ""
        goes_on = all(last.get(name) == piece.get(name) for name in ("type", "index"))
        if key and goes_on and not last.get("signature"):
            last |= {name: value for name, value in piece.items() if value}
            pieces.append(text)
        else:
            self._details.append((piece, [text]))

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
            check_call_count(len(self._calls) + 1)
            call = _CallDraft(index, call_id)
            self._calls.append(call)
        call.id, call.name = call.id or call_id, call.name or name
        if arguments:
            call.arguments.append(arguments)
        call.extra |= {key: piece[key] for key in _SIGNATURE_KEYS if piece.get(key)}
        check_storable(call.extra)


def _text_of(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content)
    return content if isinstance(content, str) else ""


def _filter_reason(choice: Json) -> str:
    """Azure names the filters that were set off, and OpenRouter passes on its provider's own word."""
    results = choice.get("content_filter_results") or {}
    causes = [name for name, result in results.items() if isinstance(result, dict) and result.get("filtered")]
    cause = ", ".join(causes) or _text_of(choice.get("native_finish_reason"))
    return f"The provider's content filter stopped it: {cause}." if cause else ""


def _usage(usage: Json) -> Usage | None:
    given, produced = count_of(usage.get("prompt_tokens")), count_of(usage.get("completion_tokens"))
    if given is None or produced is None:
        return None
    details = usage.get("prompt_tokens_details") or {}
    return Usage(
        input_tokens=given,
        # xAI leaves reasoning out of the completion's count, but not out of the total.
        output_tokens=max(produced, (count_of(usage.get("total_tokens")) or 0) - given),
        cached_tokens=count_of(details.get("cached_tokens", usage.get("prompt_cache_hit_tokens"))),
        cache_write_tokens=count_of(details.get("cache_write_tokens", details.get("cache_creation_tokens"))),
        cost_usd=cost_of(usage.get("cost")),
    )
