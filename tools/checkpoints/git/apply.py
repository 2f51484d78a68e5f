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

_REASON = "talaria: undo or redo"


def apply_state(repository: Repository, store: ShadowStore, current: GitState, target: GitState) -> None:
    """Each part changes in one step, so that after a crash it is either as it was or as it should be."""
    _write_refs(repository, current, target)
    if current.head != target.head:
        _write_head(repository, current.head, target.head)
    if current.index != target.index:
        write_index(repository, store, target)
    _write_operation(repository.git_dir, store, current, target)
    if current.stash != target.stash:
        write_stash(repository, target.stash)

    for key in changed_keys(current.upstreams, target.upstreams):
        if key in target.upstreams:
            repository.run("config", "--local", "--replace-all", "--", key, target.upstreams[key])
        else:
            repository.run("config", "--local", "--unset-all", "--", key)


def _write_refs(repository: Repository, current: GitState, target: GitState) -> None:
    """Git is told the value that each ref should have now, and refuses if someone has just changed it."""
    names = changed_keys(current.refs, target.refs)
    if not names:
        return

    # Worktrees share their refs, so the undo in another may have set some already.
    listed = repository.run("for-each-ref", "--format=%(refname) %(objectname)")
    present = dict(line.split(" ") for line in listed.split("\n")[:-1])
    deletions, updates = list[str](), list[str]()
    for name in names:
        if present.get(name) == target.refs.get(name):
            continue
        if name not in target.refs:
            deletions.append(f"delete {name} {current.refs[name]}\n")
        elif name not in current.refs:
            updates.append(f"create {name} {target.refs[name]}\n")
        else:
            updates.append(f"update {name} {target.refs[name]} {current.refs[name]}\n")

    for commands in (deletions, updates):  # apart, since `a` must be gone before `a/b` can be made
        if commands:
            repository.run("update-ref", "--no-deref", "-m", _REASON, "--stdin", given="".join(commands))


def _write_head(repository: Repository, current: str, target: str) -> None:
    # `git switch -` and `git status` look for these words in the log.
    reason = f"checkout: moving from {short_name(current)} to {short_name(target)}"
    if is_branch(target):
        repository.run("symbolic-ref", "-m", reason, "HEAD", target)
    else:
        repository.run("update-ref", "--no-deref", "-m", reason, "HEAD", target)


def _write_operation(git_dir: Path, store: ShadowStore, current: GitState, target: GitState) -> None:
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
            with suppress(OSError):  # unless it is there and empty
                (git_dir / name).rmdir()
