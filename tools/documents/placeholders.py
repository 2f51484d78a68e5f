"""Stops a stand-in for omitted text from being saved over the real text."""

import re
from itertools import islice

from tools.base.errors import ToolError

_MOST_LOOKED_UP = 1_000  # each takes a pass over the old text
_COMMENT = r"^[ \t]*(?:#|//|/\*|<!--|--|;|\{/\*)[ \t(\[]*"
_DOTS = r"(?:\.\.\.|…)"
_STANDS_FOR = r"\b(?:rest of|existing|remaining|unchanged|omitted|previous|same as before)\b"
_PLACEHOLDER = re.compile(
    "|".join(
        [
            rf"{_COMMENT}{_DOTS}.{{0,60}}{_STANDS_FOR}.{{0,80}}$",
            rf"{_COMMENT}.{{0,20}}{_STANDS_FOR}.{{0,60}}{_DOTS}\W{{0,8}}$",
            rf"{_COMMENT}(?:the )?rest of (?:the )?\w+ (?:\w+ )?(?:unchanged|the same|omitted)\b",
            rf"{_COMMENT}(?:existing|remaining|other) \w+ (?:\w+ )?(?:unchanged|omitted)\W{{0,8}}$",
            rf"^[ \t]*[\[(]?{_DOTS}[ (]*{_STANDS_FOR}.{{0,60}}$",
            r"\[cut: [^\]\n]{1,200}\]|\[The file goes on\.[^\]\n]{0,80}\]",
            r"[\[<](?:redacted|masked)[\]>]",
        ]
    ),
    re.IGNORECASE | re.MULTILINE,
)


def refuse_placeholders(old: str, new: str) -> None:
    """Raise if `new` drops lines of `old` and brings in a marker that `old` lacks."""
    kept = set(old.splitlines())
    if kept <= set(new.splitlines()):
        return
    added = "\n".join(line for line in new.split("\n") if line.removesuffix("\r") not in kept)
    markers = dict.fromkeys(match[0].strip() for match in _PLACEHOLDER.finditer(added))
    if marker := next((each for each in islice(markers, _MOST_LOOKED_UP) if each not in old), None):
        raise ToolError(
            f"The new text holds {marker!r}, which looks like a stand-in for omitted content and would be "
            "saved in its place. Nothing was changed. Send the real text, or edit only the lines that "
            "change. If you do mean these very words, add them in an edit that removes nothing."
        )
