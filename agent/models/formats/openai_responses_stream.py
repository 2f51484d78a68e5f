"""Puts a Responses reply together from its events."""

import json

from agent.models.formats.base import Finish, Json, cost_of, count_of, text_of
from agent.models.formats.chat_completions_stream import check_call_count, check_storable
from agent.models.interface import Delta
from sessions.ledger.entries import Reply
from sessions.ledger.values import ToolCall, Usage

BETWEEN_MESSAGES = "\n\n"


class ResponsesAssembly:
    """In `extra`, `items` has the reasoning and the messages in order, with a bare place for each call."""

    def __init__(self) -> None:
        self.reason = ""
        self._text = _Paragraphs()
        self._thought = _Paragraphs()
        self._items: list[Json] = []
        self._calls: list[ToolCall] = []
        self._usage: Usage | None = None
        self._refused = False

    def add(self, event: Json) -> Delta | None:
        if event.get("object") == "response":  # from a server that does not stream
            return self._end(event, "completed")

        match event["type"].removeprefix("response."):
            case "output_text.delta" | "refusal.delta":
                return Delta(text=self._text.add(text_of(event["delta"])))
            case "reasoning_summary_text.delta" | "reasoning_text.delta" | "reasoning.delta":
                return Delta(thought=self._thought.add(text_of(event["delta"])))
            case "reasoning_summary_part.added":
                self._thought.begin_paragraph()
            case "function_call_arguments.delta":
                return Delta(is_call=True)
            case "output_item.added":
                return self._begin_item(event["item"]["type"])
            case "output_item.done":
                self._add_item(event["item"])
            case "completed" | "incomplete" as status:
                return self._end(event["response"], status)
        return None

    def close(self) -> None:
        """Only the event that ends the response makes a reply whole."""

    def reply(self, model: str, finish: Finish) -> Reply:
        if self._refused:
            finish = "refusal"
        says_more_than_the_reply = any(item["type"] == "reasoning" or "phase" in item for item in self._items)
        return Reply(
            model=model,
            text=self._text.whole(),
            thought=self._thought.whole(),
            calls=tuple(self._calls) if finish == "stop" else (),  # else the last may be half a call
            finish=finish,
            usage=self._usage,
            extra={"items": self._items} if says_more_than_the_reply else {},
        )

    def _begin_item(self, kind: str) -> Delta | None:
        if kind == "function_call":
            return Delta(is_call=True)
        if kind == "message":
            self._text.begin_paragraph()
        elif kind == "reasoning":
            self._thought.begin_paragraph()
        return None

    def _add_item(self, item: Json) -> None:
        if item["type"] == "function_call":
            check_call_count(len(self._calls) + 1)
            self._calls.append(_call(item))
            self._items.append({"type": "function_call"})
        elif item["type"] == "message":
            self._refused |= any(part.get("type") == "refusal" for part in item["content"])
            self._items.append(_message(item))
        elif item["type"] == "reasoning" and (reasoning := returnable_reasoning(item)):
            check_storable(reasoning)
            self._items.append(reasoning)

    def _end(self, response: Json, usual_status: str) -> Delta | None:
        """Returns whatever the response holds that was not streamed."""
        cut_short = response.get("incomplete_details") or {}
        self.reason = str(cut_short.get("reason") or response.get("status") or usual_status)
        self._usage = _usage(response.get("usage") or {})

        # Items can finish out of order, and some servers list them only here. Others leave this list empty.
        output = response.get("output") or []
        if output:
            self._items = []
            self._calls = []
        for item in output:
            self._add_item(item)

        unseen = Delta()
        if not self._text.whole():
            texts = [item["text"] for item in self._items if item["type"] == "message"]
            unseen.text = self._text.add(BETWEEN_MESSAGES.join(texts))
        if not self._thought.whole():
            thoughts = [_thought(item) for item in output if item["type"] == "reasoning"]
            unseen.thought = self._thought.add(BETWEEN_MESSAGES.join(filter(None, thoughts)))
        return unseen if unseen.text or unseen.thought else None


class _Paragraphs:
    """Text that arrives in several parts, which would run together without a blank line between them."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._owes_break = False

    def begin_paragraph(self) -> None:
        self._owes_break = bool(self._pieces)

    def add(self, piece: str) -> str:
        """Returns what to show."""
        if not piece:
            return ""
        if self._owes_break:
            piece = BETWEEN_MESSAGES + piece
            self._owes_break = False
        self._pieces.append(piece)
        return piece

    def whole(self) -> str:
        return "".join(self._pieces)


def returnable_reasoning(item: Json) -> Json | None:
    """None for an item that is only a summary and an id, which a server that keeps nothing would reject."""
    substance = {key: item[key] for key in ("content", "encrypted_content") if item.get(key)}
    if not substance:
        return None

    reasoning = {"type": "reasoning", "summary": item.get("summary") or [], **substance}
    # Given an id, OpenAI may look for the item in its store, or demand the id of the item that followed it.
    if item.get("id") and "encrypted_content" not in substance:
        reasoning["id"] = item["id"]
    return reasoning


def _message(item: Json) -> Json:
    text = "".join(text_of(part.get("text") or part.get("refusal")) for part in item["content"])
    message = {"type": "message", "text": text}
    if phase := text_of(item.get("phase")):
        message["phase"] = phase
    return message


def _thought(item: Json) -> str:
    parts = item.get("summary") or item.get("content") or []
    return BETWEEN_MESSAGES.join(text_of(part.get("text")) for part in parts)


def _call(item: Json) -> ToolCall:
    arguments = item.get("arguments")
    return ToolCall(
        id=text_of(item.get("call_id")),
        name=text_of(item.get("name")),
        arguments=json.dumps(arguments) if isinstance(arguments, dict) else text_of(arguments),
    )


def _usage(usage: Json) -> Usage | None:
    input_tokens = count_of(usage.get("input_tokens"))
    output_tokens = count_of(usage.get("output_tokens"))
    if input_tokens is None or output_tokens is None:
        return None
    details = usage.get("input_tokens_details") or {}
    return Usage(
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cached_tokens=count_of(details.get("cached_tokens")),
        cache_write_tokens=count_of(details.get("cache_write_tokens")),
        cost_usd=cost_of(usage.get("cost")),
    )
