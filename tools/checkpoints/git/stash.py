"""The stash, which git keeps as the log of one ref."""

from pathlib import Path

from tools.checkpoints.git.repository import GitError, Repository, split_fields

Stash = list[str]  # oldest first. Each entry is a commit, a space, and a message

_REF = "refs/stash"


def read_stash(repository: Repository) -> Stash:
    if not repository.run("for-each-ref", _REF):
        return []
    return split_fields(repository.run("log", "--walk-reflogs", "-z", "--format=%H %gs", _REF, "--"))[::-1]


def commit_of(entry: str) -> str:
    return entry.partition(" ")[0]


def message_of(entry: str) -> str:
    return entry.partition(" ")[2]


def stash_taken_back(current: Stash, before: Stash, after: Stash) -> Stash:
    """`current`, without the change from `before` to `after`."""
    if before == after:
        return current
    dropped_since = set(after) - set(current)
    pushed_since = [entry for entry in current if entry not in before and entry not in after]
    return [entry for entry in before if entry not in dropped_since] + pushed_since


def stashed_paths(repository: Repository, entry: str) -> tuple[set[Path], set[Path]]:
    """The tracked files and the untracked files that an entry holds."""
    commit = commit_of(entry)
    tracked = repository.paths_between(f"{commit}^", commit)
    try:
        names = repository.run("ls-tree", "-r", "-z", "--name-only", f"{commit}^3")
    except GitError:  # only a stash with untracked files has a third parent
        names = ""
    return tracked, {repository.top / name for name in split_fields(names)}


def write_stash(repository: Repository, target: Stash) -> None:
    """An entry can only be added on top. So later ones are added again, and then their old places removed."""
    current = read_stash(repository)
    _drop(repository, current, [place for place, entry in enumerate(current) if entry not in target])

    current = read_stash(repository)
    in_order = 0
    while in_order < len(target) and current[in_order : in_order + 1] == [target[in_order]]:
        in_order += 1
    for entry in target[in_order:]:
        message = message_of(entry) or "stash"
        repository.run("update-ref", "--create-reflog", "-m", message, _REF, commit_of(entry))

    current = read_stash(repository)
    _drop(
        repository, current, [place for place, entry in enumerate(current) if entry in current[place + 1 :]]
    )


def _drop(repository: Repository, current: Stash, places: list[int]) -> None:
    if places and len(places) == len(current):
        repository.run("update-ref", "-d", _REF)
        return
    for place in places:  # oldest first, so that the others keep their numbers
        repository.run(
            "reflog", "delete", "--rewrite", "--updateref", f"{_REF}@{{{len(current) - 1 - place}}}"
        )
