"""The difference between two texts, as LSP's edits and positions."""

import difflib
from collections.abc import Sequence

from lsprotocol import types

from tools.base.line_endings import dominant_line_ending, split_lines, with_endings, with_newlines

_MOST_LINES_COMPARED = 5_000  # difflib is slow on more, so such a stretch counts as one change
_BOM = "\ufeff"


def width(text: str, encoding: str) -> int:
    """The length of `text` in the units that the editor counts columns in."""
    if encoding == types.PositionEncodingKind.Utf32:
        return len(text)
    if encoding == types.PositionEncodingKind.Utf8:
        return len(text.encode(errors="surrogatepass"))
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def changed_lines(before: Sequence[str], after: Sequence[str]) -> list[tuple[range, range]]:
    """Each stretch of `before` that differs, with the stretch of `after` that stands in its place."""
    head, tail = _shared_ends(before, after)
    old, new = before[head : len(before) - tail], after[head : len(after) - tail]
    if max(len(old), len(new)) > _MOST_LINES_COMPARED:
        return [(range(head, head + len(old)), range(head, head + len(new)))]
    return [
        (range(head + i, head + i_end), range(head + j, head + j_end))
        for tag, i, i_end, j, j_end in difflib.SequenceMatcher(None, old, new).get_opcodes()
        if tag != "equal"
    ]


def edits_between(held: str, wanted: str, encoding: str) -> list[types.TextEdit]:
    """Small edits that turn the editor's text into `wanted`, but keep its line endings and its BOM."""
    old, new = with_newlines(held), _BOM * held.startswith(_BOM) + with_newlines(wanted).removeprefix(_BOM)
    if old.endswith("\n") and new.endswith("\n"):  # Neovim has no position after the last line break
        old, new = old[:-1], new[:-1]
    before, after, ending = split_lines(old), split_lines(new), dominant_line_ending(held)
    edits = []
    for old_lines, new_lines in changed_lines(before, after):
        gone = "".join(before[old_lines.start : old_lines.stop])
        come = "".join(after[new_lines.start : new_lines.stop])
        head, tail = _shared_ends(gone, come)
        start = _position_after(gone[:head], old_lines.start, encoding)
        end = _position_after(gone[: len(gone) - tail], old_lines.start, encoding)
        text = with_endings(come[head : len(come) - tail], ending)
        edits.append(types.TextEdit(types.Range(start, end), text))
    return edits


def is_same_text(held: str, wanted: str) -> bool:
    """Apart from what an editor decides for itself: line endings, a BOM and the last line break."""
    one, other = (with_newlines(text).removeprefix(_BOM).removesuffix("\n") for text in (held, wanted))
    return one == other


def _shared_ends(before: Sequence[str], after: Sequence[str]) -> tuple[int, int]:
    """How many items the two have in common at the start, and how many others at the end."""
    shared = min(len(before), len(after))
    head = next((i for i in range(shared) if before[i] != after[i]), shared)
    return head, next((i for i in range(shared - head) if before[-1 - i] != after[-1 - i]), shared - head)


def _position_after(text: str, first_line: int, encoding: str) -> types.Position:
    return types.Position(first_line + text.count("\n"), width(text.rpartition("\n")[2], encoding))
