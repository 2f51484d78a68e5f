"""Sorts what a provider says went wrong by what can be done about it."""

import re
from http import HTTPStatus

from agent.base.errors import FailureKind
from agent.models.http.retryable_statuses import is_retryable_status

# The server could not parse a tool call that the model wrote.
_BAD_TOOL_CALL = re.compile(
    r"(?i)tool_use_failed|output_parse_failed|tool call validation failed|failed to call a function"  # Groq
    r"|error parsing tool call|tool call parsing failed|XML syntax error"  # Ollama
    r"|failed to parse (tool call|input at pos)|output that does not match the expected"  # llama.cpp
    r"|malformed_(function_call|tool_use)|unexpected_tool_call|invalid sequence as part of ToolUse"
)
# The prompt is larger than the model's context window.
_OVERFLOW = re.compile(
    r"(?i)context[ _](length|size|window|limit)|too large for model|reduce the length"
    r"|(prompt|input|request|conversation|messages?) (is |are )?too (long|large)"
    r"|too[ _]many[ _]((input|prompt)[ _])?tokens|maximum (prompt|input|model) length"
    r"|(input|prompt|message)s?[ _]tokens?\b[^.]{0,40}exceed|(input|prompt) (length (\d+ )?)?exceeds"
    r"|range of input length|(model|input|prompt) token limit|token limit exceeded|`inputs` tokens"
    r"|max_tokens must be at least 1, got -"  # The server subtracted the prompt from its window.
)
# The window's size, which follows one of these phrases or comes before "maximum context".
_WINDOW = re.compile(
    r"(?i)(?:context (?:length|size|window)(?: is| of)?(?: only)?|maximum prompt length is"
    r"|maximum allowed input length of|tokens exceed the configured limit of|model token limit:"
    r"|tokens allowed|tokens >|\(TPM\): Limit|\+ `max_new_tokens` must be <=|context limit: \d+ \+ \d+ >)"
    r" \(?(\d[\d,]{2,10})|(\d{3,9}) maximum context"
)
# The reply reached its output limit.
_REPLY_AT_LIMIT = re.compile(
    r"(?i)token limit (was )?reached|max_tokens_exceeded|output (token )?limit (was )?(reached|exceeded)"
    r"|(output|completion) tokens? (limit )?exceeded"
)
# The requested limit is too high if an error names it, says it is out of range, and is not about the input.
_OUTPUT_LIMIT_FIELD = re.compile(r"(?i)max_?(completion|output|new)?_?tokens|maximum tokens you requested")
_OUT_OF_RANGE = re.compile(r"(?i)too (large|big|high)|less than|at most|exceed|range|above|greater|[<>≤]")
_ABOUT_INPUT = re.compile(r"(?i)\binputs?\b|prompt|messages")
# The account has run out of credit or quota, or has reached a spending limit.
_NO_CREDIT = re.compile(
    r"(?i)insufficient[_ ](quota|balance|credits?|funds)|credit balance|exceeded your credit"
    r"|exceeded your current quota[^*]*openai\.com|billing_(hard_limit|not_active|error)"
    r"|credits are depleted|used all available credits|n't have any credits"
    r"|budget(_| has been )exceeded"  # A LiteLLM gateway says this.
    r"|(budget|key|spend(ing)?) (limit|cap) (exceeded|reached)"
    r"|exceeded its (monthly )?spending cap|reached your specified [\w ]*usage limits|usage_limit_reached"
    r"|\blimit: 0(?!\.?\d)|quotaId\W+\w*PerDay|free-models-per-day"  # No quota at all, or none today.
)
_FREE_TIER = re.compile(r"(?i)free_?tier|\blimit: 0(?!\.?\d)")
# OpenRouter has reserved the credit until the account's other requests end.
_CREDIT_IS_HELD = "in_flight_budget"
# This is Bedrock's rate limit. Its message may say "too many tokens", and is still not an overflow.
_THROTTLED = re.compile(r"(?i)throttling ?(exception|error)")
_BAD_KEY = re.compile(r"(?i)(invalid|incorrect) api[ _-]?key|api[ _]key (is )?(not valid|expired)")
_TRANSIENT = re.compile(r"(?i)model(StreamError|Timeout|NotReady)Exception")  # These are Bedrock's.
# Some servers answer 500 or 403 to what they will never accept.
_UNACCEPTABLE = re.compile(r"(?i)image input|mmproj|jinja|chat template|flagged|moderation")

_DEFAULT_REMEDY = "Wait a little and try again, or choose another model."
_REMEDIES: dict[FailureKind, str] = {
    "credit": "Add credit to the account or raise its quota, or choose another model.",
    "missing": "Check the model's name and the address, which usually ends in /v1.",
    "overflow": "Send less at once, use /clear, or choose a model with a larger window.",
    "output_limit": (
        "This is about the length of the reply. Ask for less at once, or set output_tokens in model_facts."
    ),
    "bad_tool_call": (
        "The model wrote a call that its server could not use. Try again, or choose another model."
    ),
    "rejected": (
        "Check that this model takes tools and the thinking level chosen, or choose another. "
        "If the conversation is the cause, the next prompt leaves out what is rejected."
    ),
}


def classify_error(status: int, message: str, body: str = "") -> FailureKind:  # noqa: C901 - It has one case for each kind.
    """The kind of failure that a server's error is. The first rule that matches decides.

    `status` is 500 for an error in a stream that gives none. `body` has the error's codes and other details.
    """
    text = f"{message} {body}"
    # This comes first, since such an error quotes the model, which may say anything.
    if _BAD_TOOL_CALL.search(text):
        return "bad_tool_call"

    if status == HTTPStatus.PAYMENT_REQUIRED and _CREDIT_IS_HELD in text:
        return "limited"
    if status == HTTPStatus.PAYMENT_REQUIRED or _NO_CREDIT.search(text):
        return "credit"
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        # OpenAI also answers so to one request that is larger than a whole minute's allowance.
        return "overflow" if "request too large" in text.lower() else "limited"
    if _THROTTLED.search(text):
        return "limited"

    if refuses_output_limit(message):
        return "output_limit"
    if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE or _OVERFLOW.search(text):
        return "overflow"
    if _REPLY_AT_LIMIT.search(text):
        return "output_limit"

    if _UNACCEPTABLE.search(text):
        return "rejected"
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) or _BAD_KEY.search(text):
        return "key"
    if is_retryable_status(status) or _TRANSIENT.search(text):
        return "passing"
    if status in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED) or status < HTTPStatus.BAD_REQUEST:
        return "missing"
    return "rejected"


def refuses_output_limit(message: str) -> bool:
    """Whether an error says that the requested output limit is too high, however short the prompt."""
    # Pydantic begins its messages with these words, whichever field they are about.
    if _ABOUT_INPUT.search(message.replace("Input should be", "")):
        return False
    return bool(_OUTPUT_LIMIT_FIELD.search(message) and _OUT_OF_RANGE.search(message))


def is_free_tier_error(body: str) -> bool:
    """Whether an error about credit shows that the key has no billing."""
    return _FREE_TIER.search(body) is not None


def window_named_in(message: str) -> int | None:
    """The size of the model's context window, in tokens, if an error's message names it."""
    match = _WINDOW.search(message)
    if match is None:
        return None
    number = match[1] or match[2]
    return int(number.replace(",", ""))


def remedy_for(failure: FailureKind, key_variables: tuple[str, ...]) -> str:
    """What to tell the user to do. `key_variables` are the environment variables for the provider's key."""
    if failure == "key":
        alternative = f", or set {key_variables[0]}" if key_variables else ""
        return f"Check the key: run `talaria setup`{alternative}."
    return _REMEDIES.get(failure, _DEFAULT_REMEDY)
