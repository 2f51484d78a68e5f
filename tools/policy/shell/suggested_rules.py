"""Works out the rule that answering "always" would store for a command, such as `npm test`."""

import re
from pathlib import Path

from tools.policy.shell.concerns import CommandPrefix
from tools.policy.shell.paths import PathChecker
from tools.policy.shell.rules import built_in_rules, find_wrapper, name_with_subcommand, program_name
from tools.policy.shell.words import Word

_SUBCOMMAND = re.compile(r"[a-z][\w:-]*")


def suggest_rule(words: list[Word], cwd: Path, checker: PathChecker) -> CommandPrefix:
    """Return the program with its subcommand or script, or nothing if that would allow too much."""
    wrapper, wrapped = find_wrapper(words)
    if wrapper and wrapper.kind == "launcher":
        if not wrapped or not _is_plain_operand(wrapped[0]):
            return ()
        wrapped_rule = suggest_rule(wrapped, cwd, checker)
        launcher = [word.text for word in words[: -len(wrapped)]]
        return (*launcher, *wrapped_rule) if wrapped_rule else ()

    length = _rule_length(words, cwd, checker)
    kept = words[:length]
    if len(kept) < length or not all(_is_plain_operand(word) for word in kept):
        return ()
    return tuple(word.text for word in kept)


def _rule_length(words: list[Word], cwd: Path, checker: PathChecker) -> int:
    """Return how many of a command's words its rule keeps. With 0, no rule is suggested."""
    rules = built_in_rules()
    name = program_name(words[0].text)
    with_subcommand = name_with_subcommand(words)
    if with_subcommand in rules.grant_lengths:
        return rules.grant_lengths[with_subcommand]
    if with_subcommand in rules.readers:  # All that such a rule would add is the unsafe uses.
        return 0
    if name in rules.grant_lengths:
        return rules.grant_lengths[name]
    if name in rules.readers or name in rules.writers or name in rules.wrappers:
        return 0

    if len(words) == 1 or words[1].text.startswith("-"):
        return 0
    first_argument = words[1].text
    is_subcommand = _SUBCOMMAND.fullmatch(first_argument) and not checker.exists(first_argument, cwd)
    return 2 if is_subcommand else 1


def _is_plain_operand(word: Word) -> bool:
    return word.kind == "plain" and not word.text.startswith("-")
