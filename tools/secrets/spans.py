"""Stretches of a text, as pairs of offsets."""

from collections.abc import Callable, Iterable

Span = tuple[int, int]


def merge_spans(spans: Iterable[Span]) -> list[Span]:
    """Sort the spans, and join those that overlap."""
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start < result[-1][1]:
            previous_start, previous_end = result[-1]
            result[-1] = (previous_start, max(end, previous_end))
        else:
            result.append((start, end))
    return result


def replace_spans(text: str, spans: Iterable[Span], replacement: Callable[[str], str]) -> str:
    """Put `replacement(old_text)` in place of each span. The spans must be in order, and not overlap."""
    pieces = []
    position = 0
    for start, end in spans:
        pieces += [text[position:start], replacement(text[start:end])]
        position = end
    if not pieces:
        return text
    return "".join([*pieces, text[position:]])
