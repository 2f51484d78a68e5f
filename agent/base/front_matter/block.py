"""Splits a Markdown text into its front matter and its body."""

import re
from dataclasses import dataclass

# A line of `---`, which only white space may come before.
_OPENING_LINE = re.compile(r"\s*---[ \t]*\n")
# The opening line, then the front matter (group 1), then a closing line of `---` or `...`.
_BLOCK = re.compile(rf"{_OPENING_LINE.pattern}(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class FrontMatter:
    source: str  # The text between the opening and the closing line.
    lines_before: int  # How many lines of the file come before `source`.
    body: str  # The text after the closing line, stripped.


def split_front_matter(text: str, start: int = 0) -> FrontMatter | None:
    """Return the front matter that opens at offset `start`, or None if none does or it is never closed."""
    match = _BLOCK.match(text, start)
    if not match:
        return None
    return FrontMatter(
        source=match[1], lines_before=text.count("\n", 0, match.start(1)), body=text[match.end() :].strip()
    )


def has_opening_line(text: str) -> bool:
    """Whether `text` begins with the line that opens front matter."""
    return bool(_OPENING_LINE.match(text))
