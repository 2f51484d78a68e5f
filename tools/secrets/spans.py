"""Stretches of a text, as pairs of offsets."""

from collections.abc import Callable, Iterable

Span = tuple[int, int]


def merge_spans(spans: Iterable[Span]) -> list[Span]:
    """In order, with those that overlap joined."""
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start < result[-1][1]:
            result[-1] = (result[-1][0], max(end, result[-1][1]))
        else:
            result.append((start, end))
    return result


def replace_spans(text: str, spans: Iterable[Span], replacement: Callable[[str], str]) -> str:
    """`spans` are in order and do not overlap. `replacement` is given the text of each."""
    pieces = []
    position = 0
    for start, end in spans:
        pieces += [text[position:start], replacement(text[start:end])]
        position = end
    if not pieces:
        return text
    return "".join([*pieces, text[position:]])
