"""Makes the seed: the copy of `--files` that every task's workspace starts from. This blocks."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from agent.base.errors import BadRequestError
from agent.transcript.events import Notice
from talaria.frontends.batch.output import SHAREGPT, SPENDING


def copy_seed(source: Path, root: Path, out: Path, notify: Callable[[Notice], None]) -> Path:
    """Copy `source` into the batch's scratch folder `root`, and return the copy.

    The copy holds no batch's results, and nothing through which a task would change the original.
    """
    original = source.resolve()
    copy = root / "seed"
    links: list[Path] = []

    def names_to_ignore(folder: str, names: list[str]) -> list[str]:
        ignored = []
        for name in names:
            path = Path(folder, name)
            is_copyable = path.is_symlink() or path.is_dir() or path.is_file()
            if path in (out, root) or not is_copyable:
                ignored.append(name)
            elif reason := _reason_to_leave_out(path, original):
                notify(Notice("warning", f"--files: {path.relative_to(original)} is left out", reason))
                ignored.append(name)
            elif path.is_symlink():
                links.append(path)
        return ignored

    try:
        shutil.copytree(original, copy, symlinks=True, ignore=names_to_ignore)
        for link in links:
            _redirect_link_into_copy(link, original, copy)
    except OSError as error:
        raise BadRequestError(f"--files: cannot copy {source} ({error}).") from error
    return copy


def _redirect_link_into_copy(link: Path, original: Path, copy: Path) -> None:
    """If `link` is an absolute link into `original`, make its copy a relative link within `copy`."""
    if not link.readlink().is_absolute():
        return
    target = _real_path(link)
    if target.is_relative_to(original):
        copied_link = copy / link.relative_to(original)
        copied_link.unlink()
        copied_link.symlink_to(os.path.relpath(target, link.parent), target.is_dir())


def _reason_to_leave_out(path: Path, original: Path) -> str | None:
    if path.name == ".git" and _leads_to_shared_repository(path, original):
        return "All tasks would share the repository that it leads to. If they need git, give a clone."
    if all(os.path.exists(path / name) for name in (SHAREGPT, SPENDING)):
        return "It holds another batch's results."
    return None


def _leads_to_shared_repository(git: Path, original: Path) -> bool:
    """Return whether a copy of this `.git` would lead to a repository that is outside the copy."""
    if git.is_file():  # A worktree's or a submodule's `.git` only names the folder that holds its repository.
        repository = Path(os.fsdecode(git.read_bytes()).removeprefix("gitdir:").strip())
        return repository.is_absolute() or not _real_path(git.parent / repository).is_relative_to(original)
    return not _real_path(git).is_relative_to(original)


def _real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `Path.resolve` would raise at a loop of links.
