"""Lists the passages of a file that an edit may replace: those that stand in it exactly once."""

from collections.abc import Iterable, Iterator

_MAX_LINES_FOR_RANGES = 30
_MAX_CHARS_FOR_RANGES = 20_000  # All runs of 30 lines take over 150 times the room of the file.
_MAX_SINGLE_LINES = 400


def line_ranges(text: str) -> list[str]:
    """Every run of whole lines that occurs once in `text`.

    A long file gets none, since a server's grammar could not hold them all. Offering only the short runs
    would be worse than offering none: a model that meant to replace a long one would be
    stopped halfway through it.
    """
    lines = text.split("\n")
    non_blank = [number for number, line in enumerate(lines) if line.strip()]
    if len(non_blank) > _MAX_LINES_FOR_RANGES or len(text) > _MAX_CHARS_FOR_RANGES:
        return []
    ranges = (
        "\n".join(lines[first : last + 1]) for first in non_blank for last in non_blank if first <= last
    )
    return list(_unique_in(text, ranges))


def single_lines(text: str) -> list[str]:
    """Every line that is not blank and occurs once in `text`. A very long file gets none."""
    lines = [line for line in text.split("\n") if line.strip()]
    if len(lines) > _MAX_SINGLE_LINES:
        return []
    return list(_unique_in(text, lines))


def _unique_in(text: str, passages: Iterable[str]) -> Iterator[str]:
    """Yield the passages that occur once in `text`, each with and without its first indentation."""
    for passage in passages:
        for spelling in dict.fromkeys([passage, passage.lstrip()]):
            if text.find(spelling) == text.rfind(spelling):
                yield spelling
