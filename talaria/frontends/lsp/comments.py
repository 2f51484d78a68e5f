"""Finds the comment on a line, by the marks that most languages use."""

import re
from collections.abc import Sequence

# Most marks need a space after them, which tells them from #include, *pointer and --flag.
_OWN_LINE = re.compile(r"""\s*(?://[/!]*|/\*+|<!--|\"{3}|(?:\#+|--+|;+|%+|\*|\(\*|\{-)(?!\S))(.*)""")
_AFTER_CODE = re.compile(r"\s(?:#|//|--|/\*|<!--)\s(.*)")
_CLOSER = re.compile(r'(?:\*/|-->|\*\)|-\}|"{3})$')


def comment_at(lines: Sequence[str], number: int) -> tuple[range, str] | None:
    """The lines and the words of the comment, with those of its neighbours that continue it."""
    if number >= len(lines):
        return None
    start, stop = number, number + 1
    if _OWN_LINE.match(lines[number]):
        while start and _OWN_LINE.match(lines[start - 1]):
            start -= 1
        while stop < len(lines) and _OWN_LINE.match(lines[stop]):
            stop += 1
    found = (_OWN_LINE.match(line) or _AFTER_CODE.search(line) for line in lines[start:stop])
    words = "\n".join(_CLOSER.sub("", each[1].strip()).strip() for each in found if each).strip()
    return (range(start, stop), words) if re.search(r"\w", words) else None
