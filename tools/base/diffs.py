"""Differences between two versions of a text, in time that grows no faster than the texts."""

import difflib
from collections.abc import Iterator
from itertools import count, islice

from tools.base.line_endings import split_lines

_CONTEXT = 3
_MOST_LINES_FOR_DIFFLIB = 300  # it gives the best results, in up to cubic time
_RUN = 2  # equal lines that end a difference, in longer texts


class LineMatcher(difflib.SequenceMatcher[str]):
    """With `is_hasty`, even short texts are compared in linear time."""

    def __init__(self, before: list[str], after: list[str], *, is_hasty: bool = False) -> None:
        super().__init__(None, before, after)
        self._is_hasty = is_hasty
        self._before, self._after = before, after

    def get_matching_blocks(self) -> list[difflib.Match]:
        before, after = self._before, self._after
        if not self._is_hasty and max(len(before), len(after)) <= _MOST_LINES_FOR_DIFFLIB:
            return super().get_matching_blocks()
        blocks, i, j = [], 0, 0
        while i < len(before) and j < len(after):
            size = 0
            while i + size < len(before) and j + size < len(after) and before[i + size] == after[j + size]:
                size += 1
            blocks += [difflib.Match(i, j, size)] * bool(size)
            i, j = _next_in_step(before, after, i + size, j + size)
        return [*blocks, difflib.Match(len(before), len(after), 0)]


def _next_in_step(before: list[str], after: list[str], i: int, j: int) -> tuple[int, int]:
    """The nearest places from `i` and `j` on where the texts agree again, or else their ends."""
    old: dict[tuple[str, ...], int] = {}
    new: dict[tuple[str, ...], int] = {}
    for ahead in count():
        old_run, new_run = (
            tuple(before[i + ahead : i + ahead + _RUN]),
            tuple(after[j + ahead : j + ahead + _RUN]),
        )
        if not old_run and not new_run:
            break
        old.setdefault(old_run, i + ahead)
        new.setdefault(new_run, j + ahead)
        for run in (old_run, new_run):
            if run and run in old and run in new:
                return old[run], new[run]
    return len(before), len(after)


def changed_region(old: str, new: str) -> tuple[int, list[str], list[str]]:
    """How many lines the texts share at the start, and each one's lines from there to the last change."""
    before, after = split_lines(old), split_lines(new)
    shared = min(len(before), len(after))
    head = next((i for i in range(shared) if before[i] != after[i]), shared)
    tail = next((i for i in range(shared - head) if before[-1 - i] != after[-1 - i]), shared - head)
    head, tail = max(head - _CONTEXT, 0), max(tail - _CONTEXT, 0)
    return head, before[head : len(before) - tail], after[head : len(after) - tail]


def unified_diff(old: str, new: str, *, max_lines: int | None = None, skipped: int = 0) -> str:
    """The hunks of a unified diff, without the file header. `skipped` lines come before both texts."""
    shared, before, after = changed_region(old, new)
    lines = _hunks(before, after, skipped + shared)
    if max_lines is None:
        return "\n".join(lines)
    shown = [line[:300] for line in islice(lines, max_lines)]
    rest = sum(1 for _ in lines)
    return "\n".join(shown + [f"[cut: {rest} more lines of diff]"] * bool(rest))


def _hunks(before: list[str], after: list[str], skipped: int) -> Iterator[str]:
    for group in LineMatcher(before, after).get_grouped_opcodes(_CONTEXT):
        spans = ((group[0][1], group[-1][2]), (group[0][3], group[-1][4]))
        old, new = (f"{skipped + start + (end > start)},{end - start}" for start, end in spans)
        yield f"@@ -{old} +{new} @@"
        for tag, i, i_end, j, j_end in group:
            marked = [(" " if tag == "equal" else "-") + line for line in before[i:i_end]]
            for line in marked if tag == "equal" else [*marked, *(f"+{line}" for line in after[j:j_end])]:
                yield line.removesuffix("\n")
                if not line.endswith("\n"):
                    yield "\\ No newline at end of file"
