"""Checks the values that a server sends, which may be of any type or size, and the ids that it is sent."""

import hashlib
import math
import re
from typing import Any

from agent.base.errors import ModelError

_MAX_CALLS_IN_REPLY = 1_000
_MAX_NESTING_DEPTH = 50
_MAX_EXACT_JSON_INTEGER = 2**53 - 1
_IMPLAUSIBLE_COST_USD = 1e9
_UNIVERSAL_ID_CHARS = 9


def count_or_none(value: Any) -> int | None:
    return value if isinstance(value, int) and 0 <= value <= _MAX_EXACT_JSON_INTEGER else None


def cost_or_none(value: Any) -> float | None:
    return value if isinstance(value, int | float) and 0 <= value < _IMPLAUSIBLE_COST_USD else None


def text_or_empty(value: Any) -> str:
    return value if isinstance(value, str) else ""


def check_call_count(count: int) -> None:
    if count > _MAX_CALLS_IN_REPLY:
        raise ModelError(
            f"The model made over {_MAX_CALLS_IN_REPLY:,} calls in one reply, and none was run. Try again, "
            "or choose another model.",
            "doubtful",
        )


def check_storable(value: Any, depth: int = 0) -> None:
    """Raise ValueError if a value from the server could not be stored, or sent back as JSON."""
    if depth > _MAX_NESTING_DEPTH or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError("nested too deeply, or not a finite number")

    if isinstance(value, dict | list):
        children = value.values() if isinstance(value, dict) else value
        for child in children:
            check_storable(child, depth + 1)


def acceptable_call_id(call_id: str, pattern: str) -> str:
    """`call_id` if it matches `pattern`, and otherwise a hash of it that every provider accepts.

    A session can change its model, and one provider's ids can be illegal for another.
    """
    if re.fullmatch(pattern, call_id):
        return call_id
    return hashlib.sha256(call_id.encode()).hexdigest()[:_UNIVERSAL_ID_CHARS]
