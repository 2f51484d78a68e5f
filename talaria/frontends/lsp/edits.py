"""The difference between two texts, as LSP's edits and positions."""

import difflib
from collections.abc import Sequence
from typing import NamedTuple

from lsprotocol import types

from tools.base.line_endings import dominant_line_ending, split_lines, with_endings, with_newlines

BOM = "\ufeff"

_MAX_COMPARED_LINES = 5_000  # difflib is slow on more, so a longer stretch counts as one change.


class LineChange(NamedTuple):
    """The lines `old` of one text are replaced by the lines `new` of another. Both count from 0."""

    old: range
    new: range


def column_width(text: str, encoding: str) -> int:
    """The length of `text` in the units that the editor counts columns in."""
    if encoding == types.PositionEncodingKind.Utf32:
        return len(text)
    if encoding == types.PositionEncodingKind.Utf8:
        return len(text.encode(errors="surrogatepass"))
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def changed_lines(before: Sequence[str], after: Sequence[str]) -> list[LineChange]:
    """Each stretch of `before` that differs, with the stretch of `after` that stands in its place."""
    prefix, suffix = _common_prefix_and_suffix(before, after)
    old = before[prefix : len(before) - suffix]
    new = after[prefix : len(after) - suffix]

    def whole_text_range(start: int, stop: int) -> range:
        return range(prefix + start, prefix + stop)

    if max(len(old), len(new)) > _MAX_COMPARED_LINES:
        return [LineChange(whole_text_range(0, len(old)), whole_text_range(0, len(new)))]

    opcodes = difflib.SequenceMatcher(None, old, new).get_opcodes()
    return [
        LineChange(whole_text_range(old_start, old_stop), whole_text_range(new_start, new_stop))
        for tag, old_start, old_stop, new_start, new_stop in opcodes
        if tag != "equal"
    ]


def edits_between(editor_text: str, wanted: str, encoding: str) -> list[types.TextEdit]:
    """Small edits that turn the editor's text into `wanted`, but keep its line endings and its BOM."""
    old = with_newlines(editor_text)
    new = with_newlines(wanted).removeprefix(BOM)
    if editor_text.startswith(BOM):
        new = BOM + new
    if old.endswith("\n") and new.endswith("\n"):  # Neovim has no position after the last line break.
        old = old[:-1]
        new = new[:-1]

    old_lines = split_lines(old)
    new_lines = split_lines(new)
    line_ending = dominant_line_ending(editor_text)
    edits = []
    for change in changed_lines(old_lines, new_lines):
        removed = "".join(old_lines[change.old.start : change.old.stop])
        added = "".join(new_lines[change.new.start : change.new.stop])
        prefix, suffix = _common_prefix_and_suffix(removed, added)
        start = _position_after(removed[:prefix], change.old.start, encoding)
        end = _position_after(removed[: len(removed) - suffix], change.old.start, encoding)
        replacement = with_endings(added[prefix : len(added) - suffix], line_ending)
        edits.append(types.TextEdit(types.Range(start, end), replacement))
    return edits


def is_same_text(editor_text: str, wanted: str) -> bool:
    """Whether two texts are equal apart from line endings, a BOM and the last line break."""

    def normalised(text: str) -> str:
        return with_newlines(text).removeprefix(BOM).removesuffix("\n")

    return normalised(editor_text) == normalised(wanted)


def _common_prefix_and_suffix(before: Sequence[str], after: Sequence[str]) -> tuple[int, int]:
    """How many items the two have in common at the start, and how many others at the end."""
    shorter_length = min(len(before), len(after))
    prefix = 0
    while prefix < shorter_length and before[prefix] == after[prefix]:
        prefix += 1
    suffix = 0
    while suffix < shorter_length - prefix and before[-1 - suffix] == after[-1 - suffix]:
        suffix += 1
    return prefix, suffix


def _position_after(text: str, first_line: int, encoding: str) -> types.Position:
    """The position at the end of `text`, if that begins at the start of the line `first_line`."""
    last_line = text.rpartition("\n")[2]
    return types.Position(first_line + text.count("\n"), column_width(last_line, encoding))
