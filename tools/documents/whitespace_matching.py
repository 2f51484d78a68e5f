"""Finds an edit's old text where it differs from the file only in indentation or trailing whitespace."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, islice

from tools.base.diffs import LineMatcher
from tools.base.errors import ToolError
from tools.documents.replacements import Replacement, refuse_huge_edit

# Turns the indentation of a line that the model sent into the file's.
IndentRule = Callable[[str], str]

_MAX_LINES_COMPARED = 1_000_000
_MAX_CANDIDATES = 1_000
_TAB_WIDTHS = (4, 2, 8)


@dataclass(frozen=True)
class _LooseMatch:
    line_index: int  # Counted from 0.
    file_lines: list[str]
    reindent: IndentRule


def find_ignoring_whitespace(text: str, old: str, new: str, max_matches: int) -> list[Replacement]:
    """Return a replacement for each run of whole lines that is `old` but for whitespace.

    Each has `new` in the indentation of that place. Raises ToolError where that is unclear.
    """
    if not old.strip():
        return []
    lines = text.split("\n")
    old_lines = old.removesuffix("\n").split("\n")
    matches = _find_matches(lines, old_lines)
    line_offsets = [0, *accumulate(len(line) + 1 for line in lines)]

    replacements = []
    for match in matches[:max_matches]:
        _require_clear_indentation(match, old, new)
        added_indent_chars = len(match.reindent("")) * new.count("\n")
        refuse_huge_edit(1, len(new) + added_indent_chars)

        new_text = _adapt_new_text(new, old_lines, match)
        start = line_offsets[match.line_index]
        end = line_offsets[match.line_index + len(old_lines)] - 1  # It excludes the last line's newline.
        if old.endswith("\n"):
            if end < len(text):
                end += 1
            else:  # The file has no final newline, and does not gain one.
                new_text = new_text.removesuffix("\n")
        replacements.append(Replacement(start, end, new_text))
    return replacements


def _find_matches(lines: list[str], old_lines: list[str]) -> list[_LooseMatch]:
    """Find where `old_lines` fit under one rule of indentation. Places that need no reindenting win."""
    max_candidates = min(max(_MAX_LINES_COMPARED // len(old_lines), 1), _MAX_CANDIDATES)
    candidates = list(islice(_find_stripped(lines, old_lines), max_candidates + 1))
    if len(candidates) > max_candidates:  # There are too many to make sure that only one of them fits.
        raise ToolError(
            f"old_text was not found as given, and apart from whitespace it matches more than one place "
            f"(the first at line {candidates[0] + 1}). Nothing was changed. Add surrounding lines."
        )

    matches = []
    for index in candidates:
        file_lines = lines[index : index + len(old_lines)]
        if rule := _find_indent_rule(old_lines, file_lines):
            matches.append(_LooseMatch(index, file_lines, rule))
    with_same_indent = [match for match in matches if match.reindent is _keep_indent]
    return with_same_indent or matches


def _find_stripped(lines: list[str], wanted: list[str]) -> Iterator[int]:
    """Yield each index at which `wanted` begins in `lines`, ignoring whitespace at the ends of each line."""
    # Searching one string is much faster than comparing lists of lines.
    haystack = _join_stripped(lines)
    needle = _join_stripped(wanted)
    line_index = 0
    position = 0
    while (start := haystack.find(needle, position)) >= 0:
        line_index += haystack.count("\n", position, start)
        yield line_index
        line_index += 1
        position = start + 1


def _join_stripped(lines: list[str]) -> str:
    """Join the stripped lines so that each has a newline both before and after it."""
    return "\n" + "".join(f"{line.strip()}\n" for line in lines)


def _find_indent_rule(sent_lines: list[str], file_lines: list[str]) -> IndentRule | None:
    """Return a simple rule that turns the indent of every sent line into the file's, if there is one."""
    indent_pairs = [
        (_indent_of(sent_line), _indent_of(file_line))
        for sent_line, file_line in zip(sent_lines, file_lines, strict=True)
        if sent_line.strip()
    ]
    for rule in _possible_indent_rules(*indent_pairs[0]):
        if all(rule(sent) == in_file for sent, in_file in indent_pairs):
            return rule
    return None


def _possible_indent_rules(first_sent: str, first_in_file: str) -> Iterator[IndentRule]:
    """Yield no change, the swaps of tabs and spaces, and the shift that fits the first line's indents."""
    yield _keep_indent
    for width in _TAB_WIDTHS:
        yield partial(_swap_in_indent, " " * width, "\t")
        yield partial(_swap_in_indent, "\t", " " * width)

    if first_in_file.endswith(first_sent):
        missing = first_in_file.removesuffix(first_sent)
        yield lambda indent: missing + indent
    elif first_sent.endswith(first_in_file):
        surplus = first_sent.removesuffix(first_in_file)
        yield lambda indent: indent.removeprefix(surplus)


def _keep_indent(indent: str) -> str:
    return indent


def _swap_in_indent(old: str, new: str, indent: str) -> str:
    return indent.replace(old, new)


def _indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _require_clear_indentation(match: _LooseMatch, old: str, new: str) -> None:
    """Raise ToolError if `old` lacks some of the file's indentation, and `new` starts at another depth.

    The model may then have sent `new` with the file's indentation, or with that of `old`.
    """
    rule_adds_indent = match.reindent("") != ""
    if rule_adds_indent and new.strip() and _first_indent(new) != _first_indent(old):
        raise ToolError(
            f"old_text is at line {match.line_index + 1}, but indented further, and it is not clear how "
            "new_text is meant to be indented. Nothing was changed. Send both with the file's own "
            "indentation."
        )


def _first_indent(text: str) -> str:
    """Return the indent of the first line that is not blank."""
    return _indent_of(re.sub(r"\A(?:[ \t]*\n)+", "", text))


def _adapt_new_text(new: str, old_lines: list[str], match: _LooseMatch) -> str:
    """Return `new` in the file's indentation. A line that the edit keeps stays exactly as the file has it."""
    new_lines = new.split("\n")
    adapted = [_reindent_line(line, match.reindent) for line in new_lines]

    if new_lines[-1] == "":  # A final newline begins no line.
        new_lines.pop()
    for old_start, new_start, size in LineMatcher(old_lines, new_lines).get_matching_blocks():
        adapted[new_start : new_start + size] = match.file_lines[old_start : old_start + size]
    return "\n".join(adapted)


def _reindent_line(line: str, rule: IndentRule) -> str:
    if not line.strip():
        return line
    return rule(_indent_of(line)) + line.lstrip(" \t")
