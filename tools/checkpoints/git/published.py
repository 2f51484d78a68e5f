"""Tells whether commits have left this machine."""

from collections.abc import Iterable

from tools.checkpoints.git.repository import Repository, split_fields
from tools.checkpoints.git.state import GitState, changed_keys


def was_pushed(repository: Repository, name: str, before: GitState, after: GitState, now: GitState) -> bool:
    """Whether any commit that the ref `name` gained between `before` and `after` has been pushed.

    Commits that it gained by a pull are on a remote too, and do not count.
    """
    tip = after.commit_of(name)
    moved_remotes = [
        ref for ref in changed_keys(before.remote_refs, now.remote_refs) if ref in now.remote_refs
    ]
    if tip is None or not moved_remotes:
        return False

    if name in before.refs:
        known_before = [before.refs[name]]
    else:
        known_before = [*before.refs.values(), *before.remote_refs.values()]
        if before.commit:
            known_before.append(before.commit)

    def count_gained_commits(*excluded_groups: Iterable[str]) -> int:
        """Count the commits that the ref gained, without those that the given commits can reach."""
        excluded = [f"^{commit}\n" for commits in (known_before, *excluded_groups) for commit in commits]
        revisions = "".join([f"{tip}\n", *excluded])
        return int(repository.run("rev-list", "--count", "--ignore-missing", "--stdin", stdin=revisions))

    pushed = [commit for ref in moved_remotes for commit in _pushed_commits(repository, ref)]
    if count_gained_commits(pushed) < count_gained_commits():
        return True

    # They may also have been pushed to a URL, and come back with a later fetch.
    fetched = after.remote_refs.values()
    return count_gained_commits(fetched, now.remote_refs.values()) < count_gained_commits(fetched)


def _pushed_commits(repository: Repository, remote_ref: str) -> list[str]:
    """Return the commits to which, by its log, a push has moved a remote-tracking branch."""
    log = split_fields(repository.run("log", "--walk-reflogs", "-z", "--format=%H %gs", remote_ref, "--"))
    return [line.split()[0] for line in log if line.endswith(" update by push")]
