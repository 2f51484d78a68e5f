"""The built-in rules, which are data in the TOML files beside this one, and the matching of any rule."""

import fnmatch
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal

from tools.policy.shell.words import Word

_SYNONYMS = {"-R": "-r", "--recursive": "-r", "--force": "-f"}


@dataclass(frozen=True)
class Flags:
    """The flags that a program is known to take. In the data, `-abc` stands for `-a -b -c`."""

    switches: frozenset[str] = frozenset()  # `*` for all; a long one may have an =value
    values: frozenset[str] = frozenset()  # followed by text
    files: frozenset[str] = frozenset()  # followed by a file that is read
    whole_words: bool = False  # as for find, where -name is one flag

    def split(self, words: Sequence[Word], *, to_first_operand: bool = False) -> "Arguments":
        found, rest = Arguments(), list(reversed(words))
        while rest:
            word = rest.pop()
            if word.text == "--" and not self.whole_words:
                found.operands += reversed(rest)
                break
            if word.kind in ("unknown", "found") or word.text == "-" or not word.text.startswith("-"):
                found.operands.append(word)
                if to_first_operand:
                    found.operands += reversed(rest)
                    break
            else:
                found.has_late_flags |= bool(found.operands)
                self._take(word, rest, found)
        return found

    def _take(self, word: Word, rest: list[Word], found: "Arguments") -> None:
        if self.whole_words or word.text.startswith("--"):
            name, equals, value = word.text.partition("=")
            choices = [(name, value if equals else None)]
        else:
            choices = [(f"-{char}", word.text[at + 1 :] or None) for at, char in enumerate(word.text) if at]
        for name, attached in choices:
            if name in self.values or name in self.files:
                given = Word(attached) if attached is not None else rest.pop() if rest else Word("")
                found.given.append((name, given))
                return
            is_number = name[1:].isdigit() and "-#" in self.switches
            if name not in self.switches and "*" not in self.switches and not is_number:
                found.unknown.append(name)
            found.given.append((name, Word("")))
        if word.kind == "matched":  # it may not be there at all, and the next would be taken otherwise
            found.unknown.append(word.text)


@dataclass
class Arguments:
    given: list[tuple[str, Word]] = field(default_factory=list)
    operands: list[Word] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    has_late_flags: bool = False

    def values_of(self, flags: frozenset[str]) -> list[Word]:
        return [value for name, value in self.given if name in flags]


@dataclass(frozen=True)
class Reader:
    """A program that changes nothing if it is used in these ways. readers.toml explains the fields."""

    flags: Flags
    operands: Literal["text", "anything", "names", "files", "trees"] = "text"
    most_operands: int | None = None
    operand_form: str = ""
    script_flags: frozenset[str] | None = None
    script_form: str = ""
    never: str = ""
    recursive: frozenset[str] = frozenset()
    only: frozenset[str] = frozenset()
    needs: frozenset[str] = frozenset()
    follows_links: bool = False
    prints_names: bool = False
    passes_names: bool = False
    runs_project_code: bool = False


@dataclass(frozen=True)
class Wrapper:
    """A program that runs the command given to it."""

    flags: Flags
    skips: int = 0  # operands before the command
    kind: Literal["plain", "env", "xargs", "shell", "eval", "privileged", "launcher"] = "plain"


@dataclass(frozen=True)
class Risk:
    kind: Literal["network", "escapes", "discards", "forbidden"]
    reason: str
    patterns: tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Rules:
    readers: dict[str, list[Reader]]  # by program, or program and subcommands
    wrappers: dict[str, Wrapper]
    risks: dict[str, list[tuple[Risk, tuple[str, ...]]]]  # by program
    writers: frozenset[str]
    grant_words: dict[str, int]


def read_rule_file(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8"))


@cache
def built_in() -> Rules:
    programs = read_rule_file("programs")
    rules = Rules({}, {}, {}, frozenset(programs["writers"]["programs"]), {})
    for table in read_rule_file("readers")["reader"]:
        sets = {
            key: _flag_set(table[key])
            for key in ("script_flags", "recursive", "only", "needs")
            if key in table
        }
        plain: dict[str, Any] = {
            key: table[key] for key in Reader.__annotations__ if key in table and key != "flags"
        }
        plain.update(sets)
        for name in table["programs"]:
            rules.readers.setdefault(name, []).append(Reader(_flags(table), **plain))
    for table in programs["wrapper"]:
        wrapper = Wrapper(_flags(table), table.get("skips", 0), table.get("kind", "plain"))
        rules.wrappers.update(dict.fromkeys(table["programs"], wrapper))
    for table in programs["risk"]:
        risk = Risk(table["kind"], table["reason"], tuple(tuple(p.split()) for p in table["commands"]))
        for pattern in risk.patterns:
            for program in pattern[0].split("|"):
                rules.risks.setdefault(program, []).append((risk, (program, *pattern[1:])))
    for table in programs["grant"]:
        rules.grant_words.update(dict.fromkeys(table["programs"], table["words"]))
    return rules


def program_name(word: str) -> str:
    """The name that rules know a program by: `/usr/bin/python3.12` is `python`."""
    name = word.rpartition("/")[2].lower().removesuffix(".exe")
    return re.sub(r"^(python|pip|mkfs)(?:[\d.]+|\.\w+)$", r"\1", name)


def begins_with(rule: Sequence[str], words: Sequence[Word]) -> bool:
    """The strict match, for rules that allow."""
    start = words[: len(rule)]
    return [word.text for word in start] == list(rule) and all(word.kind == "plain" for word in start)


def resembles(rule: Sequence[str], words: Sequence[Word], *, guess: bool = False) -> bool:
    """The loose match, for rules that restrict: flags count anywhere, and others may come in between.

    In a rule, `|` parts alternatives and `*` is any text. With `guess`, an unknown word may be anything.
    """

    def fits(pattern: str, text: str) -> bool:
        return any(fnmatch.fnmatchcase(text, choice) for choice in pattern.split("|"))

    if not fits(program_name(rule[0]), program_name(words[0].text)):
        return False
    has_unknown = guess and any(word.kind in ("unknown", "found") for word in words[1:])
    flags = {flag for word in words[1:] for flag in _spellings(word.text)}
    flags |= {_SYNONYMS[flag] for flag in flags & _SYNONYMS.keys()}
    for wanted in (part for part in rule[1:] if part.startswith("-")):
        is_bundle = re.fullmatch(r"-[A-Za-z]{2,}", wanted)
        needed = [f"-{char}" for char in wanted[1:]] if is_bundle else [wanted]
        if not has_unknown and not all(any(fits(each, flag) for flag in flags) for each in needed):
            return False
    waiting, may_be_value = [part for part in rule[1:] if not part.startswith("-")], False
    for word in words[1:]:
        if not waiting or (guess and word.kind in ("unknown", "found")):
            return True
        if fits(waiting[0], word.text) and not word.text.startswith("-"):
            waiting.pop(0)
        elif not word.text.startswith("-") and not may_be_value and len(waiting) == len(_operands(rule)):
            return False  # another subcommand
        may_be_value = word.text.startswith("-")
    return not waiting


def _operands(rule: Sequence[str]) -> list[str]:
    return [part for part in rule[1:] if not part.startswith("-")]


def _spellings(text: str) -> list[str]:
    if text.startswith("--"):
        return [text, text.partition("=")[0]]
    return [text, *(f"-{char}" for char in text[1:20])] if text.startswith("-") else []


def _flags(table: dict[str, Any]) -> Flags:
    whole = table.get("whole_words", False)
    switches, values, files = (_flag_set(table.get(key, ""), whole) for key in ("flags", "values", "files"))
    return Flags(switches, values, files, whole)


def _flag_set(text: str, whole_words: bool = False) -> frozenset[str]:
    flags = set()
    for word in text.split():
        is_bundle = re.match(r"-[^-]", word) and not whole_words
        flags.update([f"-{char}" for char in word[1:]] if is_bundle else [word])
    return frozenset(flags)
