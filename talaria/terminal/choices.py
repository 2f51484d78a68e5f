"""A question's options where the answer is typed."""

import string
from collections.abc import Sequence


def labels_for(options: Sequence[str]) -> list[str]:
    """Numbers, or letters where a number could be meant as the answer itself."""
    if any(character.isdecimal() for option in options for character in option):
        return list(string.ascii_lowercase[: len(options)])
    return [str(number) for number in range(1, len(options) + 1)]


def place_of(typed: str, options: Sequence[str]) -> int | None:
    """Of the option that `typed` names by its words, or else by its label."""
    if typed in options:
        return options.index(typed)
    for names in ([*map(_bare, options)], labels_for(options)):
        if _bare(typed) in names and _bare(typed):
            return names.index(_bare(typed))
    return None


def answer_in(typed: str, options: Sequence[str]) -> str:
    place = place_of(typed, options)
    return typed if place is None else options[place]


def _bare(text: str) -> str:
    return text.strip().rstrip(".").casefold()
