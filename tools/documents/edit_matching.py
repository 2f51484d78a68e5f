"""Finds the span that an edit means, and replaces that span alone.

Three fixed passes, each of which must match in exactly one place: the text as given; whole lines apart
from trailing whitespace; whole lines under one consistent change of indentation. Similarity is used only
to suggest.
"""

import difflib
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate, islice

from tools.base.diffs import LineMatcher
from tools.base.errors import ToolError
from tools.base.line_endings import dominant_line_ending, split_lines, with_newlines

Reindent = Callable[[str], str]
FindHidden = Callable[[str], list[tuple[int, int]]]

_MOST_REPLACEMENTS = 100_000
_MOST_NEW_CHARS = 64 * 1024 * 1024
_MOST_LINES_COMPARED = 1_000_000


@dataclass(frozen=True)
class Replacement:
    """A replacement, placed in the text as it reads with plain newlines."""

    start: int
    end: int
    new: str


@dataclass(frozen=True)
class EditResult:
    text: str
    line: int  # of the first replacement
    count: int
    loose: bool  # whitespace differed from what was asked for


def apply_edit(
    raw: str, old: str, new: str, *, replace_all: bool = False, find_hidden: FindHidden | None = None
) -> EditResult:
    """Replace `old` in `raw`, which keeps its own line endings.

    `find_hidden` says which stretches of a text the model cannot see. A part of one is not taken for a match.
    """
    text, old, new = with_newlines(raw), old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if not old:
        raise ToolError("old_text is empty. Give the text to replace, or use write_file for a whole file.")
    if old == new:
        raise ToolError("old_text and new_text are the same, so there is nothing to change.")

    hidden = find_hidden(text) if find_hidden and (replace_all or text.count(old) > 1) else []
    inside_hidden = {offset for start, end in hidden for offset in range(start + 1, end)}
    spans = _exact(text, old, new, replace_all, inside_hidden)
    loose = not spans
    if loose:
        spans = _by_lines(text, old, new)
    if not spans:
        raise ToolError(_describe_miss(text, old))
    if len(spans) > 1 and (loose or not replace_all):
        lines = ", ".join(dict.fromkeys(str(_line_at(text, span.start)) for span in spans[:10]))
        remedy = "" if loose else ", or set replace_all"
        raise ToolError(
            f"old_text matches more than one place (lines {lines}). Nothing was changed. "
            f"Add surrounding lines to make it unique{remedy}."
        )
    return EditResult(_splice(raw, text, spans), _line_at(text, spans[0].start), len(spans), loose)


def _line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def _refuse_huge(replacements: int, chars: int) -> None:
    if replacements > _MOST_REPLACEMENTS or chars > _MOST_NEW_CHARS:
        raise ToolError(
            f"That would write {chars:,} characters in {replacements:,} places, which is too much for one "
            "edit. Nothing was changed. If you mean it, use a command."
        )


def _exact(text: str, old: str, new: str, replace_all: bool, inside_hidden: set[int]) -> list[Replacement]:
    if replace_all:
        _refuse_huge(count := text.count(old), count * len(new))
    spans: list[Replacement] = []
    start = text.find(old)
    while start >= 0 and (replace_all or len(spans) < 10):
        if inside_hidden.isdisjoint((start, start + len(old))):
            spans.append(Replacement(start, start + len(old), new))
        start = text.find(old, start + (len(old) if replace_all else 1))  # overlaps are ambiguous too
    return spans


def _by_lines(text: str, old: str, new: str) -> list[Replacement]:
    lines, old_lines = text.split("\n"), old.removesuffix("\n").split("\n")
    if not old.strip():
        return []
    most = min(max(_MOST_LINES_COMPARED // len(old_lines), 1), 1_000)
    indexes = list(islice(_places(lines, old_lines), most + 1))
    if len(indexes) > most:  # too many to be sure that only one of them fits
        raise ToolError(
            f"old_text was not found as given, and apart from whitespace it matches more than one place "
            f"(the first at line {indexes[0] + 1}). Nothing was changed. Add surrounding lines."
        )
    places = [
        (index, reindent)
        for index in indexes
        if (reindent := _reindentation(old_lines, lines[index : index + len(old_lines)]))
    ]
    places = [place for place in places if place[1] is _same] or places
    offsets = [0, *accumulate(len(line) + 1 for line in lines)]
    spans = []
    for index, reindent in places[:10]:
        found = lines[index : index + len(old_lines)]
        sent, new_indent = (_indent(re.sub(r"\A(?:[ \t]*\n)+", "", part)) for part in (old, new))
        if new.strip() and new_indent != sent and reindent("") != "":
            raise ToolError(
                f"old_text is at line {index + 1}, but indented further, and it is not clear how new_text is "
                "meant to be indented. Nothing was changed. Send both with the file's own indentation."
            )
        start, end = offsets[index], offsets[index + len(found)] - 1
        _refuse_huge(1, len(new) + len(reindent("")) * new.count("\n"))
        replacement = _rewritten(old_lines, new, found, reindent)
        if old.endswith("\n") and end < len(text):
            end += 1
        elif old.endswith("\n"):  # the file has no final newline, and does not gain one
            replacement = replacement.removesuffix("\n")
        spans.append(Replacement(start, end, replacement))
    return spans


def _places(lines: list[str], wanted: list[str]) -> Iterator[int]:
    """Where `wanted` stands in `lines`, apart from whitespace at the ends of each line."""
    haystack, needle = ("\n" + "".join(f"{line.strip()}\n" for line in part) for part in (lines, wanted))
    index = previous = 0
    while (start := haystack.find(needle, previous)) >= 0:
        index += haystack.count("\n", previous, start)
        yield index
        index, previous = index + 1, start + 1


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _same(indent: str) -> str:
    return indent


def _reindentation(given: list[str], found: list[str]) -> Reindent | None:
    """The one simple rule that turns every given indent into the one found, if there is such a rule."""
    pairs = [(_indent(a), _indent(b)) for a, b in zip(given, found, strict=True) if a.strip()]
    sent, real = pairs[0]
    rules: list[Reindent] = [_same]
    for width in (4, 2, 8):
        rules.append(lambda indent, spaces=" " * width: indent.replace(spaces, "\t"))  # type: ignore[misc]
        rules.append(lambda indent, spaces=" " * width: indent.replace("\t", spaces))  # type: ignore[misc]
    if real.endswith(sent):
        rules.append(lambda indent: real.removesuffix(sent) + indent)
    elif sent.endswith(real):
        rules.append(lambda indent: indent.removeprefix(sent.removesuffix(real)))
    return next((rule for rule in rules if all(rule(a) == b for a, b in pairs)), None)


def _rewritten(old_lines: list[str], new: str, found: list[str], reindent: Reindent) -> str:
    """`new` in the file's indentation, with each line that the edit keeps spelled as the file has it."""
    new_lines = new.split("\n")
    result = [reindent(_indent(line)) + line.lstrip(" \t") if line.strip() else line for line in new_lines]
    body = new_lines[:-1] if new_lines[-1] == "" else new_lines
    for a, b, size in LineMatcher(old_lines, body).get_matching_blocks():
        result[b : b + size] = found[a : a + size]
    return "\n".join(result)


def _splice(raw: str, text: str, spans: list[Replacement]) -> str:
    # Where each CRLF stands in `text`: `raw` is one character longer from there on.
    shifts = [match.start() - count for count, match in enumerate(re.finditer("\r\n", raw))]
    usual = dominant_line_ending(raw)
    pieces, done = [], 0
    for span in spans:
        start, end = (offset + bisect_left(shifts, offset) for offset in (span.start, span.end))
        pieces += [
            raw[done:start],
            _with_endings_of(raw[start:end], text[span.start : span.end], span.new, usual, len(spans)),
        ]
        done = end
    return "".join([*pieces, raw[done:]])


def _with_endings_of(raw: str, old: str, new: str, usual: str, count: int) -> str:
    """`new` with the line endings of `raw`, the spelling of `old` that it replaces in `count` places."""
    endings = re.findall("\r" if usual == "\r" else "\r?\n", raw)
    if len(set(endings)) <= 1:
        return new.replace("\n", endings[0] if endings else usual)
    old_lines, new_lines = split_lines(old), split_lines(new)
    chosen = [usual] * len(new_lines)
    for _, a, a_end, b, b_end in LineMatcher(old_lines, new_lines, always_linear=count > 10).get_opcodes():
        kept = endings[a:a_end][: b_end - b]
        chosen[b : b + len(kept)] = kept
    return "".join(line.replace("\n", ending) for line, ending in zip(new_lines, chosen, strict=True))


def _describe_miss(text: str, old: str) -> str:
    message = "old_text was not found. Nothing was changed."
    if old in text:
        return f"{message} It is only a part of masked secrets. Give a whole mask to replace one."
    if old.replace("\\n", "\n").replace("\\t", "\t").replace('\\"', '"') in text:
        return f"{message} It is escaped twice: send real newlines, tabs and quotes in old_text and new_text."
    if re.sub(r"(?m)^ *\d+\t", "", old) in text:
        return f"{message} Leave out the line numbers that read_file puts before each line."
    lines, wanted = text.split("\n"), old.strip("\n").split("\n")
    start = _nearest(lines, wanted)
    if start is None:
        return f"{message} Nothing in the file is like it. Read the file again and copy the text exactly."
    first = max(start - 1, 0)
    region = enumerate(lines[first : start + min(len(wanted), 40) + 1], first + 1)
    shown = "\n".join(f"{number}\t{_visible(line[:300])}" for number, line in region)
    return f"{message} Copy from the nearest region (→ is a tab, · a trailing space):\n{shown}"


def _nearest(lines: list[str], wanted: list[str]) -> int | None:
    """The line at which `wanted` most nearly begins."""
    keys = [line.strip() for line in lines]
    positions = {line.strip(): at for at, line in reversed(list(enumerate(wanted))) if len(line.strip()) > 3}
    votes = Counter(index - positions[key] for index, key in enumerate(keys) if key in positions)
    if votes:
        return max(votes.most_common(1)[0][0], 0)
    at, longest = max(enumerate(line.strip() for line in wanted), key=lambda pair: len(pair[1]))
    words = set(re.findall(r"\w+", longest))
    # Exact comparison is slow, so only the most promising lines get it.
    likely = sorted(
        set(keys[:200_000]),
        key=lambda key: (
            -len(words.intersection(re.findall(r"\w+", key))),
            abs(len(key) - len(longest)),
            key,
        ),
    )
    candidates = {key[:300]: key for key in likely[:200]}
    close = difflib.get_close_matches(longest[:300], candidates, n=1, cutoff=0.4)
    return max(keys.index(candidates[close[0]]) - at, 0) if close else None


def _visible(line: str) -> str:
    body = line.rstrip(" ")
    return body.replace("\t", "→") + "·" * (len(line) - len(body))
