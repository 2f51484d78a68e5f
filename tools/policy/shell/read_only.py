"""Proves that one use of a program only reads, by the rules in readers.toml."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tools.policy.shell.concerns import as_code
from tools.policy.shell.flags import ParsedArguments
from tools.policy.shell.paths import PathChecker
from tools.policy.shell.rules import ReaderRule, built_in_rules
from tools.policy.shell.words import Word

_MAX_SCRIPT_CHARS = 4_000
_MAX_SUBCOMMAND_WORDS = 4
_SIMPLE_GLOB = re.compile(r"[\w*.-]+")
# With one of these flags, a search also opens files that match none of its name patterns.
_WIDENING_FLAGS = frozenset({"--exclude", "--iglob"})


@dataclass(frozen=True)
class ReadOnlyUse:
    """A use of a program that fits a rule. Its paths remain to be checked."""

    rule: ReaderRule
    flag_files: list[Word]  # The files that are given to flags, as in `grep -f FILE`.
    paths: list[Word]
    is_recursive: bool
    name_patterns: tuple[str, ...]  # If there are any, only files that match one are opened in folders.


def match_read_only_use(name: str, arguments: Sequence[Word]) -> ReadOnlyUse | str | None:
    """Fit a command to the read-only rules for its program, trying the longest subcommand first.

    Returns the use if a rule fits, an objection if none does, and None if no rule is about such a use.
    """
    objection = None
    for count in range(min(len(arguments), _MAX_SUBCOMMAND_WORDS), -1, -1):
        subcommand = arguments[:count]
        if any(word.kind != "plain" or " " in word.text for word in subcommand):
            continue

        key = " ".join([name, *(word.text for word in subcommand)])
        for rule in built_in_rules().readers.get(key, ()):
            result = _match_rule(rule, arguments[count:])
            if isinstance(result, ReadOnlyUse):
                return result
            if result:
                objection = f"{as_code(key)} {result}"
    return objection


def check_read_paths(use: ReadOnlyUse, cwd: Path, checker: PathChecker, *, is_git: bool) -> tuple[Path, ...]:
    """Check every path that a read-only use reads, and return those of its operands that raise no concern."""
    for word in use.flag_files:
        checker.check_read(word, cwd)

    opens = use.rule.operands != "names"
    operands = use.paths
    if not operands and (is_git or use.is_recursive or not opens):
        operands = [Word(".")]

    readable: list[Path] = []
    for word in operands:
        if word.kind == "found":
            checker.check_found_files(word, opens=opens)
        elif path := checker.check_read(word, cwd, opens=opens):
            readable.append(path)
        if is_git and ":" in word.text and opens:  # `COMMIT:FILE` names a file as it was in some commit.
            checker.check_read(Word(word.text.rpartition(":")[2] or "."), cwd)

    if use.is_recursive:
        folders = readable
        # To git, what looks like a path but does not exist may be a revision or a pattern.
        if is_git and not all(checker.context.view.kind(path) for path in readable):
            folders = [checker.resolve(".", cwd) or cwd]
        checker.check_recursive_read(
            folders, follows_links=use.rule.follows_links, name_patterns=use.name_patterns
        )
    return tuple(readable)


def _match_rule(rule: ReaderRule, words: Sequence[Word]) -> ReadOnlyUse | str | None:
    """Return the use if `words` fit `rule`, an objection if not, and None if the rule is for another use."""
    parsed = rule.flags.parse(words)
    if rule.needs and not parsed.values_of(rule.needs):
        return None
    if parsed.unknown_flags:
        return _objection_to(parsed.unknown_flags[0])

    scripts, operands = _split_off_scripts(rule, parsed)
    if word := _first_unpredictable_word(rule, [*parsed.flag_values, *scripts], operands):
        return f"is given {as_code(word.text)}, which cannot be told in advance"
    if word := _first_disallowed_word(rule, words, scripts, operands):
        return _objection_to(word.text)
    if _may_have_too_many_operands(rule, parsed, operands):
        return _objection_to(operands[-1].text)

    paths = []
    if rule.operands in ("names", "files", "trees"):
        # Where a glob is a flag's value, its further matches become operands.
        paths = [*operands, *(word for word in parsed.flag_values if word.kind == "matched")]
    return ReadOnlyUse(
        rule,
        flag_files=parsed.values_of(rule.flags.files),
        paths=paths,
        is_recursive=rule.operands == "trees" or bool(parsed.values_of(rule.recursive)),
        name_patterns=_reliable_name_patterns(rule, parsed),
    )


def _objection_to(argument: str) -> str:
    return f"with {as_code(argument)} is not known to be read-only"


def _split_off_scripts(rule: ReaderRule, parsed: ParsedArguments) -> tuple[list[Word], list[Word]]:
    """Return the scripts or patterns given to a program such as sed or grep, and its other operands."""
    if rule.script_flags is None:
        return [], parsed.operands
    scripts = parsed.values_of(rule.script_flags)
    if scripts or not parsed.operands:
        return scripts, parsed.operands

    script = parsed.operands[0]
    if script.kind == "plain":
        return [script], parsed.operands[1:]
    return [script], parsed.operands  # It may turn out to be a file as well.


def _first_unpredictable_word(rule: ReaderRule, values: list[Word], operands: list[Word]) -> Word | None:
    """Find a word that could change the use: an unknown one may be a flag, and a glob may give several."""
    text_matters = bool(rule.script_form or rule.never)
    for word in values:
        if word.is_placeholder or (word.kind == "matched" and text_matters):
            return word
    if rule.operands == "anything":
        return None
    return next((word for word in operands if word.kind == "unknown"), None)


def _first_disallowed_word(
    rule: ReaderRule, words: Sequence[Word], scripts: list[Word], operands: list[Word]
) -> Word | None:
    """Find a script or operand that lacks the form that `rule` requires, or a word that it bans."""
    for form, candidates in ((rule.script_form, scripts), (rule.operand_form, operands)):
        if not form:
            continue
        for word in candidates:
            if len(word.text) > _MAX_SCRIPT_CHARS or not re.fullmatch(form, word.text):
                return word

    if rule.never:
        for word in words:
            if len(word.text) > _MAX_SCRIPT_CHARS or re.search(rule.never, word.text):
                return word
    return None


def _may_have_too_many_operands(rule: ReaderRule, parsed: ParsedArguments, operands: list[Word]) -> bool:
    """Whether the program may get an operand too many, such as the one that `uniq` would write to."""
    if rule.max_operands is None:
        return False
    if len(operands) > rule.max_operands or any(word.kind == "found" for word in operands):
        return True
    # Some versions of a program take a flag that follows an operand for another operand.
    return rule.max_operands == 1 and parsed.has_flag_after_operand


def _reliable_name_patterns(rule: ReaderRule, parsed: ParsedArguments) -> tuple[str, ...]:
    """Return the globs that limit which files are opened, or none if they cannot be relied on."""
    patterns = tuple(word.text for word in parsed.values_of(rule.only))
    if parsed.values_of(_WIDENING_FLAGS) or not all(_SIMPLE_GLOB.fullmatch(text) for text in patterns):
        return ()
    return patterns
