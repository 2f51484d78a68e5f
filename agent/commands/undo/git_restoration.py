"""Takes back changes to repositories together with their files, or leaves both as they are."""

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agent.base.markdown import escape_around_code, inline_code
from agent.runtime.toolbox.git_recorder import position_record
from sessions.ledger.values import GitChange, escape_path, unescape_path
from tools.checkpoints.changes import FileChange
from tools.checkpoints.git.apply import apply_state
from tools.checkpoints.git.index import index_lock_path, remove_own_lock
from tools.checkpoints.git.plan import CannotUndoError, GitPlan, UndoBlockedError
from tools.checkpoints.git.repository import Repository
from tools.checkpoints.git.repository_damage import is_pruned
from tools.checkpoints.git.state import GitState, load_state, read_state, save_state
from tools.checkpoints.store.shadow_store import ShadowStore
from tools.workspace.folders import Folders


class GitInTheWayError(Exception):
    """Nothing can be taken back until the user has done what the message says."""


@dataclass
class GitRestoration:
    """Every method blocks. Only `carry_out` changes a repository."""

    store: ShadowStore
    session_id: str
    folders: Folders
    is_resumed: bool = False  # after a crash, when it is too late to refuse
    plans: dict[Path, GitPlan] = field(default_factory=dict)  # by the top of the working tree
    untouched: dict[Path, str] = field(default_factory=dict)  # working trees that stay as they are, and why
    failed: dict[Path, str] = field(default_factory=dict)  # those in which git gave up, and its complaint
    _contents: dict[Path, list[bytes]] = field(default_factory=dict)  # of each one's present state

    def plan(self, changes: Sequence[GitChange], calls: Sequence[Sequence[FileChange]]) -> None:
        """`changes` and `calls` are what is to be taken back, each in the order made."""
        paths = _real_paths(change.path for call in calls for change in call if not is_pruned(change))
        for folder in dict.fromkeys(change.folder for change in changes):
            top = Path(unescape_path(folder))
            steps = [change for change in changes if change.folder == folder]
            try:
                self._plan(top, steps, {path for path in paths if path.is_relative_to(top)})
            except UndoBlockedError as error:
                if not self.is_resumed:
                    raise GitInTheWayError(
                        escape_around_code(f"In {self.name(top)}, {error}, and try again.")
                    ) from error
                self._leave(top, str(error).partition(". ")[0])
            except (CannotUndoError, OSError) as error:
                self._leave(top, str(error))

    def spare_files(self, spared: Collection[str]) -> bool:
        """These files cannot be taken back. Returns whether more repositories must therefore stay."""
        paths = _real_paths(spared)
        roots = [Path(os.path.realpath(root)) for root in self.folders.roots]
        count = len(self.untouched)
        for top, plan in list(self.plans.items()):
            try:
                plan.spare_files(paths, roots)
            except (CannotUndoError, OSError) as error:
                self._leave(top, str(error))
        return len(self.untouched) > count

    def must_stay(self, path: str) -> bool:
        return any(_real_path(path).is_relative_to(top) for top in (*self.untouched, *self.failed))

    def files_to_take_back(self, calls: Sequence[Sequence[FileChange]]) -> list[list[FileChange]]:
        """`calls` without the files that must stay, and without the mere sign that a `.git` has changed."""

        def is_wanted(change: FileChange) -> bool:
            is_sign = change.before and change.after and change.before.kind == "ignored"
            if is_sign and Path(change.path).name == ".git" and _real_path(change.path).parent in self.plans:
                return False
            return not self.must_stay(change.path)

        return [list(filter(is_wanted, call)) for call in calls]

    def save(self) -> tuple[GitChange, ...]:
        """Keep what is about to be replaced, and return the changes that `carry_out` will make."""
        changes = []
        for top, plan in self.plans.items():
            if plan.target == plan.current:
                changes.append(position_record(top, plan.current.head, plan.current.commit))
                continue
            before = save_state(self.store, self.session_id, plan.current, self._contents[top])
            after = save_state(self.store, self.session_id, plan.target, [])
            changes.append(GitChange(folder=escape_path(str(top)), before=before, after=after))
        return tuple(changes)

    def carry_out(self) -> None:
        for top, plan in list(self.plans.items()):
            try:
                apply_state(plan.repository, self.store, plan.current, plan.target)
            except OSError as error:
                del self.plans[top]
                self.failed[top] = str(error)

    def name(self, top: Path) -> str:
        cwd = Path(os.path.realpath(self.folders.cwd))
        return (
            "the repository"
            if cwd.is_relative_to(top)
            else f"the repository {inline_code(self.folders.display_name(top))}"
        )

    def _plan(self, top: Path, steps: list[GitChange], paths: set[Path]) -> None:
        if any(path.is_relative_to(top / ".git") and path != top / ".git" for path in paths):
            return  # the repository itself was destroyed, and comes back as files
        has_changed = any(step.after for step in steps)
        if not has_changed and not paths:
            return
        try:
            repository = Repository.open(top)
            current, self._contents[top] = read_state(repository)
        except OSError:
            if has_changed and os.path.lexists(top / ".git"):
                raise
            return

        self.store.put(self._contents[top] if has_changed else [])
        plan = GitPlan(repository, self.store, current, current)
        for step in reversed(steps):
            if not step.after:
                plan.require_head(unescape_path(step.head), step.commit, paths)
                continue
            before, after = load_state(self.store, step.before), load_state(self.store, step.after)
            if self.is_resumed:
                _resume(plan, before, after)
            else:
                plan.take_back(before, after)

        if plan.target != current and index_lock_path(repository).exists():
            raise UndoBlockedError(
                f"git is at work. Wait for it, or remove `{index_lock_path(repository)}` if it has died"
            )
        self.plans[top] = plan

    def _leave(self, top: Path, reason: str) -> None:
        self.untouched[top] = reason
        self.plans = {other: plan for other, plan in self.plans.items() if not other.is_relative_to(top)}


def _resume(plan: GitPlan, wanted: GitState, old: GitState) -> None:
    remove_own_lock(plan.repository, plan.store, wanted)
    try:
        plan.take_back(wanted, old)
    except (CannotUndoError, UndoBlockedError):
        if plan.current.head != wanted.head:
            raise
        plan.target = plan.current  # git goes first, so the user has gone on from its result


def _real_path(path: str) -> Path:
    """A link at the end is not followed."""
    folder, name = os.path.split(path)
    return Path(os.path.realpath(folder), name)


def _real_paths(paths: Iterable[str]) -> set[Path]:
    return set(map(_real_path, paths))
