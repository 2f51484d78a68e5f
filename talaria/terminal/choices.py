"""Labels a question's options, and finds the one that a typed answer names."""

import string
from collections.abc import Sequence


def labels_for(options: Sequence[str]) -> list[str]:
    """A label for each option: numbers, or letters if a number could be meant as the answer itself."""
    if any(character.isdecimal() for character in "".join(options)):
        return list(string.ascii_lowercase[: len(options)])
    return [str(number) for number in range(1, len(options) + 1)]


def option_index(typed: str, options: Sequence[str]) -> int | None:
    """The index of the option that `typed` names by its words, or else by its label."""
    if typed in options:
        return options.index(typed)

    answer = _normalize(typed)
    if not answer:
        return None
    normalized_options = [_normalize(option) for option in options]
    for names in (normalized_options, labels_for(options)):
        if answer in names:
            return names.index(answer)
    return None


def resolve_answer(typed: str, options: Sequence[str]) -> str:
    """The option that `typed` names, or `typed` itself if it names none."""
    index = option_index(typed, options)
    return typed if index is None else options[index]


def _normalize(text: str) -> str:
    return text.strip().rstrip(".").casefold()
