"""Cuts output so that a secret is not parted from the name or the prefix that gives it away."""

import re

_MAX_DROPPED_CHARS = 500


def safe_tail(text: str, max_chars: int) -> str:
    """Return at most the last `max_chars` of `text`, without the end of a secret whose start is cut off."""
    if len(text) <= max_chars:
        return text
    return drop_partial_start(text[-max_chars:])


def drop_partial_start(tail: str) -> str:
    """Return `tail` from its first whole line or, if that line is long, from its first whole word."""
    max_dropped = min(_MAX_DROPPED_CHARS, len(tail) // 2)
    droppable = tail[:max_dropped]
    boundary = re.search(r"\n", droppable) or re.search(r"[\s,]", droppable)
    return tail[boundary.end() :] if boundary else tail[max_dropped:]
