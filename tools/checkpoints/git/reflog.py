"""Where writes cannot be watched, compares what git logged during a command with the command's text.

Whatever the text does not account for may be the user's work. Everything here blocks.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from tools.checkpoints.git.command_line import git_verbs
from tools.checkpoints.git.repository import Repository
from tools.checkpoints.git.state import BRANCHES, GitState, changed_refs, is_branch

_MAX_ENTRIES = 1_000
# Captures the ref, the time, the commit and the message from a line in the format of `_read_reflogs`.
_LOG_LINE = re.compile(r"^(.+)@\{(\d+)\}\0(\w+)\0(.*)$", re.MULTILINE)

# The verbs that can cause each kind of change. A logged action that is not listed comes from its own verb.
_SWITCHING = {"bisect", "branch", "checkout", "pull", "rebase", "stash", "switch", "symbolic-ref"}
_STASHING = {"merge", "pull", "rebase", "stash"}
_CHANGING_UNLOGGED_REFS = {"bisect", "branch", "fetch", "notes", "pull", "tag", "update-ref"}
_VERBS_BY_ACTION = {
    "branch": {"branch", "checkout", "stash", "switch", "worktree"},
    "checkout": _SWITCHING,
    "rebase": {"pull", "rebase"},
    "reset": {"merge", "reset", "stash"},
}


class _ReflogEntry(NamedTuple):
    commit: str
    message: str


def explains_change(
    command: str, started_ns: int, repository: Repository, before: GitState, after: GitState
) -> bool:
    """Whether `command` accounts for all that became of HEAD, the refs and the stash."""
    verbs = set(git_verbs(command))
    if before.head != after.head and verbs.isdisjoint(_SWITCHING):
        return False
    if before.stash != after.stash and verbs.isdisjoint(_STASHING):
        return False

    changed = changed_refs(before, after)
    moved = {name: before.refs.get(name) for name in changed if _has_reflog(name, after)}
    if len(moved) < len(changed) and verbs.isdisjoint(_CHANGING_UNLOGGED_REFS):
        return False
    if before.head != after.head and not is_branch(after.head) and before.commit != after.commit:
        moved["HEAD"] = before.commit

    return all(_explains_move(command, started_ns, repository, name, old) for name, old in moved.items())


def explains_new_repository(command: str, started_ns: int, top: Path) -> bool:
    """Whether `command` accounts for all that git has logged in the new repository at `top`."""
    try:
        logs = _read_reflogs(Repository.open(top.resolve()), started_ns, "--exclude=refs/remotes/*", "--all")
    except OSError:
        return False
    return all(_explains_entries(command, entries) for entries in logs.values())


def _has_reflog(name: str, state: GitState) -> bool:
    """Whether git keeps a log for the ref, which it does for a branch that still exists."""
    return name.startswith(BRANCHES) and name in state.refs


def _explains_move(command: str, started_ns: int, repository: Repository, name: str, old: str | None) -> bool:
    """Whether `command` accounts for every move of the ref `name` since it stood at the commit `old`."""
    try:
        recent = [entry for log in _read_reflogs(repository, started_ns, name).values() for entry in log]
    except OSError:
        return False

    # The log counts in seconds, so it can begin with entries from just before the command.
    entries = list(takewhile(lambda entry: entry.commit != old, recent))
    return bool(entries) and _explains_entries(command, entries)


def _read_reflogs(repository: Repository, since_ns: int, *refs: str) -> dict[str, list[_ReflogEntry]]:
    """Return the log entries of `refs` since `since_ns`, by the name of each ref and latest first."""
    options = ["--walk-reflogs", "--date=unix", "--format=%gD%x00%H%x00%gs", f"--max-count={_MAX_ENTRIES}"]
    logs = defaultdict(list)
    for name, seconds, commit, message in _LOG_LINE.findall(repository.run("log", *options, *refs, "--")):
        if int(seconds) >= since_ns // 1_000_000_000:
            logs[name].append(_ReflogEntry(commit, message))
    return logs


def _explains_entries(command: str, entries: Sequence[_ReflogEntry]) -> bool:
    """Whether `command` has a git subcommand that could have caused each of `entries`."""
    verbs = git_verbs(command)
    commits = [entry for entry in entries if _action_of(entry) == "commit"]
    if len(commits) > verbs.count("commit"):
        return False
    if not all(_mentions_commit_message(command, entry) for entry in commits):
        return False

    actions = map(_action_of, entries)
    return all(not _VERBS_BY_ACTION.get(action, {action}).isdisjoint(verbs) for action in actions)


def _action_of(entry: _ReflogEntry) -> str:
    """Return the first word of a log message, such as "commit" for "commit (amend): Fix it"."""
    return re.split("[ :]", entry.message)[0].lower()


def _mentions_commit_message(command: str, entry: _ReflogEntry) -> bool:
    """Whether `command` holds the subject of a logged commit, or amends one without changing it."""
    action, _, subject = entry.message.partition(": ")
    keeps_message = action != "commit" and "--no-edit" in command
    return keeps_message or _only_words(subject) in _only_words(command)


def _only_words(text: str) -> str:
    """Return `text` between spaces and without its punctuation, which the shell's quoting changes."""
    words = re.findall(r"\w+", text)
    return f" {' '.join(words)} "
