"""A survey lists the workspace at one moment, and puts its files' contents in the store. This blocks.

This is not left to `git add`, which would lose permissions and empty folders, stop at nested repositories,
and take the files of a folder that is no longer ignored for new ones.
"""

import os
import stat
import time
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tools.base.git_blob import blob_id
from tools.base.limits import ToolLimits
from tools.checkpoints.changes import read_content
from tools.checkpoints.store.shadow_store import ShadowStore
from tools.checkpoints.survey.coverage import MADE_BY_TOOLS, Coverage
from tools.checkpoints.survey.stamps import (
    INODE,
    MODE,
    MODIFIED,
    SIZE,
    Stamp,
    is_settled,
    list_folder,
    read_stamps,
    stamp_of,
)

# All that a survey knows of an ignored folder: a hash that shows change, and its entries if they are few.
FolderSummary = tuple[int, list[str]]

_MAX_ENTRIES_IN_SUMMARY = 200


class FolderListing(NamedTuple):
    """One folder of a survey. It is stored as a tuple, so the order of its fields must stay."""

    stamp: Stamp  # The folder's own.
    paths: list[str]  # Its entries. `paths`, `stamps` and `blobs` run side by side.
    stamps: list[Stamp]
    blobs: list[str]  # A blob is empty if the store has no copy.
    covered: list[int]  # The indexes of the subfolders that are looked into.
    ignored: dict[str, FolderSummary]  # The other subfolders.
    rules_key: int  # Identifies the ignore rules that told the two apart.
    taken_ns: int
    is_settled: bool  # Nothing here is so new that it could change again and keep its stamp.


Survey = dict[str, FolderListing]  # The key is the folder's path.


class TooManyFilesError(Exception):
    """The workspace has more files than `limits.checkpoint_files`."""


@dataclass
class Surveyor:
    """Takes one survey, and reads only the files that have changed since the `previous` one."""

    store: ShadowStore
    limits: ToolLimits
    excluded: Container[str]
    previous: Survey
    stop: Callable[[], bool]
    same_coverage: bool = False  # Look into the same folders as `previous`, so that the two can be compared.
    untouched: Collection[str] = ()  # The folders of `previous` whose files are known not to have changed.
    files_to_read: list[tuple[FolderListing, int]] = field(default_factory=list)  # With each one's index.
    started_ns: int = field(default_factory=time.time_ns)

    def take(self, roots: Iterable[Path]) -> Survey:
        """Survey the folders `roots`. The result is incomplete if `stop` came true meanwhile."""
        survey = Survey()
        entry_count = 0
        waiting = [
            (str(root), stamp_of(root.stat()), Coverage.above(root, self.excluded))
            for root in roots
            if root.is_dir()
        ]
        while waiting and not self.stop():
            folder, stamp, outer_coverage = waiting.pop()
            if folder in survey:
                continue

            listing, coverage = self._list_folder(folder, stamp, outer_coverage)
            survey[folder] = listing
            waiting += [(listing.paths[index], listing.stamps[index], coverage) for index in listing.covered]
            entry_count += len(listing.paths)
            if entry_count > self.limits.checkpoint_files:
                raise TooManyFilesError

        self.store.put(self._read_changed_files(survey))
        return survey

    def _list_folder(self, folder: str, stamp: Stamp, outer: Coverage) -> tuple[FolderListing, Coverage]:
        """Return a folder's listing and ignore rules. An unchanged folder keeps the very same listing."""
        old = self.previous.get(folder)
        if old and old.is_settled and old.stamp == stamp and self._has_same_entries(folder, old):
            coverage = outer.within(folder, old.paths, old.stamps)
            if old.rules_key == coverage.key and _has_same_ignored_folders(old):
                return old, coverage

        paths, stamps = list_folder(folder)
        coverage = outer.within(folder, paths, stamps)
        listing = FolderListing(
            stamp=stamp,
            paths=paths,
            stamps=stamps,
            blobs=[""] * len(paths),
            covered=[],
            ignored={},
            rules_key=old.rules_key if old and self.same_coverage else coverage.key,
            taken_ns=self.started_ns,
            is_settled=all(is_settled(entry_stamp, self.started_ns) for entry_stamp in (stamp, *stamps)),
        )
        self._fill_listing(listing, old, coverage)
        return listing, coverage

    def _fill_listing(self, listing: FolderListing, old: FolderListing | None, coverage: Coverage) -> None:
        """Sort the subfolders into covered and ignored. Give each file its old blob, or queue it."""
        old_indexes = {path: index for index, path in enumerate(old.paths)} if old else {}
        has_same_rules = old is not None and (self.same_coverage or old.rules_key == coverage.key)

        for index, (path, stamp) in enumerate(zip(listing.paths, listing.stamps, strict=True)):
            old_stamp = old.stamps[old_indexes[path]] if old and path in old_indexes else None
            if stat.S_ISDIR(stamp[MODE]):
                if old and has_same_rules and _is_same_folder(old_stamp, stamp):
                    is_covered = path not in old.ignored
                else:
                    is_covered = coverage.covers(path)

                if is_covered:
                    listing.covered.append(index)
                else:
                    listing.ignored[path] = _summarize_folder(path)
            elif old and old_stamp == stamp and is_settled(stamp, old.taken_ns):
                listing.blobs[index] = old.blobs[old_indexes[path]]
            elif stamp[SIZE] <= self.limits.checkpoint_file_bytes and path not in self.excluded:
                self.files_to_read.append((listing, index))

    def _has_same_entries(self, folder: str, old: FolderListing) -> bool:
        """Whether every entry of `folder` still has the stamp that `old` gives it."""
        if folder not in self.untouched or old.ignored:
            return read_stamps(old.paths) == old.stamps
        if not old.covered:
            return True

        # Git has vouched for the files, but not for the subfolders.
        subfolders = [old.paths[index] for index in old.covered]
        return read_stamps(subfolders) == [old.stamps[index] for index in old.covered]

    def _read_changed_files(self, survey: Survey) -> Iterator[bytes]:
        """Yield the contents of the queued files, and enter their blobs in their listings.

        The smallest come first, and reading stops where the workspace would fill half of the store.
        """
        if not self.files_to_read:
            return

        bytes_left = self.limits.checkpoint_project_bytes // 2 - _stored_bytes(survey)
        for listing, index in sorted(self.files_to_read, key=_size_of_queued_file):
            stamp = listing.stamps[index]
            bytes_left -= stamp[SIZE]
            if self.stop() or bytes_left < 0:
                return

            data = read_content(listing.paths[index], stamp[MODE], self.limits.checkpoint_file_bytes)
            if data is not None:
                listing.blobs[index] = blob_id(data)
                yield data


def _size_of_queued_file(queued: tuple[FolderListing, int]) -> int:
    listing, index = queued
    return listing.stamps[index][SIZE]


def _stored_bytes(survey: Survey) -> int:
    """Return the total size of the surveyed files of which the store has a copy."""
    return sum(
        stamp[SIZE]
        for listing in survey.values()
        for stamp, blob in zip(listing.stamps, listing.blobs, strict=True)
        if blob
    )


def _is_same_folder(old: Stamp | None, new: Stamp) -> bool:
    return old is not None and old[MODE] == new[MODE] and old[INODE] == new[INODE]


def _has_same_ignored_folders(old: FolderListing) -> bool:
    return all(_summarize_folder(path) == summary for path, summary in old.ignored.items())


def _summarize_folder(folder: str) -> FolderSummary:
    """Hash the times of an ignored folder and of its entries, without going any deeper."""
    name = os.path.basename(folder)
    # Merely looking at a repository touches its folder, but only a commit or a checkout touches this log.
    timed_path = os.path.join(folder, "logs", "HEAD") if name == ".git" else folder
    stamps = read_stamps([timed_path]) or []

    paths: list[str] = []
    if name not in MADE_BY_TOOLS:
        paths, entry_stamps = list_folder(folder, _MAX_ENTRIES_IN_SUMMARY)
        stamps += entry_stamps
    return hash(tuple(stamp[MODIFIED] for stamp in stamps)), paths
