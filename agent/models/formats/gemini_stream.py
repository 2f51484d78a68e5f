"""Puts a Gemini reply together from its chunks.

Signatures are stored where LiteLLM puts them, so that a session can move between the two ways to Gemini.
"""

import json

from agent.models.formats.base import Finish, Json
from agent.models.formats.validation import (
    check_call_count,
    count_or_none,
    text_or_empty,
)
from agent.models.interface import Delta
from sessions.ledger.entries import Reply
from sessions.ledger.values import ToolCall, Usage

_PROVIDER_FIELDS = "provider_specific_fields"


class GeminiReplyBuilder:
    def __init__(self) -> None:
        self.reason = ""
        self._text: list[str] = []
        self._thought: list[str] = []
        self._calls: list[ToolCall] = []
        self._signatures: list[str] = []  # These came on parts that are not calls.
        self._usage: Usage | None = None
        self._refusal = ""  # This is shown if the reply turns out to be a refusal.

    def add(self, event: Json) -> Delta | None:
        """Take the next event, and return what it adds to the reply, if anything."""
        self._usage = _parse_usage(event.get("usageMetadata") or {}) or self._usage

        feedback = event.get("promptFeedback") or {}
        if blocked_for := text_or_empty(feedback.get("blockReason")):
            self.reason = "content_filter"
            self._refusal = f"Gemini blocked the prompt for {blocked_for}. {_explain_block(feedback)}".strip()

        candidate = (event.get("candidates") or [{}])[0]
        if reason := text_or_empty(candidate.get("finishReason")):
            self.reason = reason
            self._refusal = f"Gemini stopped the reply for {reason}. {_explain_block(candidate)}".strip()

        delta = Delta()
        content = candidate.get("content") or {}
        for part in content.get("parts") or ():
            self._add_part(part, delta)
        self._text.append(delta.text)
        self._thought.append(delta.thought)
        return delta if delta.text or delta.thought or delta.is_call else None

    def end_stream(self) -> None:
        """Do nothing, since only a finish reason makes a reply complete."""

    def build(self, model: str, finish: Finish) -> Reply:
        signature_fields = {"fields": {_PROVIDER_FIELDS: {"thought_signatures": self._signatures}}}
        return Reply(
            model=model,
            text="".join(self._text),
            thought="".join(self._thought),
            calls=tuple(self._calls) if finish == "stop" else (),
            finish=finish,
            refusal=self._refusal if finish == "refusal" else "",
            usage=self._usage,
            extra=signature_fields if self._signatures else {},
        )

    def _add_part(self, part: Json, delta: Delta) -> None:
        """Keep the call or the signature in `part`, and add its text or thinking to `delta`."""
        signature = text_or_empty(part.get("thoughtSignature"))
        if "functionCall" in part:
            check_call_count(len(self._calls) + 1)
            self._calls.append(_tool_call(part["functionCall"], signature))
            delta.is_call = True
            return

        if signature:
            self._signatures.append(signature)
        if part.get("thought"):
            delta.thought += text_or_empty(part.get("text"))
        else:
            delta.text += text_or_empty(part.get("text"))


def signature_of_call(call: ToolCall) -> str:
    """The thought signature that is stored with `call`, by whichever route it came, or ""."""
    through_chat_completions = call.extra.get("extra_content", {}).get("google", {})
    provider_fields = call.extra.get(_PROVIDER_FIELDS, through_chat_completions)
    return text_or_empty(provider_fields.get("thought_signature"))


def signatures_beside_calls(reply: Reply) -> list[str]:
    """The thought signatures of `reply` that belong to none of its calls."""
    stored = reply.extra.get("fields", {}).get(_PROVIDER_FIELDS, {}).get("thought_signatures", [])
    # LiteLLM lists the calls' signatures among the reply's too.
    call_signatures = {signature_of_call(call) for call in reply.calls}
    return [signature for signature in stored if signature not in call_signatures]


def _tool_call(function_call: Json, signature: str) -> ToolCall:
    return ToolCall(
        id=text_or_empty(function_call.get("id")),
        name=text_or_empty(function_call.get("name")),
        arguments=json.dumps(function_call.get("args") or {}, ensure_ascii=False),
        extra={_PROVIDER_FIELDS: {"thought_signature": signature}} if signature else {},
    )


def _explain_block(feedback: Json) -> str:
    """Gemini's own words about a blocked prompt or reply, or else the categories that it was blocked in."""
    if message := text_or_empty(feedback.get("finishMessage") or feedback.get("blockReasonMessage")):
        return message
    ratings = feedback.get("safetyRatings") or ()
    return ", ".join(text_or_empty(rating.get("category")) for rating in ratings if rating.get("blocked"))


def _parse_usage(usage: Json) -> Usage | None:
    input_tokens = count_or_none(usage.get("promptTokenCount"))
    if input_tokens is None:
        return None
    # Gemini leaves out a count that is zero, and counts thinking apart from the rest of the reply.
    answer_tokens = count_or_none(usage.get("candidatesTokenCount")) or 0
    thought_tokens = count_or_none(usage.get("thoughtsTokenCount")) or 0
    return Usage(
        input_tokens=input_tokens,
        output_tokens=answer_tokens + thought_tokens,
        cached_tokens=count_or_none(usage.get("cachedContentTokenCount")) or 0,
    )
