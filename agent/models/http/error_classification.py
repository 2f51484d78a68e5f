"""Sorts what a provider says went wrong by what can be done about it."""

import re

from agent.base.errors import Failure

_BAD_TOOL_CALL = re.compile(
    r"(?i)tool_use_failed|output_parse_failed|tool call validation failed|failed to call a function"  # Groq
    r"|error parsing tool call|tool call parsing failed|XML syntax error"  # Ollama
    r"|failed to parse (tool call|input at pos)|output that does not match the expected"  # llama.cpp
    r"|malformed_(function_call|tool_use)|unexpected_tool_call|invalid sequence as part of ToolUse"
)
_OVERFLOW = re.compile(
    r"(?i)context[ _](length|size|window|limit)|too large for model|reduce the length"
    r"|(prompt|input|request|conversation|messages?) (is |are )?too (long|large)"
    r"|too[ _]many[ _]((input|prompt)[ _])?tokens|maximum (prompt|input|model) length"
    r"|(input|prompt|message)s?[ _]tokens?\b[^.]{0,40}exceed|(input|prompt) (length (\d+ )?)?exceeds"
    r"|range of input length|(model|input|prompt) token limit|token limit exceeded|`inputs` tokens"
    r"|max_tokens must be at least 1, got -"  # the server took the prompt's length from its window
)
_WINDOW = re.compile(
    r"(?i)(?:context (?:length|size|window)(?: is| of)?(?: only)?|maximum prompt length is"
    r"|maximum allowed input length of|tokens exceed the configured limit of|model token limit:"
    r"|tokens allowed|tokens >|\(TPM\): Limit|\+ `max_new_tokens` must be <=|context limit: \d+ \+ \d+ >)"
    r" \(?(\d[\d,]{2,10})|(\d{3,9}) maximum context"
)
_REPLY_AT_LIMIT = re.compile(
    r"(?i)token limit (was )?reached|max_tokens_exceeded|output (token )?limit (was )?(reached|exceeded)"
    r"|(output|completion) tokens? (limit )?exceeded"
)
_OUTPUT_LIMIT_FIELD = re.compile(r"(?i)max_?(completion|output|new)?_?tokens|maximum tokens you requested")
_OUT_OF_RANGE = re.compile(r"(?i)too (large|big|high)|less than|at most|exceed|range|above|greater|[<>≤]")
_ABOUT_INPUT = re.compile(r"(?i)\binputs?\b|prompt|messages")
_NO_CREDIT = re.compile(
    r"(?i)insufficient[_ ](quota|balance|credits?|funds)|credit balance|exceeded your credit"
    r"|exceeded your current quota[^*]*openai\.com|billing_(hard_limit|not_active|error)"
    r"|credits are depleted|used all available credits|n't have any credits"
    r"|budget(_| has been )exceeded"  # a LiteLLM gateway's
    r"|(budget|key|spend(ing)?) (limit|cap) (exceeded|reached)"
    r"|exceeded its (monthly )?spending cap|reached your specified [\w ]*usage limits|usage_limit_reached"
    r"|\blimit: 0(?!\.?\d)|quotaId\W+\w*PerDay|free-models-per-day"  # none at all, or none until tomorrow
)
_FREE_TIER = re.compile(r"(?i)free_?tier|\blimit: 0(?!\.?\d)")
_CREDIT_IS_HELD = "in_flight_budget"  # by OpenRouter, until the account's other requests end
_THROTTLED = re.compile(r"(?i)throttling ?(exception|error)")  # Bedrock's, which may say "too many tokens"
_BAD_KEY = re.compile(r"(?i)(invalid|incorrect) api[ _-]?key|api[ _]key (is )?(not valid|expired)")
_TRANSIENT = re.compile(r"(?i)model(StreamError|Timeout|NotReady)Exception")  # Bedrock's
# Some servers answer 500 or 403 to what they will never take.
_UNACCEPTABLE = re.compile(r"(?i)image input|mmproj|jinja|chat template|flagged|moderation")


def classify_error(status: int, message: str, body: str = "") -> Failure:
    """`status` is 500 for an error in a stream that gives none. `body` has its codes and other details."""
    detail = f"{message} {body}"
    if _BAD_TOOL_CALL.search(detail):  # first, since such an error quotes the model, which may say anything
        return "bad_tool_call"
    if status == 402 and _CREDIT_IS_HELD in detail:
        return "limited"
    if status == 402 or _NO_CREDIT.search(detail):
        return "credit"
    if status == 429:  # OpenAI's for a request that is larger than a minute's allowance too
        return "overflow" if "request too large" in detail.lower() else "limited"
    if _THROTTLED.search(detail):
        return "limited"
    if refuses_output_limit(message):
        return "output_limit"
    if status == 413 or _OVERFLOW.search(detail):
        return "overflow"
    if _REPLY_AT_LIMIT.search(detail):
        return "output_limit"
    if _UNACCEPTABLE.search(detail):
        return "rejected"
    if status in (401, 403) or _BAD_KEY.search(detail):
        return "key"
    if status in (408, 409, 424, 425) or status >= 500 or _TRANSIENT.search(detail):
        return "passing"
    return "missing" if status in (404, 405) or status < 400 else "rejected"


def refuses_output_limit(message: str) -> bool:
    """Whether the limit that was asked for is too high, however short the prompt."""
    if _ABOUT_INPUT.search(message.replace("Input should be", "")):  # which is how pydantic begins
        return False
    return bool(_OUTPUT_LIMIT_FIELD.search(message) and _OUT_OF_RANGE.search(message))


def is_of_free_tier(detail: str) -> bool:
    return _FREE_TIER.search(detail) is not None


def remedy(failure: Failure, key_variables: tuple[str, ...]) -> str:
    variable = "".join(f", or set {name}" for name in key_variables[:1])
    return {
        "key": f"Check the key: run `talaria setup`{variable}.",
        "credit": "Add credit to the account or raise its quota, or choose another model.",
        "missing": "Check the model's name and the address, which usually ends in /v1.",
        "overflow": "Send less at once, use /clear, or choose a model with a larger window.",
        "output_limit": "This is about the length of the reply. Ask for less at once, or set output_tokens "
        "in model_facts.",
        "bad_tool_call": "The model wrote a call that its server could not use. Try again, or choose "
        "another model.",
        "rejected": "Check that this model takes tools and the thinking level chosen, or choose another. "
        "If the conversation is the cause, the next prompt leaves out what is rejected.",
    }.get(failure, "Wait a little and try again, or choose another model.")


def window_named_in(detail: str) -> int | None:
    match = _WINDOW.search(detail)
    return int((match[1] or match[2]).replace(",", "")) if match else None
