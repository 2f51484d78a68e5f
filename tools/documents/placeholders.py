"""Stops a stand-in for omitted text, such as `# ... rest unchanged`, from being saved over the real text."""

import re
from itertools import islice

from tools.base.errors import ToolError

_MAX_PLACEHOLDERS_CHECKED = 1_000  # Each takes a pass over the old text.
_COMMENT_START = r"^[ \t]*(?:#|//|/\*|<!--|--|;|\{/\*)[ \t(\[]*"
_DOTS = r"(?:\.\.\.|…)"
_OMISSION_WORD = r"\b(?:rest of|existing|remaining|unchanged|omitted|previous|same as before)\b"
_PLACEHOLDER_FORMS = (
    # "// ... existing code"
    rf"{_COMMENT_START}{_DOTS}.{{0,60}}{_OMISSION_WORD}.{{0,80}}$",
    # "// existing code ..."
    rf"{_COMMENT_START}.{{0,20}}{_OMISSION_WORD}.{{0,60}}{_DOTS}\W{{0,8}}$",
    # "// rest of the file unchanged"
    rf"{_COMMENT_START}(?:the )?rest of (?:the )?\w+ (?:\w+ )?(?:unchanged|the same|omitted)\b",
    # "// other methods omitted"
    rf"{_COMMENT_START}(?:existing|remaining|other) \w+ (?:\w+ )?(?:unchanged|omitted)\W{{0,8}}$",
    # "[... remaining sections]", outside a comment
    rf"^[ \t]*[\[(]?{_DOTS}[ (]*{_OMISSION_WORD}.{{0,60}}$",
    # The remarks that Talaria's own tools put where they cut a text
    r"\[cut: [^\]\n]{1,200}\]|\[The file goes on\.[^\]\n]{0,80}\]",
    # "[redacted]" or "<masked>"
    r"[\[<](?:redacted|masked)[\]>]",
)
_PLACEHOLDER = "(?im)" + "|".join(_PLACEHOLDER_FORMS)  # It is slow to compile, so that waits for an edit.


def refuse_placeholders(old: str, new: str) -> None:
    """Raise ToolError if `new` drops lines of `old`, and brings in a placeholder that `old` lacks."""
    old_lines = set(old.splitlines())
    if old_lines <= set(new.splitlines()):
        return

    added_text = "\n".join(line for line in new.split("\n") if line.removesuffix("\r") not in old_lines)
    placeholders = dict.fromkeys(match[0].strip() for match in re.finditer(_PLACEHOLDER, added_text))
    for placeholder in islice(placeholders, _MAX_PLACEHOLDERS_CHECKED):
        if placeholder not in old:
            raise ToolError(
                f"The new text holds {placeholder!r}, which looks like a stand-in for omitted content and "
                "would be saved in its place. Nothing was changed. Send the real text, or edit only the "
                "lines that change. If you do mean these very words, add them in an edit that removes "
                "nothing."
            )
