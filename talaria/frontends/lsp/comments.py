"""Finds the comment on a line, by the marks that most languages use."""

import re
from collections.abc import Sequence
from typing import NamedTuple

# This matches a line that begins with a comment mark, and captures the rest of it. Most marks need a space
# after them, which tells them from #include, *pointer and --flag.
_WHOLE_LINE_COMMENT = re.compile(
    r"""\s*(?://[/!]*|/\*+|<!--|\"{3}|(?:\#+|--+|;+|%+|\*|\(\*|\{-)(?!\S))(.*)"""
)
# This finds a comment after code, whose mark has a space on each side, and captures its text.
_TRAILING_COMMENT = re.compile(r"\s(?:#|//|--|/\*|<!--)\s(.*)")
# This finds the mark that closes a block comment or a docstring at the end of a line.
_CLOSING_MARK = re.compile(r'(?:\*/|-->|\*\)|-\}|"{3})$')


class Comment(NamedTuple):
    lines: range  # They are counted from 0.
    text: str  # It has no comment marks.


def comment_at(lines: Sequence[str], line_number: int) -> Comment | None:
    """The comment on a line, with the adjacent lines that continue it. None if there is none with words."""
    if line_number >= len(lines):
        return None

    start = line_number
    stop = line_number + 1
    if _WHOLE_LINE_COMMENT.match(lines[line_number]):
        while start > 0 and _WHOLE_LINE_COMMENT.match(lines[start - 1]):
            start -= 1
        while stop < len(lines) and _WHOLE_LINE_COMMENT.match(lines[stop]):
            stop += 1

    text = "\n".join(map(_comment_text, lines[start:stop])).strip()
    return Comment(range(start, stop), text) if re.search(r"\w", text) else None


def _comment_text(line: str) -> str:
    match = _WHOLE_LINE_COMMENT.match(line) or _TRAILING_COMMENT.search(line)
    if match is None:
        return ""
    return _CLOSING_MARK.sub("", match[1].strip()).strip()
