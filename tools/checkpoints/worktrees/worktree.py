"""A private copy of the workspace, whose changes go to the project's store like any other. This blocks.

It lies in the system's temporary folder, because the sandbox hides all of Talaria's home. Nothing is lost
with it: what was changed there can be read from the store.
"""

import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tools.base.errors import ToolError
from tools.base.limits import MIB, ToolLimits
from tools.checkpoints.survey.coverage import Coverage
from tools.checkpoints.survey.survey import list_folder

if TYPE_CHECKING:
    from filelock import BaseFileLock

_PREFIX = "talaria-worktree-"
_LOCK = ".in-use"
_DEPENDENCIES = frozenset({"node_modules", "bower_components", "vendor", "deps", "Pods", ".yarn", ".bundle"})
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_MAX_BYTES_OF_LARGE_FILES = 128 * MIB  # in one copy; further large files are lent

How = Literal["file", "large", "folder", "link", "lend", "relink"]

_locks: dict[str, "BaseFileLock"] = {}  # by worktree. The system frees them if this process dies.


@dataclass(frozen=True)
class Worktree:
    path: Path
    origin: Path
    lent: tuple[Path, ...]  # the dependency folders and huge files that are linked in, and not copied
    linked: tuple[Path, ...]  # the files that are: huge ones and secrets


def can_copy(origin: Path) -> bool:
    return not Path(tempfile.gettempdir()).resolve().is_relative_to(origin.resolve())


def create_worktrees(
    count: int,
    origin: Path,
    limits: ToolLimits,
    excluded: Collection[str],
    is_secret: Callable[[Path], bool],
    stop: Callable[[], bool],
) -> list[Worktree]:
    """Each file is read once, so all begin the same. Secrets are linked, to stay where they are guarded."""
    from filelock import FileLock  # slow to import

    remove_abandoned()
    copies, lent, linked = list[Path](), list[Path](), list[Path]()
    try:
        for _ in range(count):
            copies.append(Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve() / (origin.name or "project"))
            lock = _locks[str(copies[-1])] = FileLock(f"{copies[-1]}{_LOCK}", thread_local=False)
            lock.acquire()
            copies[-1].mkdir()
        for source, how in _walk(origin, limits, excluded, is_secret):
            if stop():
                raise InterruptedError
            _copy(source, how, origin, copies)
            lent += [source.resolve()] if how == "lend" else []
            linked += [source.resolve()] if how in ("lend", "link") and source.is_file() else []
    except BaseException:
        for copy in copies:
            remove(str(copy))
        raise
    return [Worktree(copy, origin, tuple(lent), tuple(linked)) for copy in copies]


def _walk(
    origin: Path, limits: ToolLimits, excluded: Collection[str], is_secret: Callable[[Path], bool]
) -> Iterator[tuple[Path, How]]:
    count, waiting = 0, [(str(origin), Coverage.above(origin, excluded))]
    room_bytes = _MAX_BYTES_OF_LARGE_FILES
    while waiting:
        folder, coverage = waiting.pop()
        paths, stamps = list_folder(folder)
        if (count := count + len(paths)) > limits.checkpoint_files:
            raise ToolError("The workspace has too many files to copy. Give the tasks one at a time.")
        coverage = coverage.within(folder, paths, stamps)
        for name, (mode, size, *_) in zip(paths, stamps, strict=True):
            source = Path(name)
            if stat.S_ISLNK(mode):
                yield source, "relink"
            elif is_secret(source):
                yield source, "link"
            elif stat.S_ISDIR(mode) and coverage.covers(name):
                waiting.append((name, coverage))
                yield source, "folder"
            elif stat.S_ISREG(mode) and limits.checkpoint_file_bytes < size <= room_bytes:
                room_bytes -= size
                yield source, "large"
            elif _is_dependency(source) if stat.S_ISDIR(mode) else size > limits.checkpoint_file_bytes:
                yield source, "lend"
            elif stat.S_ISREG(mode) and source.name != ".git":
                yield source, "file"


def is_ignored_folder(folder: str, origin: Path) -> bool:
    """Whether a copy of `origin` is made without the contents of `folder`."""
    coverage, outer = Coverage.above(origin, ()), origin
    for name in Path(folder).relative_to(origin).parts:
        coverage = coverage.within(str(outer), *list_folder(str(outer)))
        outer /= name
        if not coverage.covers(str(outer)):
            return True
    return False


def _copy(source: Path, how: How, origin: Path, copies: list[Path]) -> None:
    name = source.relative_to(origin)
    try:
        data, status = (source.read_bytes(), source.stat()) if how == "file" else (b"", None)
    except (FileNotFoundError, PermissionError):
        return
    for copy in copies:
        target = f"{copy}{os.sep}{name}"
        if status:
            with open(target, "xb") as file:
                file.write(data)
            os.chmod(target, stat.S_IMODE(status.st_mode))
            os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))  # so that no build starts afresh
        elif how == "large":
            with suppress(FileNotFoundError, PermissionError):
                shutil.copy2(source, target)
        elif how == "folder":
            os.mkdir(target)
        else:
            os.symlink(_link_in_copy(source, origin, copy) if how == "relink" else source, target)


def remove(path: str) -> None:
    """One that this process made."""
    if lock := _locks.pop(path, None):
        shutil.rmtree(path, ignore_errors=True)
        lock.release()
        shutil.rmtree(Path(path).parent, ignore_errors=True)


def remove_abandoned() -> None:
    """Remove the user's worktrees whose process has died."""
    from filelock import FileLock

    for holder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # which a lock that is held raises too
            status = holder.lstat()
            if stat.S_ISDIR(status.st_mode) and (os.name == "nt" or status.st_uid == os.getuid()):
                for copy in filter(Path.is_dir, holder.iterdir()):  # it is made once its lock is held
                    FileLock(f"{copy}{_LOCK}").acquire(blocking=False).lock.release()
                    shutil.rmtree(holder, ignore_errors=True)


def _is_dependency(folder: Path) -> bool:
    return folder.name in _DEPENDENCIES or any(os.path.exists(folder / mark) for mark in _ENVIRONMENT_MARKS)


def _link_in_copy(link: Path, origin: Path, copy: Path) -> Path:
    """It leads where the original does, or to the copy of that."""
    given = link.readlink()
    target = Path(os.path.normpath(link.parent / given))
    if not target.is_relative_to(origin):
        return target
    return copy / target.relative_to(origin) if given.is_absolute() else given
