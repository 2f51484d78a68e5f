"""Brings a repository from one state to another. It touches no file of the working tree."""

import os
from contextlib import suppress
from pathlib import Path

from tools.backends import local_files
from tools.checkpoints.git.index import write_index
from tools.checkpoints.git.repository import GitError, Repository
from tools.checkpoints.git.stash import write_stash
from tools.checkpoints.git.state import (
    OPERATION_FOLDERS,
    GitState,
    changed_keys,
    is_branch,
    short_name,
    stored_content,
)
from tools.checkpoints.store.shadow_store import ShadowStore

_REFLOG_MESSAGE = "talaria: undo or redo"


def apply_state(repository: Repository, store: ShadowStore, current: GitState, target: GitState) -> None:
    """Change the refs, HEAD, index, unfinished operation, stash and upstreams from `current` to `target`.

    Each part changes in one step, so that after a crash it is either as it was or as it should be.
    """
    _write_refs(repository, current, target)
    if current.head != target.head:
        _write_head(repository, current.head, target.head)
    if current.index != target.index:
        write_index(repository, store, target)
    _write_operation_files(repository.git_dir, store, current, target)
    if current.stash != target.stash:
        write_stash(repository, target.stash)
    _write_upstreams(repository, current, target)


def _write_upstreams(repository: Repository, current: GitState, target: GitState) -> None:
    for key in changed_keys(current.upstreams, target.upstreams):
        if key in target.upstreams:
            repository.run("config", "--local", "--replace-all", "--", key, target.upstreams[key])
        else:
            repository.run("config", "--local", "--unset-all", "--", key)


def _write_refs(repository: Repository, current: GitState, target: GitState) -> None:
    """Create, move and delete refs. Git is told each old value, and refuses if that has just changed."""
    names = changed_keys(current.refs, target.refs)
    if not names:
        return

    # Worktrees share their refs, so the undo in another may have set some already.
    listed = repository.run("for-each-ref", "--format=%(refname) %(objectname)")
    present = dict(line.split(" ") for line in listed.split("\n")[:-1])
    deletions = []
    updates = []
    for name in names:
        if present.get(name) == target.refs.get(name):
            continue
        if name not in target.refs:
            deletions.append(f"delete {name} {current.refs[name]}\n")
        elif name not in current.refs:
            updates.append(f"create {name} {target.refs[name]}\n")
        else:
            updates.append(f"update {name} {target.refs[name]} {current.refs[name]}\n")

    # These are two transactions, since the ref `a` must be gone before `a/b` can be made.
    for commands in (deletions, updates):
        if commands:
            repository.run(
                "update-ref", "--no-deref", "-m", _REFLOG_MESSAGE, "--stdin", stdin="".join(commands)
            )


def _write_head(repository: Repository, current: str, target: str) -> None:
    # `git switch -` and `git status` look for these words in the log.
    reason = f"checkout: moving from {short_name(current)} to {short_name(target)}"
    if is_branch(target):
        repository.run("symbolic-ref", "-m", reason, "HEAD", target)
    else:
        repository.run("update-ref", "--no-deref", "-m", reason, "HEAD", target)


def _write_operation_files(git_dir: Path, store: ShadowStore, current: GitState, target: GitState) -> None:
    """Write and remove the files in which git keeps an unfinished merge, rebase or the like."""
    for name in changed_keys(current.operation, target.operation):
        path = git_dir / name
        if os.path.realpath(path) != str(path):
            raise GitError(f"{path} leads through a link")
        if name in target.operation:
            local_files.write(path, stored_content(store, target.operation[name]))
        else:
            local_files.remove(path)

    if current.operation != target.operation:
        for name in OPERATION_FOLDERS:
            with suppress(OSError):  # Only a folder that is there and empty is removed.
                (git_dir / name).rmdir()
