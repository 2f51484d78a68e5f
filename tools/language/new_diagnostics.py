"""Finds the errors that a change introduced: those of the text after it, less those of the text before."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tools.base.file_watcher import WatchedChanges
from tools.language.diagnostics import CodeProblem, can_pull_diagnostics, problems_in_open_documents
from tools.language.file_texts import FileTexts
from tools.language.server import LanguageServer

_HEADER_SUFFIXES = (".h", ".hh", ".hpp")
_POSITION_IN_MESSAGE = re.compile(r"\blines? \d+|:\d+:\d+")  # Such as "line 12" or ":12:5".
_IDENTIFIER = re.compile(r"[\w$]+")


@dataclass(frozen=True)
class ProblemBaseline:
    """The errors that a server found in some files before they were changed."""

    texts: FileTexts
    problems: Mapping[Path, list[CodeProblem]]

    def covers(self, texts: FileTexts) -> bool:
        return all(self.texts.get(path) == text for path, text in texts.items())


async def take_baseline(server: LanguageServer, texts: FileTexts) -> ProblemBaseline:
    """Have the server check `texts`. The caller must hold the server's lock."""
    server.set_open_documents(texts)
    return ProblemBaseline(texts, await problems_in_open_documents(server))


async def introduced_problems(
    server: LanguageServer,
    before: FileTexts,
    after: FileTexts,
    baseline: ProblemBaseline | None,
    old_names: Mapping[str, str],
) -> list[CodeProblem]:
    """Return the errors that the files have now and did not have before. The caller must hold the lock.

    `before` has the files that changed, and `after` also has others that the change may have broken.
    `baseline` is used if it fits. It is better than a new one because it was taken while the disk was still
    as before, and servers look for imports there. `old_names` maps renamed symbols to their earlier names.
    """
    earlier_texts = {**after, **before}
    if baseline is None or not baseline.covers(earlier_texts):
        baseline = await take_baseline(server, earlier_texts)

    changes = _changes_between(before, after)
    affects_others = any(after[path] is None or path.suffix.lower() in _HEADER_SUFFIXES for path in before)
    if affects_others and not can_pull_diagnostics(server):
        # Such a server is sure to publish only for a file that is opened or changed, so all are reopened.
        server.set_open_documents({})
    server.set_open_documents(after)
    server.notify_file_changes(changes)

    new_problems = []
    for path, problems in (await problems_in_open_documents(server)).items():
        if path in baseline.problems or changes.get(path) == "created":
            new_problems += problems
    old_problems = [problem for problems in baseline.problems.values() for problem in problems]
    moved_paths = [path for path, kind in changes.items() if kind != "changed"]
    return _subtract_problems(new_problems, old_problems, moved_paths, old_names)


def _changes_between(before: FileTexts, after: FileTexts) -> WatchedChanges:
    changes = WatchedChanges()
    for path, earlier_text in before.items():
        if after[path] is None:
            changes[path] = "deleted"
        elif earlier_text is None:
            changes[path] = "created"
        else:
            changes[path] = "changed"
    return changes


def _subtract_problems(
    new: list[CodeProblem],
    old: list[CodeProblem],
    moved_paths: Collection[Path],
    old_names: Mapping[str, str],
) -> list[CodeProblem]:
    """Return the errors of `new` that have no counterpart in `old`.

    Line numbers shift, so errors are paired by what they say. Those whose source line is also the same are
    paired first, so that of several alike, the one that is really new is left over.
    """

    def message_key(problem: CodeProblem) -> Hashable:
        message = _POSITION_IN_MESSAGE.sub("", problem.message)
        message = _IDENTIFIER.sub(lambda word: old_names.get(word[0], word[0]), message)
        path = None if problem.path in moved_paths else problem.path
        return path, problem.origin, message

    def message_and_line_key(problem: CodeProblem) -> Hashable:
        return message_key(problem), problem.source_line

    remaining_new = _unpaired(new, old, message_and_line_key)
    remaining_old = _unpaired(old, new, message_and_line_key)
    return _unpaired(remaining_new, remaining_old, message_key)


def _unpaired(
    problems: list[CodeProblem], others: list[CodeProblem], key: Callable[[CodeProblem], Hashable]
) -> list[CodeProblem]:
    """Return what is left of `problems` when each of `others` has cancelled one with the same key."""
    available = Counter(map(key, others))
    unpaired = []
    for problem in problems:
        problem_key = key(problem)
        if available[problem_key]:
            available[problem_key] -= 1
        else:
            unpaired.append(problem)
    return unpaired
