"""Puts a reply in Anthropic's Messages format together from its events."""

import json
from dataclasses import dataclass, field

from agent.models.formats.base import Finish, Json
from agent.models.formats.validation import check_call_count, check_storable, count_or_none, text_or_empty
from agent.models.interface import Delta
from agent.transcript.messages import SIGNED_REASONING_KEY
from sessions.ledger.entries import Reply
from sessions.ledger.values import ToolCall, Usage

# The field of a content block that each type of delta extends.
_FIELD_BY_DELTA_TYPE = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


@dataclass
class _StreamedBlock:
    """A content block: the fields that it began with, and the pieces of text since added to each field."""

    start: Json
    pieces: dict[str, list[str]] = field(default_factory=dict)

    def joined(self) -> Json:
        block = dict(self.start)
        for name, pieces in self.pieces.items():
            block[name] = (self.start.get(name) or "") + "".join(pieces)
        return block


class AnthropicReplyBuilder:
    def __init__(self) -> None:
        self.reason = ""
        self._blocks: list[_StreamedBlock] = []
        # This has only the latest block of each index, since a server may use an index again.
        self._blocks_by_index: dict[int, _StreamedBlock] = {}
        self._token_counts: Json = {}
        self._call_count = 0
        self._stop_details = ""

    def add(self, event: Json) -> Delta | None:
        """Take the next event, and return what it adds to the reply, if anything."""
        match event["type"]:
            case "message":
                return self._add_whole_message(event)
            case "message_start":
                self._note_usage(event["message"])
            case "message_delta":
                self._note_stop_reason(event["delta"])
                self._note_usage(event)
            case "content_block_start":
                return self._begin_block(event["index"], event["content_block"])
            case "content_block_delta":
                return _extend_block(self._blocks_by_index[event["index"]], event["delta"])
            case "ping" if self._is_in_call() and not self.reason:
                # A call's arguments are sent only when they are whole, so a ping is the only sign of work.
                return Delta(is_call=True)
        return None

    def end_stream(self) -> None:
        """Do nothing, since only a stop reason makes a reply complete."""

    def build(self, model: str, finish: Finish) -> Reply:
        blocks = [block.joined() for block in self._blocks]
        calls: tuple[ToolCall, ...] = ()
        if finish == "stop":  # A reply that was cut short may end in half a call.
            calls = tuple(_tool_call(block) for block in blocks if block["type"] == "tool_use")

        layout = _blocks_to_send_back(blocks)
        has_thinking = any("thinking" in block["type"] for block in layout)
        return Reply(
            model=model,
            text="".join(block["text"] for block in blocks if block["type"] == "text"),
            thought="".join(block["thinking"] for block in blocks if block["type"] == "thinking"),
            calls=calls,
            finish=finish,
            refusal=self._stop_details if finish == "refusal" else "",
            usage=self._usage(),
            extra={SIGNED_REASONING_KEY: {"content": layout}} if has_thinking else {},
        )

    def _is_in_call(self) -> bool:
        return bool(self._blocks) and self._blocks[-1].start["type"] == "tool_use"

    def _add_whole_message(self, message: Json) -> Delta:
        """Take the one event of a server that does not stream."""
        deltas = [self._begin_block(index, block) for index, block in enumerate(message["content"])]
        self._note_stop_reason(message)
        self._note_usage(message)

        text = "".join(delta.text for delta in deltas)
        thought = "".join(delta.thought for delta in deltas)
        return Delta(text, thought)

    def _begin_block(self, index: int, start: Json) -> Delta:
        """Add a content block, and return the text or thinking that it already has."""
        check_storable(start)
        block_type = str(start["type"])
        if block_type == "tool_use":
            self._call_count += 1
            check_call_count(self._call_count)

        start = start | {"type": block_type}
        if block_type in ("text", "thinking"):
            start[block_type] = str(start.get(block_type) or "")
        block = _StreamedBlock(start)
        self._blocks_by_index[index] = block
        self._blocks.append(block)

        if block_type == "text":
            return Delta(start["text"])
        if block_type == "thinking":
            return Delta(thought=start["thinking"])
        return Delta(is_call=block_type == "tool_use")

    def _note_stop_reason(self, fields: Json) -> None:
        self.reason = str(fields.get("stop_reason") or self.reason)
        if details := fields.get("stop_details"):
            self._stop_details = text_or_empty(details.get("explanation") or details.get("category"))

    def _note_usage(self, fields: Json) -> None:
        usage = fields.get("usage") or {}
        for name, count in usage.items():
            if count_or_none(count) is not None:
                self._token_counts[name] = count

    def _usage(self) -> Usage | None:
        """The reply's usage. Anthropic leaves cached tokens out of `input_tokens`, so they are added."""
        counts = self._token_counts
        if "input_tokens" not in counts or "output_tokens" not in counts:
            return None

        cache_read = counts.get("cache_read_input_tokens")
        cache_written = counts.get("cache_creation_input_tokens")
        return Usage(
            input_tokens=counts["input_tokens"] + (cache_read or 0) + (cache_written or 0),
            output_tokens=counts["output_tokens"],
            cached_tokens=cache_read,
            cache_write_tokens=cache_written,
        )


def _extend_block(block: _StreamedBlock, delta: Json) -> Delta | None:
    """Add the text in `delta` to its field of `block`, and return what is to be shown of it."""
    name = _FIELD_BY_DELTA_TYPE.get(delta["type"])
    if name is None:
        return None

    piece = delta[name]
    if not isinstance(piece, str) or not isinstance(block.start.get(name) or "", str):
        raise TypeError(name)
    block.pieces.setdefault(name, []).append(piece)

    if name == block.start["type"] == "text":
        return Delta(piece)
    if name == block.start["type"] == "thinking":
        return Delta(thought=piece)
    return Delta()


def _tool_call(block: Json) -> ToolCall:
    return ToolCall(
        id=str(block.get("id") or ""),
        name=str(block.get("name") or ""),
        arguments=str(block.get("partial_json") or json.dumps(block.get("input") or {})),
    )


def _blocks_to_send_back(blocks: list[Json]) -> list[Json]:
    """The blocks that later requests repeat: text, signed thinking, and a placeholder for each call."""
    layout = []
    for block in blocks:
        is_signed_thinking = block["type"] == "thinking" and "signature" in block
        if block["type"] == "tool_use":
            layout.append({"type": "tool_use"})
        elif block["type"] in ("text", "redacted_thinking") or is_signed_thinking:
            layout.append(block)
    return layout
