"""Where a command cannot be watched, what the survey does not hold is kept in advance. This blocks."""

import os
import stat
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from tools.base.limits import MIB, ToolLimits
from tools.checkpoints.preserve.preserver import DiskEntry, Preserver
from tools.checkpoints.survey.survey import MODE, SIZE, Survey

_MAX_FILES = 5_000
_MAX_BYTES = 512 * MIB
_MAX_READ_ONLY_PATHS = 200
_BULK_OF_REPOSITORY = ("pack", "lfs", "annex")  # An ordinary commit writes to none of these.


def keep_in_advance(preserver: Preserver, limits: ToolLimits) -> list[Path]:
    """Returns what there was too much of. A sandbox must make that read-only."""
    advance = _Advance(preserver, min(_MAX_BYTES, limits.trash_bytes))
    areas = preserver.areas
    paths = list(_outside(preserver.survey))
    # Build output comes last, since nothing else can do without its share.
    for path in sorted(paths, key=lambda path: areas.classify_path(path, is_folder=True).kind == "output"):
        advance.keep(path)
    preserver.originals.save(is_urgent=True)

    read_only = set(map(Path, advance.unkept))
    while len(read_only) > _MAX_READ_ONLY_PATHS:
        deepest = max(len(path.parts) for path in read_only)
        read_only = {path.parent if len(path.parts) == deepest else path for path in read_only}
    return sorted(read_only)


class _Advance:
    def __init__(self, preserver: Preserver, max_bytes: int) -> None:
        self.unkept: list[str] = []
        self._preserver = preserver
        self._files_left = _MAX_FILES
        self._bytes_left = max_bytes

    def keep(self, path: str) -> None:
        walk = self._preserver.areas.walk(path)
        entries = [DiskEntry(*each) for each in islice(walk, max(self._files_left, 0) + 1)]
        if not entries:
            return

        size = sum(entry.status.st_size for entry in entries if entry.is_file)
        top = entries[0]
        if len(entries) <= self._files_left and size <= self._bytes_left and self._copy(entries):
            self._files_left -= len(entries)
            self._bytes_left -= size
        elif top.area.kind == "data" or os.path.basename(path) in _BULK_OF_REPOSITORY:
            self.unkept.append(path)
        elif top.area.kind == "repository" and not top.is_file:
            self._preserver.copy(entries[:1])
            for name in sorted(os.listdir(path), key=lambda name: name == "objects"):
                self.keep(os.path.join(path, name))

    def _copy(self, entries: list[DiskEntry]) -> bool:
        if not self._preserver.copy(entries):
            return False
        if not entries[0].is_file:
            self._preserver.originals.flag(entries[0].path, "listed")
        return True


def _outside(survey: Survey) -> Iterator[str]:
    """The files that `survey` has no copy of, smallest first, and then the folders that it skipped."""
    files = [
        (stamp[SIZE], path)
        for listing in survey.values()
        for path, stamp, blob in zip(listing.paths, listing.stamps, listing.blobs, strict=True)
        if not blob and stat.S_ISREG(stamp[MODE])
    ]
    yield from (path for _, path in sorted(files))
    for listing in survey.values():
        yield from listing.ignored
