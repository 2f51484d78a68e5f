"""Proves that one use of a program only reads, by the rules in readers.toml."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tools.policy.rules import Reader, built_in
from tools.policy.shell.concerns import quote
from tools.policy.shell.paths import PathJudge
from tools.policy.shell.words import Word

_LONGEST_SCRIPT = 4_000
_WIDENING = frozenset({"--exclude", "--iglob"})  # beside which a file that matches no pattern is read


@dataclass(frozen=True)
class Reading:
    """A use that fits a rule, if its paths are in order."""

    reader: Reader
    files: list[Word]  # given to flags
    paths: list[Word]
    is_recursive: bool
    only: tuple[str, ...]  # if given, patterns for the only names that are opened in folders


def find_reading(name: str, arguments: Sequence[Word]) -> Reading | str | None:
    """The rule that fits; else what is wrong with this use; or None if the program is no reader at all."""
    fault = None
    for count in range(min(len(arguments), 4), -1, -1):
        if any(word.kind != "plain" or " " in word.text for word in arguments[:count]):
            continue
        key = " ".join([name, *(word.text for word in arguments[:count])])
        for reader in built_in().readers.get(key, ()):
            if isinstance(fit := _fit(reader, arguments[count:]), Reading):
                return fit
            if fit:
                fault = f"{quote(key)} {fit}"
    return fault


def check_paths(reading: Reading, cwd: Path, judge: PathJudge, *, is_git: bool) -> tuple[Path, ...]:
    """Returns the operands that are in the workspace."""
    reader, inside = reading.reader, list[Path]()
    opens = reader.operands != "names"
    for word in reading.files:
        judge.read(word, cwd)
    for word in reading.paths or [Word(".")] * (is_git or reading.is_recursive or not opens):
        if word.kind == "found":
            judge.read_found(word, opens=opens)
        elif path := judge.read(word, cwd, opens=opens):
            inside.append(path)
        if is_git and ":" in word.text and opens:  # a file as it was in some commit
            judge.read(Word(word.text.rpartition(":")[2] or "."), cwd)
    if reading.is_recursive:  # to git, what looks like a path may be a revision or a pattern
        folders = (
            [judge.resolve(".", cwd) or cwd]
            if is_git and not all(map(judge.around.view.kind, inside))
            else inside
        )
        judge.read_within(folders, follows_links=reader.follows_links, only=reading.only)
    return tuple(inside)


def _fit(reader: Reader, words: Sequence[Word]) -> Reading | str:
    """An empty string says that the rule is for some other use."""
    found = reader.flags.split(words)
    operands = list(found.operands)
    if reader.needs and not found.values_of(reader.needs):
        return ""
    if found.unknown:
        return f"with {quote(found.unknown[0])} is not known to be read-only"
    scripts = found.values_of(reader.script_flags or frozenset())
    if reader.script_flags is not None and not scripts and operands:
        scripts = [operands[0]]
        operands = operands[operands[0].kind == "plain" :]
    values = [value for _, value in found.given]
    # A word that is not known may be a flag, and a pattern may give more words than one.
    loose = [
        word
        for word in (*values, *scripts)
        if word.kind != "plain" and (word.kind != "matched" or reader.script_form or reader.never)
    ]
    loose += [word for word in operands if word.kind == "unknown" and reader.operands != "anything"]
    if loose:
        return f"is given {quote(loose[0].text)}, which cannot be told in advance"
    if fault := _fault_in_text(reader, words, scripts, operands):
        return fault
    most = reader.most_operands
    has_several = any(word.kind == "found" for word in operands) or (found.has_late_flags and most == 1)
    if most is not None and (len(operands) > most or has_several):
        return f"with {quote(operands[-1].text)} is not known to be read-only"

    takes_paths = reader.operands in ("names", "files", "trees")
    paths = [*operands, *(word for word in values if word.kind == "matched")] if takes_paths else []
    is_recursive = reader.operands == "trees" or bool(found.values_of(reader.recursive))
    only = tuple(word.text for word in found.values_of(reader.only))
    is_simple = all(re.fullmatch(r"[\w*.-]+", text) for text in only) and not found.values_of(_WIDENING)
    return Reading(reader, found.values_of(reader.flags.files), paths, is_recursive, only * is_simple)


def _fault_in_text(reader: Reader, words: Sequence[Word], scripts: list[Word], operands: list[Word]) -> str:
    checks = [(reader.script_form, scripts, False), (reader.operand_form, operands, False)]
    for pattern, given, is_bad in [*checks, (reader.never, list(words), True)]:
        for word in given if pattern else ():
            match = re.search if is_bad else re.fullmatch
            if len(word.text) > _LONGEST_SCRIPT or bool(match(pattern, word.text)) == is_bad:
                return f"with {quote(word.text)} is not known to be read-only"
    return ""
