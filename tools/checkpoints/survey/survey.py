"""A picture of the workspace at one moment, and the differences between two. Everything here blocks.

This is not left to `git add`, which would lose permissions and empty folders, stop at nested repositories,
and take the files of a folder that is no longer ignored for new ones.
"""

import marshal
import os
import stat
import sys
import time
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from tools.base.git_blob import blob_id
from tools.base.limits import ToolLimits
from tools.checkpoints.changes import PathChange, PathVersion, read_content, version_of
from tools.checkpoints.store.shadow_store import ShadowStore, replace_file
from tools.checkpoints.survey.coverage import MADE_BY_TOOLS, Coverage
from tools.checkpoints.survey.creation_time import was_created_before

Stamp = tuple[int, int, int, int, int]
Sign = tuple[int, list[str]]  # of an ignored folder: a number that shows change, and its files if few
MODE, SIZE, MODIFIED, CHANGED, INODE = range(5)

stamp_of: Callable[[os.stat_result], Stamp] = attrgetter(
    "st_mode", "st_size", "st_mtime_ns", "st_mtime_ns" if sys.platform == "win32" else "st_ctime_ns", "st_ino"
)

_CACHE = f"survey-2-{marshal.version}"
_MOST_IN_SIGN = 200
_SECOND_NS = 1_000_000_000
_CLOCK_TICK_NS = 20_000_000


class FolderListing(NamedTuple):
    """One folder. `paths`, `stamps` and `blobs` run side by side."""

    stamp: Stamp
    paths: list[str]
    stamps: list[Stamp]
    blobs: list[str]
    covered: list[int]  # the places of the subfolders that are looked into
    ignored: dict[str, Sign]  # the other subfolders
    rules: int  # stands for the ignore rules that told the two apart
    taken_ns: int
    settled: bool  # nothing here is so new that it could change again and keep its stamp


Survey = dict[str, FolderListing]


class TooManyFilesError(Exception):
    """The workspace is past `checkpoint_files`."""


@dataclass
class Surveyor:
    """Takes one survey, and puts the contents that are new since `known` in the store."""

    store: ShadowStore
    limits: ToolLimits
    excluded: Container[str]
    known: Survey
    stop: Callable[[], bool]
    same_coverage: bool = False  # keep to the choice of folders in `known`, so that the two can be compared
    untouched: Collection[str] = ()  # folders of `known` whose files need no look
    unread: list[tuple[FolderListing, int]] = field(default_factory=list)
    started_ns: int = field(default_factory=time.time_ns)

    def take(self, roots: Iterable[Path]) -> Survey:
        survey, count = Survey(), 0
        waiting = [
            (str(r), stamp_of(r.stat()), Coverage.above(r, self.excluded)) for r in roots if r.is_dir()
        ]
        while waiting and not self.stop():
            folder, stamp, coverage = waiting.pop()
            if folder not in survey:
                survey[folder], coverage = self._list(folder, stamp, coverage)
                listing = survey[folder]
                waiting += [(listing.paths[i], listing.stamps[i], coverage) for i in listing.covered]
                if (count := count + len(listing.paths)) > self.limits.checkpoint_files:
                    raise TooManyFilesError
        self.store.put(self._read_new(survey))
        return survey

    def _list(self, folder: str, stamp: Stamp, coverage: Coverage) -> tuple[FolderListing, Coverage]:
        old = self.known.get(folder)
        if old and old.settled and old.stamp == stamp and self._is_as_it_was(folder, old):
            inner = coverage.within(folder, old.paths, old.stamps)
            if old.rules == inner.key and all(_sign(path) == sign for path, sign in old.ignored.items()):
                return old, inner

        paths, stamps = list_folder(folder)
        coverage = coverage.within(folder, paths, stamps)
        settled = all(is_settled(each, self.started_ns) for each in (stamp, *stamps))
        rules = old.rules if old and self.same_coverage else coverage.key
        new = FolderListing(stamp, paths, stamps, [""] * len(paths), [], {}, rules, self.started_ns, settled)
        places = {path: place for place, path in enumerate(old.paths if old else ())}
        decided = old is not None and (self.same_coverage or old.rules == coverage.key)
        for place, (path, found) in enumerate(zip(paths, stamps, strict=True)):
            was = old.stamps[places[path]] if old and path in places else None
            if stat.S_ISDIR(found[MODE]):
                if old and was and decided and (was[MODE], was[INODE]) == (found[MODE], found[INODE]):
                    covered = path not in old.ignored
                else:
                    covered = coverage.covers(path)
                if covered:
                    new.covered.append(place)
                else:
                    new.ignored[path] = _sign(path)
            elif old and was == found and is_settled(found, old.taken_ns):
                new.blobs[place] = old.blobs[places[path]]
            elif found[SIZE] <= self.limits.checkpoint_file_bytes and path not in self.excluded:
                self.unread.append((new, place))
        return new, coverage

    def _is_as_it_was(self, folder: str, old: FolderListing) -> bool:
        if folder not in self.untouched or old.ignored:
            return read_stamps(old.paths) == old.stamps
        return not old.covered or read_stamps([old.paths[i] for i in old.covered]) == [
            old.stamps[i] for i in old.covered
        ]

    def _read_new(self, survey: Survey) -> Iterator[bytes]:
        """Smallest first, until the workspace would fill half of the store."""
        if not self.unread:
            return
        room = self.limits.checkpoint_project_bytes // 2 - sum(
            stamp[SIZE]
            for old in survey.values()
            for stamp, blob in zip(old.stamps, old.blobs, strict=True)
            if blob
        )
        for listing, place in sorted(self.unread, key=lambda item: item[0].stamps[item[1]][SIZE]):
            path, stamp = listing.paths[place], listing.stamps[place]
            if self.stop() or (room := room - stamp[SIZE]) < 0:
                return
            if (data := read_content(path, stamp[MODE], self.limits.checkpoint_file_bytes)) is not None:
                listing.blobs[place] = blob_id(data)
                yield data


def differences(before: Survey, after: Survey, since_ns: int) -> list[PathChange]:
    """`since_ns` is when `before` was taken."""
    folders = [
        folder for folder in before.keys() | after.keys() if before.get(folder) is not after.get(folder)
    ]
    old, new = _versions(before, folders), _versions(after, folders)
    inodes = {stamp[INODE] for stamp, _ in old.values()}
    changes = []
    for path in sorted(old.keys() | new.keys()):
        (old_stamp, was), (new_stamp, now) = old.get(path, (None, None)), new.get(path, (None, None))
        if was and now and old_stamp and new_stamp:
            untouched = was.kind == now.kind and old_stamp[:CHANGED] == new_stamp[:CHANGED]
            if was == now if was.is_known and now.is_known else untouched:
                continue
        if (
            now
            and now.kind == "file"
            and new_stamp
            and new_stamp[INODE] not in inodes
            and was_created_before(path, since_ns)
        ):
            was = PathVersion("file")  # it was moved here from out of our sight, and may be the only copy
        changes.append(PathChange(path, was, now))
        if was and now and was.kind == now.kind == "ignored":
            held = before[os.path.dirname(path)].ignored[path][1]
            changes += [PathChange(inner, was, None) for inner in held if not os.path.lexists(inner)]
    return changes


def load_saved(store: ShadowStore) -> Survey:
    """The survey last saved, whose contents are all in the store."""
    try:
        saved = marshal.loads((store.folder / _CACHE).read_bytes())
        return {folder: FolderListing(*fields) for folder, fields in saved}
    except (OSError, EOFError, ValueError, TypeError):  # it only saves time
        return {}


def discard_saved(store: ShadowStore) -> None:
    for saved in store.folder.glob("survey-*"):
        saved.unlink(missing_ok=True)


def save(store: ShadowStore, survey: Survey) -> None:
    discard_saved(store)  # another Python's may name contents that have gone
    replace_file(store.folder / _CACHE, marshal.dumps([(name, tuple(each)) for name, each in survey.items()]))


def read_stamps(paths: list[str]) -> list[Stamp] | None:
    try:
        return list(map(stamp_of, map(os.lstat, paths)))
    except OSError:
        return None


def list_folder(folder: str, most: int = sys.maxsize) -> tuple[list[str], list[Stamp]]:
    try:
        names = os.listdir(folder)
    except OSError:
        names = []
    paths = [os.path.join(folder, name) for name in names if len(names) <= most]
    found = {path: stamps[0] for path in paths if (stamps := read_stamps([path]))}
    return list(found), list(found.values())


def is_settled(stamp: Stamp, taken_ns: int) -> bool:
    is_coarse = stamp[CHANGED] % _SECOND_NS == 0  # some file systems count in one or two seconds
    return stamp[CHANGED] + (2 * _SECOND_NS if is_coarse else _CLOCK_TICK_NS) < taken_ns


def _sign(folder: str) -> Sign:
    name = os.path.basename(folder)
    # Merely looking at a repository touches its folder, but only a commit or a checkout touches this log.
    stamps = read_stamps([os.path.join(folder, "logs", "HEAD") if name == ".git" else folder]) or []
    paths, inner = ([], []) if name in MADE_BY_TOOLS else list_folder(folder, _MOST_IN_SIGN)
    return hash(tuple(stamp[MODIFIED] for stamp in (*stamps, *inner))), paths


def _versions(survey: Survey, folders: list[str]) -> dict[str, tuple[Stamp, PathVersion]]:
    versions = {}
    for listing in filter(None, map(survey.get, folders)):
        for path, stamp, blob in zip(listing.paths, listing.stamps, listing.blobs, strict=True):
            if path in listing.ignored:
                versions[path] = ((0, 0, listing.ignored[path][0], 0, 0), PathVersion("ignored"))
            elif version := version_of(stamp[MODE], blob):
                versions[path] = (stamp, version)
    return versions
