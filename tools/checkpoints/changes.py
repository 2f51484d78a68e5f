"""What became of a path: its version before and after."""

import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from tools.base.git_blob import blob_id

PathKind = Literal["file", "link", "folder", "ignored"]  # an ignored folder is one that is not looked into


@dataclass(frozen=True, slots=True)
class PathVersion:
    kind: PathKind
    blob: str = ""  # git's id for a file's bytes or a link's target; empty if no copy was kept
    mode: int | None = None

    @property
    def is_known(self) -> bool:
        return self.kind == "folder" or bool(self.blob)


@dataclass(frozen=True, slots=True)
class PathChange:
    """None stands for "nothing is there"."""

    path: str
    before: PathVersion | None
    after: PathVersion | None

    def reversed(self) -> "PathChange":
        return PathChange(self.path, self.after, self.before)


def blobs_of(changes: Iterable[PathChange]) -> set[str]:
    versions = (version for change in changes for version in (change.before, change.after))
    return {version.blob for version in versions if version and version.blob}


def same_content(one: PathVersion | None, other: PathVersion | None) -> bool:
    if one is None or other is None:
        return one is other
    return one.is_known and (one.kind, one.blob) == (other.kind, other.blob)


def version_of(mode: int, blob: str) -> PathVersion | None:
    """`mode` is a whole `st_mode`. A socket, pipe or device has no version."""
    if stat.S_ISDIR(mode):
        return PathVersion("folder", "", stat.S_IMODE(mode))
    if stat.S_ISLNK(mode):
        return PathVersion("link", blob)
    return PathVersion("file", blob, stat.S_IMODE(mode)) if stat.S_ISREG(mode) else None


def read_content(path: str, mode: int, most_bytes: int) -> bytes | None:
    """A file's bytes or a link's target. None if it is too large, cannot be read, or is neither."""
    flags = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)  # it may have been swapped since
    try:
        if stat.S_ISLNK(mode):
            return os.fsencode(os.readlink(path))
        if stat.S_ISREG(mode):
            with open(path, "rb", 0, opener=lambda name, usual: os.open(name, usual | flags)) as file:
                return file.read() if os.fstat(file.fileno()).st_size <= most_bytes else None
    except OSError:
        pass
    return None


def changes_by_path(changes: Iterable[PathChange]) -> dict[str, list[PathChange]]:
    """Each path's changes in order. Those with nobody else's in between are joined into one."""
    steps: dict[str, list[PathChange]] = {}
    for change in changes:
        earlier = steps.setdefault(change.path, [])
        if earlier and _follows(earlier[-1].after, change.before):
            change = PathChange(change.path, earlier.pop().before, change.after)
        if change.before != change.after or (change.before and not change.before.is_known):
            earlier.append(change)
    return {path: changes for path, changes in sorted(steps.items()) if changes}


def _follows(left: PathVersion | None, found: PathVersion | None) -> bool:
    if left and found and None not in (left.mode, found.mode) and left.mode != found.mode:
        return False
    return same_content(left, found)


def read_version(path: str, most_bytes: int) -> tuple[PathVersion | None, bytes | None]:
    """What is on disk at `path`, and its content unless that is too large."""
    try:
        mode = os.lstat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return None, None
    data = read_content(path, mode, most_bytes)
    return version_of(mode, "" if data is None else blob_id(data)) or PathVersion("file"), data
