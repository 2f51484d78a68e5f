"""Finds a repository's linked worktrees."""

import os
from contextlib import suppress
from pathlib import Path

from tools.checkpoints.git.repository import Repository


def linked_worktrees(repository: Repository) -> dict[Path, Path]:
    """Return the top of each linked worktree, by the folder in which git keeps its state. This blocks."""
    tops = {}
    for pointer in repository.common_dir.glob("worktrees/*/gitdir"):
        with suppress(OSError):  # It has just been removed.
            if pointer.is_file() and not pointer.is_symlink():
                dot_git = pointer.parent / os.fsdecode(pointer.read_bytes()).removesuffix("\n")
                tops[pointer.parent] = Path(os.path.normpath(dot_git)).parent
    return tops
