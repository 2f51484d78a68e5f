"""Compares two versions of a text, in time that grows no faster than the texts."""

import difflib
from collections.abc import Iterator
from itertools import count, islice
from typing import NamedTuple

from tools.base.line_endings import split_lines

_CONTEXT_LINES = 3
_MAX_SHOWN_LINE_CHARS = 300
# difflib gives the best results, but takes up to cubic time.
_MAX_LINES_FOR_DIFFLIB = 300
# In longer texts, a difference ends where this many lines in a row are equal.
_ANCHOR_LINES = 2


class LineMatcher(difflib.SequenceMatcher[str]):
    """A SequenceMatcher that compares long texts in linear time, and with `always_linear` short ones too."""

    def __init__(self, before: list[str], after: list[str], *, always_linear: bool = False) -> None:
        super().__init__(None, before, after)
        self._always_linear = always_linear
        self._before = before
        self._after = after

    def get_matching_blocks(self) -> list[difflib.Match]:
        is_short = max(len(self._before), len(self._after)) <= _MAX_LINES_FOR_DIFFLIB
        if is_short and not self._always_linear:
            return super().get_matching_blocks()
        return _match_in_linear_time(self._before, self._after)


def _match_in_linear_time(before: list[str], after: list[str]) -> list[difflib.Match]:
    """Find the runs of equal lines. As in difflib, the last is an empty one at the end of both texts."""
    blocks = []
    i = j = 0  # The positions in `before` and in `after`.
    while i < len(before) and j < len(after):
        size = 0
        while i + size < len(before) and j + size < len(after) and before[i + size] == after[j + size]:
            size += 1
        if size:
            blocks.append(difflib.Match(i, j, size))
        i, j = _find_next_agreement(before, after, i + size, j + size)
    return [*blocks, difflib.Match(len(before), len(after), 0)]


def _find_next_agreement(
    before: list[str], after: list[str], before_start: int, after_start: int
) -> tuple[int, int]:
    """Return the nearest positions at which the two texts agree again, or else their ends."""
    # Each maps a short run of lines to where it was first seen.
    seen_before: dict[tuple[str, ...], int] = {}
    seen_after: dict[tuple[str, ...], int] = {}
    for distance in count():
        i = before_start + distance
        j = after_start + distance
        before_run = tuple(before[i : i + _ANCHOR_LINES])
        after_run = tuple(after[j : j + _ANCHOR_LINES])
        if not before_run and not after_run:
            break

        seen_before.setdefault(before_run, i)
        seen_after.setdefault(after_run, j)
        for run in (before_run, after_run):
            if run and run in seen_before and run in seen_after:
                return seen_before[run], seen_after[run]
    return len(before), len(after)


class ChangedRegion(NamedTuple):
    skipped_lines: int  # How many lines, equal in both texts, come before the region.
    before: list[str]
    after: list[str]


def changed_region(old: str, new: str) -> ChangedRegion:
    """Return each text's lines from the first change to the last, with a few lines of context."""
    before = split_lines(old)
    after = split_lines(new)
    shorter_length = min(len(before), len(after))

    equal_at_start = 0
    while equal_at_start < shorter_length and before[equal_at_start] == after[equal_at_start]:
        equal_at_start += 1
    remaining = shorter_length - equal_at_start
    equal_at_end = 0
    while equal_at_end < remaining and before[-1 - equal_at_end] == after[-1 - equal_at_end]:
        equal_at_end += 1

    head = max(equal_at_start - _CONTEXT_LINES, 0)
    tail = max(equal_at_end - _CONTEXT_LINES, 0)
    return ChangedRegion(head, before[head : len(before) - tail], after[head : len(after) - tail])


def unified_diff(old: str, new: str, *, max_lines: int | None = None, skipped: int = 0) -> str:
    """Return the hunks of a unified diff, without the file header.

    If the texts are excerpts, `skipped` is the number of lines that come before them in the file.
    """
    region = changed_region(old, new)
    lines = _diff_lines(region.before, region.after, skipped + region.skipped_lines)
    if max_lines is None:
        return "\n".join(lines)

    shown = [line[:_MAX_SHOWN_LINE_CHARS] for line in islice(lines, max_lines)]
    omitted = sum(1 for _ in lines)
    if omitted:
        shown.append(f"[cut: {omitted} more lines of diff]")
    return "\n".join(shown)


def _diff_lines(before: list[str], after: list[str], skipped: int) -> Iterator[str]:
    for hunk in LineMatcher(before, after).get_grouped_opcodes(_CONTEXT_LINES):
        _, old_start, _, new_start, _ = hunk[0]
        _, _, old_end, _, new_end = hunk[-1]
        old_range = _hunk_range(skipped + old_start, old_end - old_start)
        new_range = _hunk_range(skipped + new_start, new_end - new_start)
        yield f"@@ -{old_range} +{new_range} @@"

        for tag, old_start, old_end, new_start, new_end in hunk:
            if tag == "equal":
                yield from _with_prefix(" ", before[old_start:old_end])
            else:
                yield from _with_prefix("-", before[old_start:old_end])
                yield from _with_prefix("+", after[new_start:new_end])


def _hunk_range(lines_before: int, length: int) -> str:
    """Format the `LINE,COUNT` of a hunk's header. An empty range is named by the line before it."""
    first_line = lines_before + 1 if length else lines_before
    return f"{first_line},{length}"


def _with_prefix(prefix: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield prefix + line.removesuffix("\n")
        if not line.endswith("\n"):
            yield "\\ No newline at end of file"
