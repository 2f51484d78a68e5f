"""Cuts output so that a secret is not parted from the name or the prefix that gives it away."""

import re

_MAX_DROPPED_CHARS = 500


def safe_tail(text: str, max_chars: int) -> str:
    return text if len(text) <= max_chars else drop_partial_start(text[-max_chars:])


def drop_partial_start(tail: str) -> str:
    """`tail` from its first whole line, or in a long line from its first whole word."""
    reach = min(_MAX_DROPPED_CHARS, len(tail) // 2)
    boundary = re.search(r"\n", tail[:reach]) or re.search(r"[\s,]", tail[:reach])
    return tail[boundary.end() if boundary else reach :]
