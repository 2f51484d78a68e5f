"""Checks that the parser has cut a command where bash would. It is known not to, in odd corners."""

import re
from dataclasses import dataclass
from itertools import pairwise

from tree_sitter import Node

from tools.policy.shell.words import UnclearError

REDIRECTS = {"file_redirect", "heredoc_redirect", "herestring_redirect"}
STATEMENTS = {"command", "redirected_statement", "pipeline", "list", "subshell", "test_command"}

_BLANK = re.compile(r"(?:[ \t]|\\\n)*")
_DELIMITER = re.compile(r"""(\w{1,60})|'(\w{1,60})'|"(\w{1,60})"|\\(\w{1,60})""", re.ASCII)
_ODD_HEREDOC = "its here-document is not understood"


@dataclass(frozen=True)
class Heredoc:
    rest_of_line: list[Node]
    expanded: range  # its text, unless that is quoted


def text_of(source: str, node: Node) -> str:
    return source[node.start_byte : node.end_byte]


def has_true_edges(source: str, word: Node) -> bool:
    before = source[max(word.start_byte - 20, 0) : word.start_byte].replace("\\\n", "")[-1:]
    after = source[word.end_byte : word.end_byte + 20].replace("\\\n", "")[:2]
    is_descriptor = after[:1] in ("<", ">") and re.fullmatch(r"\d+|\{.*\}", text_of(source, word))
    runs_on = after[:1] not in " \t\n;&|)<>`" or after in ("<(", ">(")
    return before in " \t\n;&|()<>`" and not runs_on and not is_descriptor


def has_blank_gaps(source: str, node: Node, *, across_lines: bool) -> bool:
    """Whether the parser skipped nothing but blanks between the node's children."""
    for left, right in pairwise(node.children):
        gap = source[left.end_byte : right.start_byte]
        may_break = across_lines and (not left.is_named or left.type == "comment" or right.type == "do_group")
        if not _BLANK.fullmatch(re.sub(r"(?<!\\)\n", " ", gap) if may_break else gap):
            return False
        if not gap and left.is_named and right.is_named and right.type not in REDIRECTS:
            return False
    return True


def are_apart(source: str, left: Node, right: Node) -> bool:
    """Whether bash too sees two things of a sequence here, with nothing in between."""
    gap = source[left.end_byte : right.start_byte].replace("\\\n", "")
    needs_break = left.is_named and right.is_named and not right.type.endswith(("comment", "_clause"))
    return not gap.strip(" \t\n") and ("\n" in gap or not needs_break)


def read_heredoc(source: str, node: Node) -> Heredoc:
    """Raises UnclearError unless it ends where bash ends it, and all of its first line is accounted for."""
    parts = {child.type: child for child in node.children}
    opening, closing = parts.get("heredoc_start"), parts.get("heredoc_end")
    match = _DELIMITER.fullmatch(text_of(source, opening)) if opening else None
    if not (opening and closing and match):
        raise UnclearError(_ODD_HEREDOC)
    start, indent = source.find("\n", opening.end_byte) + 1, "\t*" if "<<-" in parts else ""
    end = re.compile(rf"(?m)^{indent}{match[match.lastindex or 0]}$").search(source, start)
    if not (start and end) or end.end() != closing.end_byte:
        raise UnclearError(_ODD_HEREDOC)

    rest = [child for child in node.named_children if not child.type.startswith(("heredoc", "file_desc"))]
    line = source[opening.end_byte : start - 1]
    for child in rest:
        text = text_of(source, child)
        if child.end_byte >= start or child.type not in STATEMENTS | REDIRECTS or "<<" in text:
            raise UnclearError(_ODD_HEREDOC)
        line = line.replace(text, "", 1)
    expanded = range(start, end.start() if match[1] else start)
    # A backslash at the end of a line can join two into the delimiter.
    if line.strip(" \t") not in ("", "&&", "||") or "\\\n" in source[expanded.start : expanded.stop]:
        raise UnclearError(_ODD_HEREDOC)
    return Heredoc(rest, expanded)


def substitution_at(source: str, word: Node, at: int) -> Node:
    """Raises UnclearError if the parser took the one that begins there for plain text."""
    opening = word.descendant_for_byte_range(at, at + 1)
    node = opening.parent if opening else None
    if node and node.type.endswith("_substitution") and not source[node.start_byte : at].strip():
        text = source[at : node.end_byte]
        if text[0] != "`" or not re.search(r"[\\`#]", text[1:-1]):  # bash ends backticks by other rules
            return node
    raise UnclearError("it may hide a substitution")
