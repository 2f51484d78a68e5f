"""Differences between two versions of a text, in bounded time and size."""

import difflib
import re

from tools.files.text import lines_of

_CONTEXT = 3
_MOST_LINES_COMPARED = 5_000


def changed_region(old: str, new: str) -> tuple[int, list[str], list[str]]:
    """How many lines the texts share at the start, and each one's lines from there to the last change."""
    before, after = lines_of(old), lines_of(new)
    shared = min(len(before), len(after))
    head = next((i for i in range(shared) if before[i] != after[i]), shared)
    tail = next((i for i in range(shared - head) if before[-1 - i] != after[-1 - i]), shared - head)
    head, tail = max(head - _CONTEXT, 0), max(tail - _CONTEXT, 0)
    return head, before[head : len(before) - tail], after[head : len(after) - tail]


def unified(old: str, new: str, *, most_lines: int | None = None) -> str:
    """The hunks of a unified diff, without the file header."""
    skipped, before, after = changed_region(old, new)
    if max(len(before), len(after)) > _MOST_LINES_COMPARED and len(before) == len(after):
        lines = _line_by_line(before, after)
    else:
        lines = list(difflib.unified_diff(before, after, n=_CONTEXT))[2:]
    shown = [_renumbered(line.removesuffix("\n"), skipped) for line in lines[:most_lines]]
    if most_lines is not None:
        shown = [line[:300] for line in shown]
        if len(lines) > most_lines:
            shown.append(f"[cut: {len(lines) - most_lines} more lines of diff]")
    return "\n".join(shown)


def _line_by_line(before: list[str], after: list[str]) -> list[str]:
    lines = []
    for number, (old, new) in enumerate(zip(before, after, strict=True), 1):
        if old != new:
            lines += [f"@@ -{number} +{number} @@", f"-{old}", f"+{new}"]
    return lines


def _renumbered(line: str, skipped: int) -> str:
    if not line.startswith("@@"):
        return line
    return re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + skipped), line)
