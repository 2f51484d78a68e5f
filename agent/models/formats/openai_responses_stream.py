"""Puts a Responses reply together from its events."""

import json

from agent.models.formats.base import Finish, Json
from agent.models.formats.validation import (
    check_call_count,
    check_storable,
    cost_or_none,
    count_or_none,
    text_or_empty,
)
from agent.models.interface import Delta
from sessions.ledger.entries import Reply
from sessions.ledger.values import ToolCall, Usage

PARAGRAPH_BREAK = "\n\n"


class ResponsesReplyBuilder:
    """In `extra`, `items` has the reasoning and messages in order, and a placeholder for each call."""

    def __init__(self) -> None:
        self.reason = ""
        self._text = _Paragraphs()
        self._thought = _Paragraphs()
        self._items: list[Json] = []
        self._calls: list[ToolCall] = []
        self._usage: Usage | None = None
        self._is_refusal = False

    def add(self, event: Json) -> Delta | None:
        """Take the next event, and return what it adds to the reply, if anything."""
        if event.get("object") == "response":  # The server does not stream.
            return self._finish_response(event, "completed")

        match event["type"].removeprefix("response."):
            case "output_text.delta" | "refusal.delta":
                return Delta(text=self._text.add(text_or_empty(event["delta"])))
            case "reasoning_summary_text.delta" | "reasoning_text.delta" | "reasoning.delta":
                return Delta(thought=self._thought.add(text_or_empty(event["delta"])))
            case "reasoning_summary_part.added":
                self._thought.begin_paragraph()
            case "function_call_arguments.delta":
                return Delta(is_call=True)
            case "output_item.added":
                return self._begin_item(event["item"]["type"])
            case "output_item.done":
                self._add_item(event["item"])
            case "completed" | "incomplete" as status:
                return self._finish_response(event["response"], status)
        return None

    def end_stream(self) -> None:
        """Do nothing, since only the event that ends the response makes a reply complete."""

    def build(self, model: str, finish: Finish) -> Reply:
        if self._is_refusal:
            finish = "refusal"
        must_keep_items = any(item["type"] == "reasoning" or "phase" in item for item in self._items)
        return Reply(
            model=model,
            text=self._text.joined(),
            thought=self._thought.joined(),
            calls=tuple(self._calls) if finish == "stop" else (),  # Otherwise the last may be half a call.
            finish=finish,
            usage=self._usage,
            extra={"items": self._items} if must_keep_items else {},
        )

    def _begin_item(self, kind: str) -> Delta | None:
        """React to the start of an output item: a call is announced, and text begins a new paragraph."""
        if kind == "function_call":
            return Delta(is_call=True)
        if kind == "message":
            self._text.begin_paragraph()
        elif kind == "reasoning":
            self._thought.begin_paragraph()
        return None

    def _add_item(self, item: Json) -> None:
        """Keep what later requests need of a finished output item: a call, a message or reasoning."""
        if item["type"] == "function_call":
            check_call_count(len(self._calls) + 1)
            self._calls.append(_tool_call(item))
            self._items.append({"type": "function_call"})
        elif item["type"] == "message":
            if any(part.get("type") == "refusal" for part in item["content"]):
                self._is_refusal = True
            self._items.append(_stored_message(item))
        elif item["type"] == "reasoning":
            reasoning = returnable_reasoning(item)
            if reasoning:
                check_storable(reasoning)
                self._items.append(reasoning)

    def _finish_response(self, response: Json, default_status: str) -> Delta | None:
        """Take the final response, and return any of its text and thinking that was not streamed."""
        incomplete_details = response.get("incomplete_details") or {}
        self.reason = str(incomplete_details.get("reason") or response.get("status") or default_status)
        self._usage = _parse_usage(response.get("usage") or {})

        # Items can finish out of order, and some servers list them only here. Others leave this list empty.
        output = response.get("output") or []
        if output:
            self._items = []
            self._calls = []
        for item in output:
            self._add_item(item)

        unstreamed = Delta()
        if not self._text.joined():
            texts = [item["text"] for item in self._items if item["type"] == "message"]
            unstreamed.text = self._text.add(PARAGRAPH_BREAK.join(texts))
        if not self._thought.joined():
            thoughts = [_thought_text(item) for item in output if item["type"] == "reasoning"]
            unstreamed.thought = self._thought.add(PARAGRAPH_BREAK.join(filter(None, thoughts)))
        return unstreamed if unstreamed.text or unstreamed.thought else None


class _Paragraphs:
    """Text that arrives in several parts, which would run together without a blank line between them."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._needs_break = False

    def begin_paragraph(self) -> None:
        self._needs_break = bool(self._pieces)

    def add(self, piece: str) -> str:
        """Add `piece`, and return it as it is to be shown: after a blank line if it begins a paragraph."""
        if not piece:
            return ""
        if self._needs_break:
            piece = PARAGRAPH_BREAK + piece
            self._needs_break = False
        self._pieces.append(piece)
        return piece

    def joined(self) -> str:
        return "".join(self._pieces)


def returnable_reasoning(item: Json) -> Json | None:
    """A reasoning item in the form in which later requests send it back.

    Returns None if it is only a summary and an id, which a server that stores nothing would reject.
    """
    content = {key: item[key] for key in ("content", "encrypted_content") if item.get(key)}
    if not content:
        return None

    reasoning = {"type": "reasoning", "summary": item.get("summary") or [], **content}
    # Given an id, OpenAI may look for the item in its store, or demand the id of the item that followed it.
    if item.get("id") and "encrypted_content" not in content:
        reasoning["id"] = item["id"]
    return reasoning


def _stored_message(item: Json) -> Json:
    text = "".join(text_or_empty(part.get("text") or part.get("refusal")) for part in item["content"])
    message = {"type": "message", "text": text}
    if phase := text_or_empty(item.get("phase")):
        message["phase"] = phase
    return message


def _thought_text(item: Json) -> str:
    parts = item.get("summary") or item.get("content") or []
    return PARAGRAPH_BREAK.join(text_or_empty(part.get("text")) for part in parts)


def _tool_call(item: Json) -> ToolCall:
    arguments = item.get("arguments")
    return ToolCall(
        id=text_or_empty(item.get("call_id")),
        name=text_or_empty(item.get("name")),
        arguments=json.dumps(arguments) if isinstance(arguments, dict) else text_or_empty(arguments),
    )


def _parse_usage(usage: Json) -> Usage | None:
    input_tokens = count_or_none(usage.get("input_tokens"))
    output_tokens = count_or_none(usage.get("output_tokens"))
    if input_tokens is None or output_tokens is None:
        return None
    details = usage.get("input_tokens_details") or {}
    return Usage(
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cached_tokens=count_or_none(details.get("cached_tokens")),
        cache_write_tokens=count_or_none(details.get("cache_write_tokens")),
        cost_usd=cost_or_none(usage.get("cost")),
    )
