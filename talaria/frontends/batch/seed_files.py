"""The copy of `--files` that every workspace starts from. This blocks."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from agent.base.errors import BadRequestError
from agent.transcript.events import Notice
from talaria.frontends.batch.output import SHAREGPT, SPENDING


def copy_seed(given: Path, root: Path, out: Path, tell: Callable[[Notice], None]) -> Path:
    """It holds no batch's results, and nothing through which a task would change the original."""
    seed, copy, links = given.resolve(), root / "seed", list[Path]()

    def is_left_out(path: Path) -> bool:
        if path in (out, root) or not (path.is_symlink() or path.is_dir() or path.is_file()):
            return True
        if why := _why_left_out(path, seed):
            tell(Notice("warning", f"--files: {path.relative_to(seed)} is left out", why))
        elif path.is_symlink():
            links.append(path)
        return bool(why)

    def ignored(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if is_left_out(Path(folder, name))]

    try:
        shutil.copytree(seed, copy, symlinks=True, ignore=ignored)
        for link in links:
            if link.readlink().is_absolute() and (target := _real(link)).is_relative_to(seed):
                (twin := copy / link.relative_to(seed)).unlink()
                twin.symlink_to(os.path.relpath(target, link.parent), target.is_dir())
    except OSError as error:
        raise BadRequestError(f"--files: cannot copy {given} ({error}).") from error
    return copy


def _why_left_out(path: Path, seed: Path) -> str | None:
    if path.name == ".git" and _is_shared(path, seed):
        return "All tasks would share the repository that it leads to. If they need git, give a clone."
    if all(os.path.exists(path / name) for name in (SHAREGPT, SPENDING)):
        return "It holds another batch's results."
    return None


def _is_shared(git: Path, seed: Path) -> bool:
    """A worktree's or a submodule's `.git` only names the folder that holds its repository."""
    if git.is_file():
        named = Path(os.fsdecode(git.read_bytes()).removeprefix("gitdir:").strip())
        return named.is_absolute() or not _real(git.parent / named).is_relative_to(seed)
    return not _real(git).is_relative_to(seed)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `Path.resolve` raises at a ring of links
