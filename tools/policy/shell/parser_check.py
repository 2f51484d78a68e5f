"""Checks that the parser has cut a command where bash would. It is known not to, in odd corners.

In the tests of the form `char in "..."` here, an empty `char` is the start or end of the command, and passes.
"""

import re
from dataclasses import dataclass
from itertools import pairwise

from tree_sitter import Node

from tools.policy.shell.words import UnclearError

REDIRECTS = {"file_redirect", "heredoc_redirect", "herestring_redirect"}
STATEMENTS = {"command", "redirected_statement", "pipeline", "list", "subshell", "test_command"}

_LINE_CONTINUATION = "\\\n"
_NEIGHBOURING_CHARS = 20
_BLANKS = re.compile(r"(?:[ \t]|\\\n)*")
_UNESCAPED_NEWLINE = re.compile(r"(?<!\\)\n")
_DESCRIPTOR = re.compile(r"\d+|\{.*\}")  # What names a file descriptor in `2>file` and `{name}>file`.
# Captures a here-document's delimiter: in the first group if it is bare, and in another if it is quoted.
_HEREDOC_DELIMITER = re.compile(r"""(\w{1,60})|'(\w{1,60})'|"(\w{1,60})"|\\(\w{1,60})""", re.ASCII)
_UNCLEAR_HEREDOC = "its here-document is not understood"


@dataclass(frozen=True)
class Heredoc:
    rest_of_line: list[Node]  # The statements and redirections that follow the delimiter on its line.
    expanded: range  # Where the text is that bash expands. It is empty if the delimiter is quoted.


def node_text(source: str, node: Node) -> str:
    return source[node.start_byte : node.end_byte]


def is_whole_word(source: str, word: Node) -> bool:
    """Whether bash too would begin and end a word where the parser has."""
    text_before = source[max(word.start_byte - _NEIGHBOURING_CHARS, 0) : word.start_byte]
    text_after = source[word.end_byte : word.end_byte + _NEIGHBOURING_CHARS]
    before = text_before.replace(_LINE_CONTINUATION, "")[-1:]
    after = text_after.replace(_LINE_CONTINUATION, "")[:2]

    begins_here = before in " \t\n;&|()<>`"
    ends_here = after[:1] in " \t\n;&|)<>`" and after not in ("<(", ">(")
    is_descriptor = after[:1] in ("<", ">") and _DESCRIPTOR.fullmatch(node_text(source, word))
    return begins_here and ends_here and not is_descriptor


def has_blank_gaps(source: str, node: Node, *, across_lines: bool) -> bool:
    """Whether the parser skipped nothing but blanks between the node's children.

    With `across_lines`, a line may also end after an operator or a comment, and before `do`.
    """
    for left, right in pairwise(node.children):
        gap = source[left.end_byte : right.start_byte]
        if across_lines and (not left.is_named or left.type == "comment" or right.type == "do_group"):
            gap = _UNESCAPED_NEWLINE.sub(" ", gap)
        if not _BLANKS.fullmatch(gap):
            return False
        if not gap and left.is_named and right.is_named and right.type not in REDIRECTS:
            return False  # To bash, two words with no gap are one.
    return True


def are_separate_statements(source: str, left: Node, right: Node) -> bool:
    """Whether bash too sees two neighbours in a sequence here, with nothing in between."""
    gap = source[left.end_byte : right.start_byte].replace(_LINE_CONTINUATION, "")
    if gap.strip(" \t\n"):
        return False
    needs_newline = left.is_named and right.is_named and not right.type.endswith(("comment", "_clause"))
    return "\n" in gap or not needs_newline


def is_real_comment(source: str, comment: Node) -> bool:
    """Whether bash too takes this for a comment, which it does only where a word could begin."""
    before = source[: comment.start_byte].removesuffix(_LINE_CONTINUATION)[-1:]
    return before in " \t\n;"


def read_heredoc(source: str, node: Node) -> Heredoc:
    """Take a here-document apart. Raises UnclearError unless the parser ends it where bash does."""
    children = {child.type: child for child in node.children}
    opening = children.get("heredoc_start")
    closing = children.get("heredoc_end")
    match = _HEREDOC_DELIMITER.fullmatch(node_text(source, opening)) if opening else None
    if not (opening and closing and match):
        raise UnclearError(_UNCLEAR_HEREDOC)

    line_end = source.find("\n", opening.end_byte)
    body_start = line_end + 1
    delimiter = match[match.lastindex or 0]
    indent = "\t*" if "<<-" in children else ""
    closing_line = re.compile(rf"(?m)^{indent}{delimiter}$").search(source, body_start)
    if line_end < 0 or closing_line is None or closing_line.end() != closing.end_byte:
        raise UnclearError(_UNCLEAR_HEREDOC)

    is_quoted = not match[1]
    expanded = range(body_start, body_start if is_quoted else closing_line.start())
    # A backslash at the end of a line can join two lines into the delimiter.
    if _LINE_CONTINUATION in source[expanded.start : expanded.stop]:
        raise UnclearError(_UNCLEAR_HEREDOC)
    return Heredoc(_nodes_after_delimiter(source, node, opening.end_byte, line_end), expanded)


def _nodes_after_delimiter(source: str, heredoc: Node, start: int, line_end: int) -> list[Node]:
    """Return the nodes on the rest of a here-document's first line. Raises UnclearError if text is left."""
    nodes = [child for child in heredoc.named_children if not child.type.startswith(("heredoc", "file_desc"))]
    leftover = source[start:line_end]
    for node in nodes:
        text = node_text(source, node)
        if node.end_byte > line_end or node.type not in STATEMENTS | REDIRECTS or "<<" in text:
            raise UnclearError(_UNCLEAR_HEREDOC)
        leftover = leftover.replace(text, "", 1)

    if leftover.strip(" \t") not in ("", "&&", "||"):
        raise UnclearError(_UNCLEAR_HEREDOC)
    return nodes


def substitution_at(source: str, word: Node, position: int) -> Node:
    """Return the substitution that begins at `position`. Raises UnclearError if the parser saw plain text."""
    opening = word.descendant_for_byte_range(position, position + 1)
    node = opening.parent if opening else None
    if node and node.type.endswith("_substitution") and not source[node.start_byte : position].strip():
        text = source[position : node.end_byte]
        # With one of these characters between backticks, bash may end them elsewhere than the parser.
        if text[0] != "`" or not re.search(r"[\\`#]", text[1:-1]):
            return node
    raise UnclearError("it may hide a substitution")
