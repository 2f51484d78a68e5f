"""Turns one word of a command into the arguments that the shell would make of it, or admits that it cannot.

The parser says where words and substitutions are. What is in them is read again here, by bash's rules, so
that text which the parser took for plain cannot hide anything.
"""

import fnmatch
import glob
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tools.workspace.file_view import FileView

SPLIT = "the shell may split it into other words than it seems to have"

_MOST_WORDS = 5_000
_MOST_BRACKETS = 20
_MOST_FOLDERS_LISTED = 500
_NAME = r"[A-Za-z_]\w*"
_VARIABLE = re.compile(rf"\$(?:({_NAME})|\{{({_NAME})(?::\?)?\}})", re.ASCII)
# Expansions that only ever give text. Any other can assign, or evaluate what a variable holds.
_HARMLESS = re.compile(
    rf"""\$(?: [?$\#!\d@*-] | \(\([\d\s+*/%()-]*?\)\)(?!\)) | '(?:[^'\\]|\\[^'])*'
    | \{{\#?({_NAME})(?:(?::?[-+]|%%?|\#\#?|//?)[\w ./*,:=-]*)?\}} )""",
    re.ASCII | re.VERBOSE,
)
_OPAQUE = re.compile(
    r"\$\{[^{}`$'\"\\\n()]*\}|\$\(\((?:[\w +*/%<>=!-]|\$\w)*\)\)", re.ASCII
)  # but no command
_BRACES = re.compile(r"\\.|\{((?:[^{}\\]|\\.)*)\}", re.DOTALL)
_SPLITS = re.compile(r"[\s*?\[\\]")
_WILD = re.compile(r"\\(.)|(\[[!^]?\]?(?:[^\]\\]|\\.)*\]|[*?])|(.)", re.DOTALL)


class UnclearError(Exception):
    """The command cannot be taken apart with any certainty."""


@dataclass(frozen=True, slots=True)
class Word:
    """`matched` comes from a pattern, and may be one too many. `found` is any file `within` some folders."""

    text: str
    kind: Literal["plain", "matched", "found", "unknown"] = "plain"
    within: tuple[Path, ...] = ()
    may_split: bool = False


@dataclass(frozen=True)
class Expander:
    source: str  # the whole command
    cwd: Path
    view: FileView
    variables: Mapping[str, str | None]  # None: not known
    on_variable: Callable[[str], None]
    on_doubt: Callable[[str], None]
    on_substitution: Callable[[int], int]  # judges the one that begins here, and says where it ends

    def words(self, start: int, end: int) -> list[Word]:
        unknown = [Word(self.source[start:end], "unknown")]
        pattern = self._pattern(start, end)
        patterns = None if pattern is None else _without_braces(pattern)
        if patterns is None:
            return unknown
        if not pattern and not re.search("['\"]", self.source[start:end]):
            return []
        words: list[Word] = []
        for each in patterns:
            expanded = self._at_home(each)
            matches = None if expanded is None else self._matches(expanded)
            if matches is None or len(words := words + matches) > _MOST_WORDS:
                return unknown
        return words

    def value(self, start: int, end: int) -> str | None:
        """What an assignment of this text stores."""
        pattern = self._pattern(start, end)
        return None if pattern is None or "~" in pattern else _literal(pattern)

    def scan_text(self, start: int, end: int) -> None:
        """Look through text that is expanded as if in double quotes, as a here-document's is."""
        while start < end:
            if self.source[start] in "$`":
                _, start = self._expansion(start, is_quoted=True)
            else:
                start += 1 + (self.source[start] == "\\")

    def _pattern(self, at: int, end: int) -> str | None:
        """The word with a backslash before each character that was quoted. None if a part is not known."""
        source, pieces, is_quoted = self.source, list[str | None](), False
        while at < end:
            char, following = source[at], source[at + 1 : at + 2]
            piece: str | None
            if char == "\\" and (not is_quoted or following in '$`"\\\n'):
                piece, at = "" if following == "\n" else _quoted(following or "\\"), at + 2
            elif char == '"':
                piece, at, is_quoted = "", at + 1, not is_quoted
            elif char == "'" and not is_quoted:
                if (close := source.find("'", at + 1, end)) < 0:
                    raise UnclearError("a quote is not closed")
                piece, at = _quoted(source[at + 1 : close]), close + 1
            elif char in "$`" or (char in "<>" and following == "(" and not is_quoted):
                piece, at = self._expansion(at, is_quoted)
            elif not is_quoted and char in " \t\n;&|()<>":
                raise UnclearError(SPLIT)
            else:
                piece, at = _quoted(char) if is_quoted else char, at + 1
            pieces.append(piece)
        if is_quoted or at > end:
            raise UnclearError(SPLIT)
        return None if None in pieces else "".join(filter(None, pieces))

    def _expansion(self, at: int, is_quoted: bool) -> tuple[str | None, int]:
        source = self.source
        if source.startswith("$\\\n", at) or (source.startswith('$"', at) and not is_quoted):
            raise UnclearError("it has an expansion that is not understood")
        if match := _VARIABLE.match(source, at):
            self.on_variable(name := match[1] or match[2])
            value = str(self.cwd) if name == "PWD" else self.variables.get(name)
            splits = not is_quoted and _SPLITS.search(value or "")
            is_cut = source.startswith("\\\n", match.end())  # the name goes on
            return None if value is None or splits or is_cut else _quoted(value), match.end()
        if (match := _HARMLESS.match(source, at)) and not (is_quoted and source[at + 1] == "'"):
            self.on_variable(match[1] or "")
            return None, match.end()
        if match := _OPAQUE.match(source, at):
            self.on_doubt(f"the expansion {match[0][:60]}")
            return None, match.end()
        if source.startswith(("${", "$[", "$(("), at):
            raise UnclearError("it has an expansion that could run or assign something")
        if source[at] == "$" and not source.startswith("$(", at):
            if source.startswith("$'", at) and not is_quoted:
                raise UnclearError("it has quoting that is not understood")
            return _quoted("$"), at + 1
        end = self.on_substitution(at)
        if source[at] in "<>":
            return _quoted("/dev/stdin"), end  # a pipe, and its other end has been judged
        folder = self.cwd if source[at:end] in ("$(pwd)", "`pwd`") else None
        if source[at:end] == "$(git rev-parse --show-toplevel)" and (real := self.view.resolve(self.cwd)):
            folder = next((each for each in (real, *real.parents) if self.view.kind(each / ".git")), None)
        return _quoted(str(folder)) if folder and (
            is_quoted or not _SPLITS.search(str(folder))
        ) else None, end

    def _at_home(self, pattern: str) -> str | None:
        home = self.variables.get("HOME")
        if pattern == "~" or pattern.startswith("~/"):
            return None if home is None else _quoted(home) + pattern[1:]
        return None if re.match(r"~|\w+=(?:.*:)?~", pattern) else pattern

    def _matches(self, pattern: str) -> list[Word] | None:
        if re.sub(r"(?s)\\.", "", pattern).count("[") > _MOST_BRACKETS:
            return None
        if not any(wild for _, wild, _ in _WILD.findall(pattern)):
            return [Word(_literal(pattern))]
        if "[:" in pattern or "[=" in pattern or "[." in pattern:
            return None
        paths, listed = [""], 0
        for number, segment in enumerate(pattern.replace("\\/", "/").split("/")):
            paths, pieces = [path + "/" * bool(number) for path in paths], _WILD.findall(segment)
            if not any(wild for _, wild, _ in pieces):
                paths = [path + _literal(segment) for path in paths]
                continue
            if (listed := listed + len(paths)) > min(_MOST_FOLDERS_LISTED, self.view.most_folders):
                return None
            # A set of characters is taken for any character, as what it means depends on the locale.
            wanted = "".join(("*" if w == "*" else "?") if w else glob.escape(q or c) for q, w, c in pieces)
            paths = [path + name for path in paths for name in self._names(path, wanted)]
        texts = sorted(paths) + [_literal(pattern)] * (not paths or "[" in pattern)
        return [Word(text, "matched") for text in texts]

    def _names(self, folder: str, wanted: str) -> list[str]:
        names = [name for name, _ in self.view.entries(self.cwd / folder)] + [".", ".."]
        return [
            name
            for name in names
            if (wanted.startswith(".") or not name.startswith("."))
            and any(fnmatch.fnmatchcase(form, wanted) for form in {name, _bytewise(name)})
        ]


def _quoted(text: str) -> str:
    return re.sub(r"(?s)\W", r"\\\g<0>", text)


def _literal(pattern: str) -> str:
    return re.sub(r"(?s)\\(.)", r"\1", pattern)


def _bytewise(name: str) -> str:
    return name if name.isascii() else name.encode(errors="surrogateescape").decode("latin-1")


def _without_braces(pattern: str) -> list[str] | None:
    """`a{b,c}` as `ab` and `ac`. None for ranges, nesting and other forms that are not worth following."""
    bare = re.sub(r"(?s)\\.", "_", pattern)
    if "{" not in bare or ("," not in bare and ".." not in bare):
        return [pattern]
    groups = [match for match in _BRACES.finditer(pattern) if match[1] is not None]
    if len(groups) != 1 or bare.count("{") != 1 or bare.count("}") != 1 or "\\," in groups[0][1]:
        return None
    (group,) = groups
    if "," not in group[1]:
        return None if ".." in group[1] else [pattern]
    choices = [pattern[: group.start()] + each + pattern[group.end() :] for each in group[1].split(",")]
    return None if "" in choices or "\\\\" in group[1] else choices
