"""Applies replacements to a file's text, keeping its line endings even where they are mixed."""

import re
from bisect import bisect_left
from dataclasses import dataclass

from tools.base.diffs import LineMatcher
from tools.base.errors import ToolError
from tools.base.line_endings import dominant_line_ending, split_lines

_MAX_REPLACEMENTS = 100_000
_MAX_NEW_CHARS = 64 * 1024 * 1024
_MAX_REPLACEMENTS_DIFFED_CLOSELY = 10


@dataclass(frozen=True)
class Replacement:
    """Puts `new` in place of `text[start:end]`, where `text` is the file's text with plain newlines."""

    start: int
    end: int
    new: str


def refuse_huge_edit(replacement_count: int, new_chars: int) -> None:
    if replacement_count > _MAX_REPLACEMENTS or new_chars > _MAX_NEW_CHARS:
        raise ToolError(
            f"That would write {new_chars:,} characters in {replacement_count:,} places, which is too much "
            "for one edit. Nothing was changed. If you mean it, use a command."
        )


def apply_replacements(raw: str, text: str, replacements: list[Replacement]) -> str:
    """Apply `replacements`, which are in order, to `raw`. `text` is `raw` with plain newlines."""
    # The offset in `text` of each newline that is a CRLF in `raw`. Each makes `raw` one character longer.
    crlf_offsets = [match.start() - index for index, match in enumerate(re.finditer("\r\n", raw))]
    usual_ending = dominant_line_ending(raw)
    is_one_of_many = len(replacements) > _MAX_REPLACEMENTS_DIFFED_CLOSELY

    pieces = []
    position = 0
    for replacement in replacements:
        raw_start = replacement.start + bisect_left(crlf_offsets, replacement.start)
        raw_end = replacement.end + bisect_left(crlf_offsets, replacement.end)
        old_raw = raw[raw_start:raw_end]
        old_text = text[replacement.start : replacement.end]
        new_raw = _copy_line_endings(
            old_raw, old_text, replacement.new, usual_ending, always_linear=is_one_of_many
        )
        pieces += [raw[position:raw_start], new_raw]
        position = raw_end
    return "".join([*pieces, raw[position:]])


def _copy_line_endings(
    old_raw: str, old_text: str, new_text: str, usual_ending: str, *, always_linear: bool
) -> str:
    """Give `new_text` the line endings of `old_raw`, which is `old_text` as the file has it.

    If those are mixed, each new line gets the ending of the old line that it replaces, or the usual one.
    """
    old_endings = re.findall("\r" if usual_ending == "\r" else "\r?\n", old_raw)
    if not old_endings:
        return new_text.replace("\n", usual_ending)
    if len(set(old_endings)) == 1:
        return new_text.replace("\n", old_endings[0])

    new_lines = split_lines(new_text)
    new_endings = [usual_ending] * len(new_lines)
    matcher = LineMatcher(split_lines(old_text), new_lines, always_linear=always_linear)
    for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        inherited = old_endings[old_start:old_end][: new_end - new_start]
        new_endings[new_start : new_start + len(inherited)] = inherited
    return "".join(line.replace("\n", ending) for line, ending in zip(new_lines, new_endings, strict=True))
