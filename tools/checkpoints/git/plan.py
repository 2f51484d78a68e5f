"""Works out the state that a repository has once some changes are taken back. It changes nothing there."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from tools.checkpoints.git import index, stash
from tools.checkpoints.git.published import was_pushed
from tools.checkpoints.git.repository import Repository
from tools.checkpoints.git.state import BRANCHES, GitState, changed_keys, changed_refs, is_branch, short_name
from tools.checkpoints.store.shadow_store import ShadowStore

_PRUNED = "git no longer has what it held"


class CannotUndoError(Exception):
    """The repository and its files must stay as they are, since other work rests on them."""


class UndoBlockedError(Exception):
    """The changes can be taken back once the user has done what the message says."""


@dataclass
class GitPlan:
    """Call `take_back` for each change, the latest first. `target` is the result so far."""

    repository: Repository
    store: ShadowStore
    current: GitState
    target: GitState
    left_alone: dict[str, str] = field(default_factory=dict)  # The refs and stashes that stay, and why.
    _paths_tied_to_head: set[Path] = field(default_factory=set)  # These files must go back if HEAD does.

    def require_head(self, head: str, commit: str, paths: Collection[Path]) -> None:
        """Raise unless `paths`, which were changed on `head` when it stood at `commit`, can go back now.

        On another branch they can go back only if that has the same versions of them.
        """
        now = self.target
        if head == now.head:
            return

        commits = {known for known in (commit, now.commit_of(head)) if known}
        for other in commits - self.repository.missing_objects(commits):
            if now.commit is None or not self.repository.paths_between(other, now.commit).isdisjoint(paths):
                raise _switched_branch_error(head, now)

    def take_back(self, before: GitState, after: GitState) -> None:
        """Take the change from `before` to `after` out of `target`, or raise if that cannot be done."""
        if not before.git_dir == after.git_dir == self.target.git_dir:
            raise CannotUndoError("it is no longer the same repository")

        moves_head = (
            before.head != after.head or before.commit != after.commit or before.operation != after.operation
        )
        is_on_same_commit = self.target.commit == after.commit
        if moves_head:
            self._take_back_head(before, after)
        if moves_head or is_on_same_commit:  # Otherwise the user has committed what was staged.
            self._take_back_index(before, after, moves_head=moves_head)
        for name in changed_refs(before, after):
            self._take_back_ref(name, before, after)
        self._take_back_upstreams(before, after)
        self._take_back_stash(before, after)

    def spare_files(self, spared: Collection[Path], roots: Collection[Path]) -> None:
        """Adjust the plan to files that will not be restored: the `spared` ones, and any outside `roots`.

        Raise if HEAD cannot go back without one of them, and keep each stash that holds one.
        """
        if stuck := sorted(self._paths_tied_to_head.intersection(spared)):
            name = stuck[0].relative_to(self.repository.top)
            raise CannotUndoError(f"`{name}` cannot go back with it, or has been edited since")

        for entry in self.current.stash:
            if entry in self.target.stash:
                continue
            tracked, untracked = stash.stashed_paths(self.repository, entry)
            is_covered = all(any(path.is_relative_to(root) for root in roots) for path in untracked)
            if not is_covered or not (tracked | untracked).isdisjoint(spared):
                self.target = replace(self.target, stash=[*self.target.stash, entry])
                self.left_alone[stash.message_of(entry)] = "this stash may hold the only copy of some work"

    def _take_back_head(self, before: GitState, after: GitState) -> None:
        """Put HEAD and any unfinished operation back, or raise if the user has built on them since."""
        now = self.target
        if now.head not in (before.head, after.head):
            raise _switched_branch_error(after.head, now)

        for head in (after.head, before.head):
            if now.commit_of(head) not in (before.commit_of(head), after.commit_of(head)):
                raise CannotUndoError(f"`{short_name(head)}` has moved since, as it does with a new commit")
            if now.commit_of(head) != before.commit_of(head) or head == after.head:
                self._require_unpushed(head, before, after)
        if before.commit and self.repository.missing_objects([before.commit]):
            raise CannotUndoError(f"git no longer has the commit `{short_name(before.commit)}`")

        for name in changed_keys(after.operation, now.operation):
            if now.operation.get(name) != before.operation.get(name):
                raise UndoBlockedError("a merge, rebase or the like is under way. Finish or abort it")
        if before.head in now.in_other_worktrees:
            raise UndoBlockedError(
                f"another worktree has `{short_name(before.head)}` checked out. Leave it there"
            )
        self.target = replace(now, head=before.head, operation=before.operation)

    def _require_unpushed(self, head: str, before: GitState, after: GitState) -> None:
        if was_pushed(self.repository, head, before, after, self.current):
            raise CannotUndoError(f"the commits on `{short_name(head)}` have been pushed")

    def _take_back_index(self, before: GitState, after: GitState, *, moves_head: bool) -> None:
        """Start from the old index, and stage in it whatever the user has staged since."""
        if before.index == after.index:
            return
        old = index.read_entries(self.repository, self.store, before)
        new = index.read_entries(self.repository, self.store, after)
        now = index.read_entries(self.repository, self.store, self.target)
        changed = index.changed_names(old, new)
        if not changed:
            return

        staged_since = {
            name: now.get(name, [])
            for name in index.changed_names(new, now)
            if now.get(name, []) != old.get(name, [])
        }
        if moves_head:
            if clashes := sorted(changed.intersection(staged_since)):
                raise UndoBlockedError(f"`{clashes[0]}` has been staged since. Commit it or unstage it")
            self._paths_tied_to_head |= {self.repository.top / name for name in changed}

        old_entries = [entry for name in changed for entry in old.get(name, [])]
        needed = {entry.blob for entry in old_entries if entry.mode != index.SUBMODULE_MODE}
        if self.repository.missing_objects(needed):
            raise CannotUndoError("git no longer has all that was staged before")

        merged = index.with_entries(self.repository, self.store, before, staged_since)
        self.target = replace(self.target, index=merged.index, index_modified_ns=merged.index_modified_ns)

    def _take_back_ref(self, name: str, before: GitState, after: GitState) -> None:
        """Put a ref back to its value in `before`, or note why it is left alone."""
        now = self.target
        old = before.refs.get(name)
        if now.refs.get(name) == old:
            return

        if now.refs.get(name) != after.refs.get(name):
            self.left_alone[name] = "it has moved since"
        elif name in now.in_other_worktrees or (name == now.head and name != before.head):
            self.left_alone[name] = "it is checked out"
        elif old and self.repository.missing_objects([old]):
            self.left_alone[name] = _PRUNED
        elif was_pushed(self.repository, name, before, after, self.current):
            self.left_alone[name] = "its commits have been pushed"
        else:
            self.target = replace(now, refs=_with_value(now.refs, name, old))

    def _take_back_upstreams(self, before: GitState, after: GitState) -> None:
        """Put back the settings of the branches' upstreams that nobody has changed since."""
        for key in changed_keys(before.upstreams, after.upstreams):
            branch = BRANCHES + key.removeprefix("branch.").rpartition(".")[0]
            is_in_use_by_others = branch in self.left_alone or branch in after.in_other_worktrees
            if not is_in_use_by_others and self.target.upstreams.get(key) == after.upstreams.get(key):
                upstreams = _with_value(self.target.upstreams, key, before.upstreams.get(key))
                self.target = replace(self.target, upstreams=upstreams)

    def _take_back_stash(self, before: GitState, after: GitState) -> None:
        if before.stash == after.stash:
            return
        entries = stash.stash_taken_back(self.target.stash, before.stash, after.stash)
        missing = self.repository.missing_objects(map(stash.commit_of, entries))
        pruned = [entry for entry in entries if stash.commit_of(entry) in missing]
        self.left_alone |= {stash.message_of(entry): _PRUNED for entry in pruned}
        self.target = replace(self.target, stash=[entry for entry in entries if entry not in pruned])


def _switched_branch_error(head: str, now: GitState) -> Exception:
    """Return the error for changes that were made on `head`, which the user has since left."""
    if not is_branch(head) and not is_branch(now.head):
        return CannotUndoError("HEAD has moved since")
    if now.commit_of(head) is None:
        return CannotUndoError(f"it was on `{short_name(head)}`, and that branch is gone")
    return UndoBlockedError(
        f"it was on `{short_name(head)}`, and is now on `{short_name(now.head)}`. Switch back"
    )


def _with_value(values: dict[str, str], key: str, value: str | None) -> dict[str, str]:
    """Return a copy of `values` with `key` set to `value`, or without `key` if `value` is None."""
    others = {name: old for name, old in values.items() if name != key}
    return others if value is None else {**others, key: value}
