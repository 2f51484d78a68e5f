"""Walks a command's syntax tree, and hands each program and redirection in it to a judge."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Protocol

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from tools.policy.shell.parser_check import (
    REDIRECTS,
    STATEMENTS,
    are_apart,
    has_blank_gaps,
    has_true_edges,
    read_heredoc,
    substitution_at,
    text_of,
)
from tools.policy.shell.words import SPLIT, Expander, UnclearError, Word
from tools.workspace.file_view import FileView

_MOST_CHARS = 40_000
_MOST_DEPTH = 60
_MOST_LOOP_VALUES = 300
_SEQUENCES = {"program", "compound_statement", "do_group", "if_statement", "elif_clause", "else_clause"}
_TOKENS = {*";&{}()`", "$(", "<(", ">(", "if", "then", "elif", "else", "fi", "do", "done"}


Listed = tuple[Path, ...]  # if all that a program prints is the names of files: the folders that hold them


class Judge(Protocol):
    view: FileView

    def program(self, words: list[Word], cwd: Path, assigned: list[str], fed: Listed) -> Listed:
        """`fed` is what the program before it in a pipeline lists."""

    def redirection(self, target: Word, cwd: Path, *, writes: bool) -> None: ...

    def enter(self, target: Word, cwd: Path) -> Path | None:
        """Where `cd` leads, if that is known."""

    def assignment(self, name: str) -> None: ...

    def variable(self, name: str) -> None: ...

    def doubt(self, what: str) -> None:
        """Something is not followed, although every program in it is seen."""

    def unclear(self, why: str) -> None:
        """There may be programs in the command that are not seen."""

    def spend(self) -> None:
        """Raises UnclearError once the command has taken too many steps."""


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


class Walk:
    """Follows only what is simple. Of anything else it reports a doubt, and the programs inside."""

    def __init__(self, source: str, cwd: Path, variables: dict[str, str | None], judge: Judge) -> None:
        self._source = source
        self._judge = judge
        self._variables = dict(variables)
        self._cwds = {cwd}  # where the shell is if all went well so far
        self._visited = {cwd}  # where it may be
        self._depth = 0
        self._loops = 0
        self._fed: Listed = ()
        self._listed: Listed = ()

    def run(self) -> None:
        if len(self._source) > _MOST_CHARS:
            raise UnclearError(f"it is longer than {_MOST_CHARS:,} characters")
        if re.search(r"[\0-\x08\x0b-\x1f]", self._source):
            self._judge.unclear("it holds control characters")
        # To bash, all that is not ASCII is part of a word. This also makes offsets count characters.
        root = Parser(_language()).parse(re.sub(r"[^\0-\x7f]", "_", self._source).encode()).root_node
        if root.has_error:
            self._judge.unclear("its syntax is not understood")
        elif not re.fullmatch(r"\s*", self._source[: root.start_byte] + self._source[root.end_byte :]):
            self._judge.unclear(SPLIT)
        self._visit(root)

    def _visit(self, node: Node) -> None:
        self._judge.spend()
        self._depth += 1
        if self._depth > _MOST_DEPTH:
            raise UnclearError("it is nested too deeply")
        self._listed = ()
        if node.type in _SEQUENCES and not self._source.startswith("((", node.start_byte):
            self._sequence(node)
        elif node.type == "subshell":
            with self._apart():
                self._sequence(node)
        elif node.type in REDIRECTS:
            self._redirect(node)
        elif handler := getattr(self, f"_on_{node.type}", None):
            handler(node)
        else:
            self._unfollowed(node)
        self._listed = self._listed if node.type in ("command", "redirected_statement", "pipeline") else ()
        self._depth -= 1

    def _unfollowed(self, node: Node) -> None:
        self._judge.doubt(f"a {node.type.replace('_', ' ')}" if node.type != "ERROR" else "broken syntax")
        self._variables = dict.fromkeys(self._variables) | {"HOME": self._variables.get("HOME")}
        waiting = list(reversed(node.children))
        while waiting:
            self._judge.spend()
            child = waiting.pop()
            if child.type in STATEMENTS or child.type in REDIRECTS:
                self._visit(child)
            elif child.type in ("word", "regex", "string_content") and re.search(
                r"`|\$\(", self._text(child)
            ):
                self._judge.unclear("it may hide a substitution")
            else:
                waiting += reversed(child.children)
        self._cwds = set(self._visited)

    def _sequence(self, node: Node) -> None:
        for child, following in zip_longest(node.children, node.children[1:]):
            if following and not are_apart(self._source, child, following):
                self._judge.unclear(SPLIT)
            if child.type == "comment":
                if self._source[: child.start_byte].removesuffix("\\\n")[-1:] not in " \t\n;":
                    self._judge.unclear(SPLIT)
            elif child.is_named:
                is_certain = node.type == "program" and not (following and following.type == "&")
                if is_certain and child.type == "variable_assignment":
                    self._on_variable_assignment(child, is_certain=True)
                else:
                    self._visit(child)
                if is_certain and child.type == "command":
                    self._visited = set(self._cwds)
                self._cwds = set(self._visited)
            elif child.type not in _TOKENS:
                self._judge.unclear("its syntax is not understood")

    def _on_list(self, node: Node) -> None:
        links = [node]  # a long chain leans left, and is no deeper for that
        while links[-1].children[0].type == "list":
            links.append(links[-1].children[0])
        self._visit(links[-1].children[0])
        for link in reversed(links):
            self._require_gaps(link, across_lines=True)
            is_alternative = any(child.type == "||" for child in link.children)
            for child in link.named_children[1:]:
                self._cwds = set(self._visited) if is_alternative else self._cwds
                if child.type != "comment":
                    self._visit(child)
            self._cwds = set(self._visited) if is_alternative else self._cwds

    def _on_pipeline(self, node: Node) -> None:
        self._require_gaps(node, across_lines=True)
        fed: Listed = ()
        for child in node.children:
            if child.is_named and child.type != "comment":
                self._fed = fed if child.type == "command" else ()
                self._visit(child)
                fed, self._fed = self._listed, ()
                self._cwds = set(self._visited)
            elif child.type == "|&":
                fed = ()

    def _on_negated_command(self, node: Node) -> None:
        self._require_gaps(node)
        for child in node.named_children:
            self._visit(child)
        self._cwds = set(self._visited)

    def _on_redirected_statement(self, node: Node) -> None:
        self._require_gaps(node)
        listed: Listed = ()
        for child in node.named_children:
            if child.type in REDIRECTS:
                self._redirect(child)
                listed = listed if self._text(child) == "2>/dev/null" else ()
            else:
                self._visit(child)
                listed = self._listed
        self._listed = listed

    def _on_for_statement(self, node: Node) -> None:
        name, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
        values = node.children_by_field_name("value")
        if not (name and body and values and node.children[0].type == "for"):
            self._unfollowed(node)
            return
        self._require_gaps(node, across_lines=True)
        self._judge.assignment(variable := self._text(name))
        words = [word for cwd in self._cwds for value in values for word in self._words(value, cwd)]
        texts = [None if word.kind in ("unknown", "found") else word.text for word in words]
        if self._loops:
            self._judge.doubt("a loop in a loop")
        self._loops += 1
        for text in texts if 0 < len(texts) <= _MOST_LOOP_VALUES and self._loops == 1 else [None]:
            self._variables[variable] = text
            self._visit(body)
        self._loops -= 1
        self._variables[variable] = None

    def _on_variable_assignment(self, node: Node, *, is_certain: bool = False) -> None:
        name, value = self._assignment(node)
        self._judge.assignment(name)
        self._variables[name] = value if is_certain else None
        if self._loops:
            self._judge.doubt("an assignment in a loop")

    def _on_command(self, node: Node) -> None:
        self._require_gaps(node)
        fed, self._fed = self._fed, ()
        assigned, arguments = [], list[Node]()
        for child in node.children:
            if child.type in REDIRECTS:
                self._redirect(child)
                fed = ()
            elif child.type == "variable_assignment" and not arguments:
                assigned.append(self._assignment(child)[0])
            else:
                arguments.append(child)
        self._run(arguments, assigned, fed)

    def _on_test_command(self, node: Node) -> None:
        leaves, waiting = [], list(reversed(node.children))
        while waiting:
            if (child := waiting.pop()).type in ("unary_expression", "binary_expression"):
                waiting += reversed(child.children)
            else:
                leaves.append(child)
        gaps = [self._source[left.end_byte : right.start_byte] for left, right in pairwise(leaves)]
        if all(gap and not gap.strip(" ") for gap in gaps) and not any(
            re.fullmatch(r"[<>&|()]+|=~", self._text(leaf)) or "expression" in leaf.type for leaf in leaves
        ):
            self._run(leaves, [], ())
        elif self._source.startswith("[[", node.start_byte):
            self._unfollowed(node)
        else:  # to bash, a > in here is a redirection
            self._judge.unclear("its test is not understood")

    def _run(self, arguments: list[Node], assigned: list[str], fed: Listed) -> None:
        ends, listed = set(), list[Listed]()
        for cwd in sorted(self._cwds):
            words = [word for argument in arguments for word in self._words(argument, cwd)]
            if words[:1] == [Word("cd")] and len(words) == 2 and not assigned and not self._loops:
                ends.add(self._judge.enter(words[1], cwd) or cwd)
                listed.append(())
            else:
                listed.append(self._judge.program(words, cwd, assigned, fed))
                ends.add(cwd)
        self._cwds, self._visited = ends, self._visited | ends
        self._listed = listed[0] if len(listed) == 1 else ()

    def _assignment(self, node: Node) -> tuple[str, str | None]:
        match = re.match(r"([A-Za-z_]\w*)=(?!\()", self._text(node), re.ASCII)
        if not match:
            self._unfollowed(node)
            return "", None
        self._require_edges(node)
        values = {
            self._expander(node, cwd).value(node.start_byte + match.end(), node.end_byte)
            for cwd in self._cwds
        }
        return match[1], values.pop() if len(values) == 1 else None

    def _redirect(self, node: Node) -> None:
        if node.type == "heredoc_redirect":
            self._heredoc(node)
            return
        self._require_gaps(node)
        operator = next((child.type for child in node.children if not child.is_named), "")
        targets = [child for child in node.named_children if child.type != "file_descriptor"]
        if len(targets) > 1 or (targets and operator.endswith("-")):
            self._judge.unclear("it has arguments after a redirection")
        for cwd in sorted(self._visited):  # the tree does not say which command of a list this belongs to
            for target in (word for each in targets for word in self._words(each, cwd)):
                is_copy = (
                    operator in (">&", "<&") and target.kind == "plain" and target.text in ("0", "1", "2")
                )
                if operator != "<<<" and not is_copy:
                    self._judge.redirection(target, cwd, writes=operator != "<")

    def _heredoc(self, node: Node) -> None:
        heredoc = read_heredoc(self._source, node)
        for child in heredoc.rest_of_line:
            self._cwds = set(self._visited)
            self._visit(child)
        for cwd in sorted(self._visited):
            self._expander(node, cwd).scan_text(heredoc.expanded.start, heredoc.expanded.stop)

    def _words(self, node: Node, cwd: Path) -> list[Word]:
        self._judge.spend()
        self._require_edges(node)
        try:
            words = self._expander(node, cwd).words(node.start_byte, node.end_byte)
        except UnclearError as error:
            self._judge.unclear(str(error))
            self._unfollowed(node)
            return [Word(self._text(node), "unknown")]
        if node.type == "command_substitution" and node.named_child_count == 1 and self._listed:
            return [Word(self._text(node), "found", self._listed, may_split=True)]
        return words

    def _expander(self, node: Node, cwd: Path) -> Expander:
        def substitute(at: int) -> int:
            inner = substitution_at(self._source, node, at)
            with self._apart():
                self._cwds = {cwd}
                self._depth += 1
                self._sequence(inner)
                self._depth -= 1
            return inner.end_byte

        return Expander(
            self._source,
            cwd,
            self._judge.view,
            self._variables,
            self._judge.variable,
            self._judge.doubt,
            substitute,
        )

    @contextmanager
    def _apart(self) -> Iterator[None]:
        """In a subshell, whose folder is its own."""
        cwds, visited = set(self._cwds), set(self._visited)
        self._visited = set(cwds)
        try:
            yield
        finally:
            self._cwds, self._visited = cwds, visited

    def _require_edges(self, node: Node) -> None:
        if not has_true_edges(self._source, node):
            self._judge.unclear(SPLIT)

    def _require_gaps(self, node: Node, *, across_lines: bool = False) -> None:
        if not has_blank_gaps(self._source, node, across_lines=across_lines):
            self._judge.unclear(SPLIT)

    def _text(self, node: Node) -> str:
        return text_of(self._source, node)
