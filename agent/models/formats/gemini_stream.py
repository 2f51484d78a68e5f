"""Puts a Gemini reply together from its chunks.

Signatures are stored where LiteLLM puts them, so that a session can move between the two ways to Gemini.
"""

import json

from agent.models.formats.base import Finish, Json, count_of, text_of
from agent.models.formats.chat_completions_stream import check_call_count
from agent.models.interface import Delta
from sessions.ledger.entries import Reply
from sessions.ledger.values import ToolCall, Usage

_OWN_FIELDS = "provider_specific_fields"


class GeminiAssembly:
    def __init__(self) -> None:
        self.reason = ""
        self._text: list[str] = []
        self._thought: list[str] = []
        self._calls: list[ToolCall] = []
        self._signatures: list[str] = []  # of the parts that are not calls
        self._usage: Usage | None = None
        self._refusal = ""  # what to say if the reply turns out to be one

    def add(self, event: Json) -> Delta | None:
        self._usage = _usage(event.get("usageMetadata") or {}) or self._usage

        feedback = event.get("promptFeedback") or {}
        if blocked_for := text_of(feedback.get("blockReason")):
            self.reason = "content_filter"
            self._refusal = f"Gemini blocked the prompt for {blocked_for}. {_details(feedback)}".strip()

        candidate = (event.get("candidates") or [{}])[0]
        if reason := text_of(candidate.get("finishReason")):
            self.reason = reason
            self._refusal = f"Gemini stopped the reply for {reason}. {_details(candidate)}".strip()

        delta = Delta()
        for part in (candidate.get("content") or {}).get("parts") or ():
            self._add_part(part, delta)
        self._text.append(delta.text)
        self._thought.append(delta.thought)
        return delta if delta.text or delta.thought or delta.is_call else None

    def close(self) -> None:
        """Only a finish reason makes a reply whole."""

    def reply(self, model: str, finish: Finish) -> Reply:
        signed = {"fields": {_OWN_FIELDS: {"thought_signatures": self._signatures}}}
        return Reply(
            model=model,
            text="".join(self._text),
            thought="".join(self._thought),
            calls=tuple(self._calls) if finish == "stop" else (),
            finish=finish,
            refusal=self._refusal if finish == "refusal" else "",
            usage=self._usage,
            extra=signed if self._signatures else {},
        )

    def _add_part(self, part: Json, delta: Delta) -> None:
        signature = text_of(part.get("thoughtSignature"))
        if "functionCall" in part:
            check_call_count(len(self._calls) + 1)
            self._calls.append(_call(part["functionCall"], signature))
            delta.is_call = True
            return

        if signature:
            self._signatures.append(signature)
        if part.get("thought"):
            delta.thought += text_of(part.get("text"))
        else:
            delta.text += text_of(part.get("text"))


def signature_of_call(call: ToolCall) -> str:
    through_chat_completions = call.extra.get("extra_content", {}).get("google", {})
    return text_of(call.extra.get(_OWN_FIELDS, through_chat_completions).get("thought_signature"))


def signatures_beside_calls(reply: Reply) -> list[str]:
    stored = reply.extra.get("fields", {}).get(_OWN_FIELDS, {}).get("thought_signatures", [])
    of_calls = {signature_of_call(call) for call in reply.calls}  # which LiteLLM lists here too
    return [signature for signature in stored if signature not in of_calls]


def _call(function_call: Json, signature: str) -> ToolCall:
    return ToolCall(
        id=text_of(function_call.get("id")),
        name=text_of(function_call.get("name")),
        arguments=json.dumps(function_call.get("args") or {}, ensure_ascii=False),
        extra={_OWN_FIELDS: {"thought_signature": signature}} if signature else {},
    )


def _details(verdict: Json) -> str:
    """Gemini's own words about a blocked prompt or reply, or else the categories that it was blocked in."""
    if message := text_of(verdict.get("finishMessage") or verdict.get("blockReasonMessage")):
        return message
    ratings = verdict.get("safetyRatings") or ()
    return ", ".join(text_of(rating.get("category")) for rating in ratings if rating.get("blocked"))


def _usage(usage: Json) -> Usage | None:
    input_tokens = count_of(usage.get("promptTokenCount"))
    if input_tokens is None:
        return None
    # Gemini leaves out a count that is zero, and counts thinking apart from the rest of the reply.
    answer_tokens = count_of(usage.get("candidatesTokenCount")) or 0
    thought_tokens = count_of(usage.get("thoughtsTokenCount")) or 0
    return Usage(
        input_tokens=input_tokens,
        output_tokens=answer_tokens + thought_tokens,
        cached_tokens=count_of(usage.get("cachedContentTokenCount")) or 0,
    )
