"""Lets undo remove a repository that `git init` or `git clone` made, if nobody has used it since.

The same goes for one that was moved, since its files come back at the old place.

Checkpoints do not look into a `.git`, so its files are listed only when it is to go. Everything here blocks.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from sessions.ledger.entries import Announced, Changed, GitChanged, Result, Started
from sessions.ledger.hash_chain import StoredEntry
from tools.backends.local_files import CLOCK_TICK_NS
from tools.base.git_blob import hash_file
from tools.checkpoints.changes import FileChange, read_version
from tools.checkpoints.git.command_line import may_change_repository
from tools.checkpoints.preserve.complete_changes import REWRITTEN_BY_EDITORS


def with_new_repositories(
    calls: list[list[FileChange]], turns: Sequence[StoredEntry], max_bytes: int
) -> list[list[FileChange]]:
    """`calls`, in which each `.git` that `turns` alone have written is replaced by all that it holds."""
    call_times = _call_times(turns)
    removed = _removed_from_repositories(calls)
    contents: dict[str, list[FileChange]] = {}
    for change in (change for call in calls for change in call):
        is_new_folder = change.before is None and change.after is not None and change.after.kind == "ignored"
        if is_new_folder and Path(change.path).name == ".git":
            contents[change.path] = _contents(Path(change.path), call_times, removed, max_bytes)

    def expand(change: FileChange) -> list[FileChange]:
        if not contents.get(change.path):
            return [change]
        return contents[change.path] if change.before is None else []

    return [[each for change in call for each in expand(change)] for call in calls]


def _removed_from_repositories(calls: list[list[FileChange]]) -> dict[str, set[str]]:
    """By their names in a `.git`, the contents of the files that undo is to bring back."""
    removed: dict[str, set[str]] = {}
    for change in (change for call in calls for change in call):
        _, found, name = change.path.rpartition(f"{os.sep}.git{os.sep}")
        if found and change.before and change.before.blob and not change.after:
            removed.setdefault(name, set()).add(change.before.blob)
    return removed


def _contents(
    git_dir: Path, call_times: list[range], removed: dict[str, set[str]], max_bytes: int
) -> list[FileChange]:
    """Empty unless the whole of it can go, and come back with a redo."""
    changes = []
    try:
        if git_dir.is_symlink() or not git_dir.is_dir():
            return []
        for path in (git_dir, *git_dir.rglob("*")):
            version = read_version(str(path), max_bytes)[0]
            old_contents = removed.get(str(path.relative_to(git_dir)), set())
            if version and old_contents and not version.is_known and path.is_file():
                version = replace(version, blob=hash_file(path))
            if version is None or not version.is_known:
                return []
            was_moved = version.blob in old_contents
            if version.kind != "folder" and not was_moved and not _is_from_calls(path, call_times):
                return []
            changes.append(FileChange(str(path), None, version))
    except OSError:
        return []
    return changes


def _is_from_calls(path: Path, call_times: list[range]) -> bool:
    status = os.lstat(path)
    is_shared = status.st_nlink > 1  # with the repository that it was cloned from
    return (
        is_shared
        or path.name in REWRITTEN_BY_EDITORS
        or any(status.st_mtime_ns in times for times in call_times)
    )


def _call_times(turns: Sequence[StoredEntry]) -> list[range]:
    """When each call that used git ran, in nanoseconds. The end of one that a crash cut short is unknown."""
    using_git = _calls_that_used_git(turns)
    started: dict[str, int] = {}
    times = []
    for stored in turns:
        match stored.entry:
            case Started(call_id=call_id) if call_id in using_git:
                started[call_id] = _nanoseconds(stored) - CLOCK_TICK_NS
            case Result(call_id=call_id, status=status) if call_id in started and status != "unknown":
                times.append(range(started[call_id], _nanoseconds(stored)))
    return times


def _calls_that_used_git(turns: Sequence[StoredEntry]) -> set[str]:
    """Without those during which the user may have used it too. What any other wrote may be the user's."""
    call_ids, shared = set(), set()
    for stored in turns:
        match stored.entry:
            case Announced(call_id=call_id, card=card) if may_change_repository(card.command or ""):
                call_ids.add(call_id)
            case Changed(call_id=call_id, changes=changes):
                if any(Path(change.path).name == ".git" for change in changes):
                    call_ids.add(call_id)
            case GitChanged(call_id=call_id, changes=git_changes):
                if any(change.after and change.is_certain for change in git_changes):
                    call_ids.add(call_id)
                if not all(change.is_certain for change in git_changes):
                    shared.add(call_id)
    return call_ids - shared


def _nanoseconds(stored: StoredEntry) -> int:
    return int(datetime.fromisoformat(stored.time).timestamp() * 1e9)
