"""Puts a Chat Completions reply together from its chunks."""

import json
from dataclasses import dataclass, field
from typing import Any

from agent.models.formats.base import Finish, Json
from agent.models.formats.validation import check_call_count, check_storable, cost_or_none, count_or_none
from agent.models.interface import Delta
from agent.transcript.messages import SIGNED_REASONING_KEY
from sessions.ledger.entries import Reply
from sessions.ledger.values import ToolCall, Usage

_SIGNATURE_FIELDS = ("extra_content", "provider_specific_fields")  # Gemini signs a call in one of these.
# For each type of OpenRouter's reasoning details that has text, the field that holds it.
_TEXT_FIELD_BY_DETAIL_TYPE = {"reasoning.text": "text", "reasoning.summary": "summary"}


@dataclass
class _StreamedCall:
    index: int | None
    id: str
    name: str = ""
    argument_pieces: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)
    # If this is not 0, that many pieces are known to end within a JSON string.
    _pieces_ending_in_string: int = 0

    def has_complete_arguments(self) -> bool:
        """Whether the pieces so far are a whole JSON object."""
        pieces = self.argument_pieces
        if not pieces or not pieces[-1].rstrip().endswith("}"):
            return False

        # This may be asked after every piece. An open string stays open until a quote arrives, and
        # noticing that spares parsing all the pieces again.
        if self._pieces_ending_in_string:
            new_pieces = pieces[self._pieces_ending_in_string :]
            if not any('"' in piece for piece in new_pieces):
                self._pieces_ending_in_string = len(pieces)
                return False

        try:
            json.loads("".join(pieces))
        except (ValueError, RecursionError) as error:
            ends_in_string = str(error).startswith("Unterminated string")
            self._pieces_ending_in_string = len(pieces) if ends_in_string else 0
            return False
        return True

    def to_tool_call(self) -> ToolCall:
        return ToolCall(id=self.id, name=self.name, arguments="".join(self.argument_pieces), extra=self.extra)


@dataclass
class _StreamedReasoningDetail:
    """A block of OpenRouter's `reasoning_details`, which arrives in pieces and has to go back whole."""

    fields: Json
    text_pieces: list[str]

    def is_continued_by(self, piece: Json) -> bool:
        """Whether `piece` has this block's type and index. A signature ends a block."""
        is_same_block = all(self.fields.get(name) == piece.get(name) for name in ("type", "index"))
        return is_same_block and not self.fields.get("signature")

    def joined(self) -> Json:
        if len(self.text_pieces) == 1:
            return self.fields
        text_field = _TEXT_FIELD_BY_DETAIL_TYPE[self.fields["type"]]
        return self.fields | {text_field: "".join(self.text_pieces)}


class ChatReplyBuilder:
    """The reply's `extra` says how to send it back in later requests.

    There, `thought_field` names the field for its thinking, and `fields` are sent back as they are.
    """

    def __init__(self) -> None:
        self.reason = ""
        self._text: list[str] = []
        self._thought: list[str] = []
        self._thought_field = ""
        self._calls: list[_StreamedCall] = []
        self._reasoning_details: list[_StreamedReasoningDetail] = []
        self._usage: Usage | None = None
        self._is_refusal = False
        self._filter_explanation = ""

    def add(self, event: Json) -> Delta | None:
        """Take the next chunk, and return what it adds to the reply, if anything."""
        if usage := event.get("usage"):
            self._usage = _parse_usage(usage) or self._usage
        choice = (event.get("choices") or [{}])[0]
        self.reason = str(choice.get("finish_reason") or self.reason)
        if self.reason == "content_filter":
            self._filter_explanation = _explain_content_filter(choice) or self._filter_explanation

        delta = choice.get("delta") or choice.get("message") or {}
        text = delta.get("content")
        if len(delta) == 1 and isinstance(
            text, str
        ):  # Nearly all chunks are only text, so this is kept fast.
            self._text.append(text)
            return Delta(text) if text else None
        return self._add_mixed_delta(delta)

    def end_stream(self) -> None:
        """Count the reply as complete if the server gave no reason, unless it ends in half a call."""
        if all(call.has_complete_arguments() or not call.argument_pieces for call in self._calls):
            self.reason = self.reason or "stop"

    def build(self, model: str, finish: Finish) -> Reply:
        if self._is_refusal:
            finish = "refusal"
        calls: tuple[ToolCall, ...] = ()
        if finish == "stop":  # A reply that was cut short may end in half a call.
            calls = tuple(call.to_tool_call() for call in self._calls)

        return Reply(
            model=model,
            text="".join(self._text),
            thought="".join(self._thought),
            calls=calls,
            finish=finish,
            refusal=self._filter_explanation,
            usage=self._usage,
            extra=self._extra(),
        )

    def _extra(self) -> Json:
        """What to store with the reply so that its thinking can be sent back in later requests."""
        if not self._reasoning_details:
            return {"thought_field": self._thought_field} if self._thought_field else {}

        details = [detail.joined() for detail in self._reasoning_details]
        is_signed_by_claude = any(str(detail.get("format")).startswith("anthropic") for detail in details)
        key = SIGNED_REASONING_KEY if is_signed_by_claude else "fields"
        return {key: {"reasoning_details": details}}

    def _add_mixed_delta(self, delta: Json) -> Delta | None:
        """Take a chunk's `delta` that may have calls, thinking or a refusal as well as text."""
        call_pieces = delta.get("tool_calls") or ()
        for piece in call_pieces:
            self._add_call_piece(piece)
        detail_pieces = delta.get("reasoning_details") or ()
        for piece in detail_pieces:
            self._add_reasoning_detail(piece)
        if delta.get("refusal"):
            self._is_refusal = True

        content = delta.get("content") or delta.get("refusal")
        text = _text_in(content)
        thought, thought_field = _find_thought(delta, content)
        if thought:
            self._thought_field = thought_field
        self._text.append(text)
        self._thought.append(thought)

        if text or thought or call_pieces or detail_pieces:
            return Delta(text, thought, is_call=bool(call_pieces))
        return None

    def _add_reasoning_detail(self, piece: Json) -> None:
        """Add a piece of OpenRouter's `reasoning_details` to the last block, or begin a new block with it."""
        check_storable(piece)
        text_field = _TEXT_FIELD_BY_DETAIL_TYPE.get(piece.get("type", ""))
        text = _text_in(piece.get(text_field)) if text_field else ""

        last = self._reasoning_details[-1] if self._reasoning_details else None
        if text_field and last and last.is_continued_by(piece):
            last.fields |= {name: value for name, value in piece.items() if value}
            last.text_pieces.append(text)
        else:
            self._reasoning_details.append(_StreamedReasoningDetail(piece, [text]))

    def _add_call_piece(self, piece: Json) -> None:
        """Add an item of a chunk's `tool_calls` to the call that it continues, or begin a new call."""
        function = piece.get("function") or {}
        index = piece.get("index")
        call_id = str(piece.get("id") or "")
        name = str(function.get("name") or "")
        arguments = function.get("arguments")
        arguments = json.dumps(arguments) if isinstance(arguments, dict) else str(arguments or "")

        call = self._find_continued_call(index, call_id, name, arguments)
        if call is None:
            check_call_count(len(self._calls) + 1)
            call = _StreamedCall(index, call_id)
            self._calls.append(call)

        call.id = call.id or call_id
        call.name = call.name or name
        if arguments:
            call.argument_pieces.append(arguments)
        call.extra |= {key: piece[key] for key in _SIGNATURE_FIELDS if piece.get(key)}
        check_storable(call.extra)

    def _find_continued_call(
        self, index: int | None, call_id: str, name: str, arguments: str
    ) -> _StreamedCall | None:
        """The call that a piece with these fields belongs to, or None if the piece begins a new one.

        Servers number calls in every way: all 0, from 1, without ids, or with one id for all.
        """
        with_index = [call for call in self._calls if index in (None, call.index)]
        with_index_and_id = [call for call in with_index if not call_id or call.id in ("", call_id)]
        if not name:
            # Only a piece with a name can begin a call, so a new id or index on any other means nothing.
            candidates = with_index_and_id or with_index or self._calls
            return candidates[-1] if candidates else None

        if not with_index_and_id:
            return None
        call = with_index_and_id[-1]
        if call.name not in ("", name):
            return None

        # Some servers repeat the name on every piece, so a name alone does not show a second call.
        may_begin_call = not call_id or arguments.lstrip().startswith("{")
        if may_begin_call and call.has_complete_arguments():
            return None
        return call


def _find_thought(delta: Json, content: Any) -> tuple[str, str]:
    """The thinking in a chunk's `delta`, and the name of the field that it is in. Both may be empty."""
    if isinstance(content, list):  # Mistral has thinking as a part of the content.
        thought = "".join(_text_in(part.get("thinking")) for part in content)
        if thought:
            return thought, "content"

    for name in ("reasoning_content", "reasoning"):
        if thought := _text_in(delta.get(name)):
            return thought, name
    return "", ""


def _text_in(content: Any) -> str:
    """The text in `content`, which is a string or a list of parts. Anything else has none."""
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content)
    return content if isinstance(content, str) else ""


def _explain_content_filter(choice: Json) -> str:
    """A sentence about why a content filter stopped the reply, or "" if the server does not say.

    Azure names the filters that were set off, and OpenRouter passes on its provider's own reason.
    """
    results = choice.get("content_filter_results") or {}
    filters = [
        name for name, result in results.items() if isinstance(result, dict) and result.get("filtered")
    ]
    cause = ", ".join(filters) or _text_in(choice.get("native_finish_reason"))
    return f"The provider's content filter stopped it: {cause}." if cause else ""


def _parse_usage(usage: Json) -> Usage | None:
    input_tokens = count_or_none(usage.get("prompt_tokens"))
    completion_tokens = count_or_none(usage.get("completion_tokens"))
    if input_tokens is None or completion_tokens is None:
        return None

    # xAI leaves reasoning out of the completion's count, but not out of the total.
    total_tokens = count_or_none(usage.get("total_tokens")) or 0
    output_tokens = max(completion_tokens, total_tokens - input_tokens)

    details = usage.get("prompt_tokens_details") or {}
    cache_read = details.get("cached_tokens", usage.get("prompt_cache_hit_tokens"))
    cache_written = details.get("cache_write_tokens", details.get("cache_creation_tokens"))
    return Usage(
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cached_tokens=count_or_none(cache_read),
        cache_write_tokens=count_or_none(cache_written),
        cost_usd=cost_or_none(usage.get("cost")),
    )
