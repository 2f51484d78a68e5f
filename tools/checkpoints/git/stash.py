"""The stash, which git keeps as the log of one ref."""

from pathlib import Path

from tools.checkpoints.git.repository import GitError, Repository, split_fields

Stash = list[str]  # The oldest is first. Each entry is a commit, a space, and a message.

_STASH_REF = "refs/stash"


def read_stash(repository: Repository) -> Stash:
    if not repository.run("for-each-ref", _STASH_REF):
        return []
    log = repository.run("log", "--walk-reflogs", "-z", "--format=%H %gs", _STASH_REF, "--")
    return split_fields(log)[::-1]


def commit_of(entry: str) -> str:
    return entry.partition(" ")[0]


def message_of(entry: str) -> str:
    return entry.partition(" ")[2]


def stash_taken_back(current: Stash, before: Stash, after: Stash) -> Stash:
    """Return `current` without the change from `before` to `after`, keeping what was done since."""
    if before == after:
        return current
    dropped_since = set(after) - set(current)
    pushed_since = [entry for entry in current if entry not in before and entry not in after]
    return [entry for entry in before if entry not in dropped_since] + pushed_since


def stashed_paths(repository: Repository, entry: str) -> tuple[set[Path], set[Path]]:
    """Return the tracked files and the untracked files that an entry holds."""
    commit = commit_of(entry)
    tracked = repository.paths_between(f"{commit}^", commit)
    try:
        names = repository.run("ls-tree", "-r", "-z", "--name-only", f"{commit}^3")
    except GitError:  # Only a stash with untracked files has a third parent.
        names = ""
    return tracked, {repository.top / name for name in split_fields(names)}


def write_stash(repository: Repository, target: Stash) -> None:
    """Make the repository's stash equal to `target`.

    An entry can only be added on top. So from the first that is out of place, each is added again, and then
    the older duplicates are dropped.
    """
    current = read_stash(repository)
    unwanted = [position for position, entry in enumerate(current) if entry not in target]
    _drop_entries(repository, current, unwanted)

    in_place = _count_equal_at_start(read_stash(repository), target)
    for entry in target[in_place:]:
        message = message_of(entry) or "stash"
        repository.run("update-ref", "--create-reflog", "-m", message, _STASH_REF, commit_of(entry))

    current = read_stash(repository)
    duplicates = [position for position, entry in enumerate(current) if entry in current[position + 1 :]]
    _drop_entries(repository, current, duplicates)


def _count_equal_at_start(one: Stash, other: Stash) -> int:
    count = 0
    for entry, other_entry in zip(one, other, strict=False):
        if entry != other_entry:
            break
        count += 1
    return count


def _drop_entries(repository: Repository, current: Stash, positions: list[int]) -> None:
    """Drop the entries at the ascending `positions` of the `current` stash."""
    if positions and len(positions) == len(current):
        repository.run("update-ref", "-d", _STASH_REF)
        return

    # Git numbers entries from the newest. The oldest goes first, so that the others keep their numbers.
    for position in positions:
        number = len(current) - 1 - position
        repository.run("reflog", "delete", "--rewrite", "--updateref", f"{_STASH_REF}@{{{number}}}")
