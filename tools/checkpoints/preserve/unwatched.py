"""Where a command cannot be watched, what the survey does not hold is kept in advance. This blocks."""

import os
import stat
from itertools import islice
from pathlib import Path

from tools.base.limits import MIB, ToolLimits
from tools.checkpoints.preserve.preserver import Preserver
from tools.checkpoints.survey.folder_kinds import DiskEntry
from tools.checkpoints.survey.stamps import MODE, SIZE
from tools.checkpoints.survey.survey import Survey

_MAX_FILES = 5_000
_MAX_BYTES = 512 * MIB
_MAX_READ_ONLY_PATHS = 200
_BULK_OF_REPOSITORY = ("pack", "lfs", "annex")  # An ordinary commit writes to none of these folders.


def keep_in_advance(preserver: Preserver, limits: ToolLimits) -> list[Path]:
    """Copy what the survey skipped. Return what did not fit, which a sandbox must make read-only."""

    def is_build_output(path: str) -> bool:
        return preserver.areas.classify_folder(path).kind == "output"

    copier = _AdvanceCopier(preserver, min(_MAX_BYTES, limits.trash_bytes))
    # Build output comes last, since nothing else can do without its share.
    for path in sorted(_paths_without_copy(preserver.survey), key=is_build_output):
        copier.keep(path)
    preserver.originals.save(is_urgent=True)
    return _merge_into_parents(set(map(Path, copier.unkept_paths)))


class _AdvanceCopier:
    """Copies files and whole folders to the trash until its budget is spent."""

    def __init__(self, preserver: Preserver, max_bytes: int) -> None:
        self.unkept_paths: list[str] = []
        self._preserver = preserver
        self._files_left = _MAX_FILES
        self._bytes_left = max_bytes

    def keep(self, path: str) -> None:
        """Copy `path` with all below it. If that is too much, note data as unkept and split a repository."""
        walk = self._preserver.areas.walk(path)
        entries = list(islice(walk, max(self._files_left, 0) + 1))  # One more shows that they do not fit.
        if not entries:
            return

        size = sum(entry.status.st_size for entry in entries if entry.is_file)
        fits = len(entries) <= self._files_left and size <= self._bytes_left
        top = entries[0]
        if fits and self._copy_whole(entries):
            self._files_left -= len(entries)
            self._bytes_left -= size
        elif top.area.kind == "data" or os.path.basename(path) in _BULK_OF_REPOSITORY:
            self.unkept_paths.append(path)
        elif top.area.kind == "repository" and not top.is_file:
            # Git must be able to write here, so as much as fits is kept, and the objects last.
            self._preserver.copy_in_advance([top])
            for name in sorted(os.listdir(path), key=lambda name: name == "objects"):
                self.keep(os.path.join(path, name))

    def _copy_whole(self, entries: list[DiskEntry]) -> bool:
        """Copy a file, or a folder followed by all its entries. Return whether all of them are kept."""
        if not self._preserver.copy_in_advance(entries):
            return False
        if not entries[0].is_file:
            self._preserver.originals.flag(entries[0].path, "listed")
        return True


def _paths_without_copy(survey: Survey) -> list[str]:
    """Return the files that `survey` has no copy of, smallest first, and then the folders that it skipped."""
    sized_files = []
    ignored_folders: list[str] = []
    for listing in survey.values():
        ignored_folders += listing.ignored
        for path, stamp, blob in zip(listing.paths, listing.stamps, listing.blobs, strict=True):
            if not blob and stat.S_ISREG(stamp[MODE]):
                sized_files.append((stamp[SIZE], path))
    return [path for _, path in sorted(sized_files)] + ignored_folders


def _merge_into_parents(paths: set[Path]) -> list[Path]:
    """Replace the deepest of `paths` with their parents, until there are few enough for a sandbox."""
    while len(paths) > _MAX_READ_ONLY_PATHS:
        max_depth = max(len(path.parts) for path in paths)
        paths = {path.parent if len(path.parts) == max_depth else path for path in paths}
    return sorted(paths)
