"""Reads from a provider's error what it would have taken: a lower output limit, or some thinking."""

import re
from dataclasses import dataclass

from agent.base.errors import ModelError
from agent.config.model_facts import Facts
from agent.models.http.error_classification import refuses_output_limit, window_named_in
from sessions.ledger.values import Thinking

_LEAST_OUTPUT_TOKENS = 1_000  # a reply has no use for less
_AFFORDABLE = re.compile(r"can only afford (\d{1,9})")  # OpenRouter holds credit for the whole limit
_COSTS_TOO_MUCH = "weight_exceeds_budget"  # the same, with no word of what would do
_NUMBER = re.compile(r"(?<![\w.-])(\d{4,7})\b(?!-)`?( \(exclusive)?")
_BLAMES_THINKING_OFF = re.compile(
    r"(?i)reasoning.?effort|thinking.?(level|budget|type|mode)|enable_thinking"
    r"|\W(none|minimal)\W (is not|isn't) supported"
    r"|(reasoning|thinking)\b[^.]{0,60}(mandatory|disabled|turned off|not supported)"
    r"|(disabl\w+|turn\w* off|not support) (reasoning|thinking)"
)


@dataclass(frozen=True)
class Correction:
    facts: Facts  # that hold from now on, whatever else was known
    summary: str  # for the user, to follow the model's name


def correction_for(
    error: ModelError, facts: Facts, thinking: Thinking, asked_tokens: int | None, prompt_tokens: int
) -> Correction | None:
    """`asked_tokens` is the output limit that was sent. A correction never leads back to the same request."""
    allowed = _allowed_output(error, asked_tokens, prompt_tokens) if asked_tokens else None
    if asked_tokens and allowed and _LEAST_OUTPUT_TOKENS <= allowed < asked_tokens:
        return Correction(Facts(output_ceiling=allowed), f"is asked for replies of up to {allowed:,} tokens")

    if thinking == "off" and error.failure == "rejected" and _BLAMES_THINKING_OFF.search(error.detail):
        return _more_thinking(facts)
    return None


def _allowed_output(error: ModelError, asked_tokens: int, prompt_tokens: int) -> int | None:
    detail = re.sub(r"(?<=\d),(?=\d{3}\b)", "", error.detail)
    if error.failure == "credit" and (affordable := _AFFORDABLE.search(detail)):
        return _with_room_to_grow(int(affordable[1]))
    if error.failure == "credit" and _COSTS_TOO_MUCH in detail:
        return asked_tokens // 2

    if error.failure == "output_limit" and refuses_output_limit(detail):
        bounds = [
            int(number) - 1 if exclusive else int(number) for number, exclusive in _NUMBER.findall(detail)
        ]
        return max((bound for bound in bounds if bound < asked_tokens), default=asked_tokens // 2)

    # Some servers count the limit into the window, and Groq counts it into a minute's allowance.
    counts_limit = "(TPM)" in detail or re.search(rf"\b{asked_tokens}\b", detail)
    capacity = window_named_in(detail)
    if error.failure == "overflow" and counts_limit and capacity:
        room = capacity - prompt_tokens
        if room >= capacity // 4:  # with less, it is the conversation that has to shrink
            return max(_with_room_to_grow(room), capacity // 4)
    return None


def _with_room_to_grow(tokens: int) -> int:
    """The next requests will be longer, and should not each be refused once."""
    return tokens * 2 // 3


def _more_thinking(facts: Facts) -> Correction | None:
    refused = facts.effort("off")
    if refused is None:
        return None
    if refused in ("none", "minimal"):
        efforts = tuple(effort for effort in facts.offered_efforts() if effort != refused)
        return Correction(Facts(efforts=efforts), "cannot turn thinking off, and is asked to think little")
    return Correction(Facts(efforts=()), "takes no thinking level, and is left to its default")
