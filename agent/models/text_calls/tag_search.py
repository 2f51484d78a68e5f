"""Searches streamed text for the tags in markers.py, including a tag of which only the start has arrived."""

import re
from collections.abc import Sequence

from agent.models.text_calls import markers

CALL_OPENERS = frozenset({*markers.CALL_TAGS, markers.FUNCTION_TAG})
THOUGHT_CLOSERS = frozenset(markers.THOUGHT_TAGS.values()) - set(markers.ANSWER_TAGS)

_ALL_TAGS = (
    *CALL_OPENERS,
    *markers.CALL_TAGS.values(),
    *markers.THOUGHT_TAGS,
    *THOUGHT_CLOSERS,
    *markers.HEADER_STARTS,
    *markers.ANSWER_TAGS,
)
MAX_TAG_CHARS = max(map(len, _ALL_TAGS))

_ANY_TAG = markers.any_of(_ALL_TAGS)
_PARTIAL_TAGS = frozenset(tag[:length] for tag in _ALL_TAGS for length in range(1, len(tag)))
# Every tag, and every call that is written without one, begins with one of these characters.
_FIRST_CHARACTER_OF_MARKUP = re.compile(r"[<\[\]{◁]")


def next_possible_markup(text: str, start: int) -> int:
    """The first position from `start` on at which a tag or a call could begin, or the end of `text`."""
    found = _FIRST_CHARACTER_OF_MARKUP.search(text, start)
    return found.start() if found else len(text)


def tag_at(text: str, start: int) -> str | None:
    """The longest known tag that begins at `start`, if there is one."""
    match = re.match(_ANY_TAG, text[start : start + MAX_TAG_CHARS])
    return match[0] if match else None


def is_partial_tag(text: str, start: int) -> bool:
    """Whether the rest of `text`, from `start` on, is the beginning of a known tag."""
    return text[start : start + MAX_TAG_CHARS] in _PARTIAL_TAGS


def is_prefix_of_any(text: str, candidates: Sequence[str]) -> bool:
    return any(candidate.startswith(text) for candidate in candidates)
