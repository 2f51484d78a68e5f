"""What became of a path: its version before and after."""

import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Kind = Literal["file", "link", "folder", "ignored"]  # an ignored folder is one that is not looked into


@dataclass(frozen=True, slots=True)
class Version:
    kind: Kind
    blob: str = ""  # git's id for a file's bytes or a link's target; empty if no copy was kept
    mode: int | None = None

    @property
    def is_known(self) -> bool:
        return self.kind == "folder" or bool(self.blob)


@dataclass(frozen=True, slots=True)
class Change:
    """None stands for "nothing is there"."""

    path: str
    before: Version | None
    after: Version | None

    def reversed(self) -> "Change":
        return Change(self.path, self.after, self.before)


def blobs_of(changes: Iterable[Change]) -> set[str]:
    versions = (version for change in changes for version in (change.before, change.after))
    return {version.blob for version in versions if version and version.blob}


def same_content(one: Version | None, other: Version | None) -> bool:
    if one is None or other is None:
        return one is other
    return one.is_known and (one.kind, one.blob) == (other.kind, other.blob)


def version_of(mode: int, blob: str) -> Version | None:
    """`mode` is a whole `st_mode`. A socket, pipe or device has no version."""
    if stat.S_ISDIR(mode):
        return Version("folder", "", stat.S_IMODE(mode))
    if stat.S_ISLNK(mode):
        return Version("link", blob)
    return Version("file", blob, stat.S_IMODE(mode)) if stat.S_ISREG(mode) else None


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


def by_path(changes: Iterable[Change]) -> dict[str, list[Change]]:
    """Each path's changes in order. Those with nobody else's in between are joined into one."""
    steps: dict[str, list[Change]] = {}
    for change in changes:
        earlier = steps.setdefault(change.path, [])
        if earlier and _follows(earlier[-1].after, change.before):
            change = Change(change.path, earlier.pop().before, change.after)
        if change.before != change.after or (change.before and not change.before.is_known):
            earlier.append(change)
    return {path: changes for path, changes in sorted(steps.items()) if changes}


def _follows(left: Version | None, found: Version | None) -> bool:
    if left and found and None not in (left.mode, found.mode) and left.mode != found.mode:
        return False
    return same_content(left, found)
