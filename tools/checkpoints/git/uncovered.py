"""Tracked files that git changes where checkpoints do not look: outside the workspace, or in ignored folders.

If a branch switch were taken back without them, they would show as uncommitted changes.
"""

import os
import time
from collections.abc import Callable, Collection
from pathlib import Path

from tools.checkpoints.changes import UNKNOWN_FILE, FileChange, FileVersion, read_version
from tools.checkpoints.git import index
from tools.checkpoints.git.repository import Repository, split_fields
from tools.checkpoints.git.state import GitState
from tools.checkpoints.store.shadow_store import ShadowStore
from tools.checkpoints.survey.creation_time import was_created_before


class UncoveredFiles:
    """Make one just before a command, and ask for its `changes` afterwards."""

    def __init__(self, repository: Repository, is_covered: Callable[[Path], bool], max_bytes: int) -> None:
        self._repository = repository
        self._is_covered = is_covered
        self._max_bytes = max_bytes
        self._uncommitted: dict[str, FileVersion | None] = {}
        self._started_ns = time.time_ns()

    def keep_uncommitted(self, store: ShadowStore) -> None:
        """Store the modified files, of which git has no copy, before `git stash` or the like runs."""
        self._uncommitted = self._store_files(store, self._repository.top, self._modified_names())

    def changes(self, store: ShadowStore, before: GitState, after: GitState) -> list[FileChange]:
        """Return what git did to the uncovered files between two states, and store their contents."""
        # Git has replaced the files that are no longer modified, and those that it both staged and touched.
        names = set(self._uncommitted) - self._modified_names() if self._uncommitted else set()
        old_index: index.IndexEntries = {}
        if before.index != after.index:
            old_index = index.read_entries(self._repository, store, before)
            restaged = index.changed_names(old_index, index.read_entries(self._repository, store, after))
            names |= {name for name in self._filter_uncovered(restaged) if self._was_touched(name)}

        unmodified = [
            name for name in names if name not in self._uncommitted and _is_on_disk(old_index.get(name))
        ]
        old_versions = self._store_checked_out(store, before, unmodified) | self._uncommitted
        return self._compare_with_disk(store, names, old_versions, old_index)

    def _compare_with_disk(
        self,
        store: ShadowStore,
        names: set[str],
        old_versions: dict[str, FileVersion | None],
        old_index: index.IndexEntries,
    ) -> list[FileChange]:
        """Return the change to each of the files `names`, and store their new contents."""
        changes = []
        contents = []
        for name in sorted(names):
            path = str(self._repository.top / name)
            version, data = read_version(path, self._max_bytes)
            if name in old_versions:
                old_version = old_versions[name]
            elif version is None:
                continue
            elif name in old_index or was_created_before(path, self._started_ns):
                old_version = UNKNOWN_FILE  # Something was there, of which no copy is kept.
            else:
                old_version = None

            is_folder = version is not None and version.kind == "folder"
            if old_version != version and not is_folder:
                changes.append(FileChange(path, old_version, version))
                if data is not None:
                    contents.append(data)
        store.put(contents)
        return changes

    def _modified_names(self) -> set[str]:
        """Return the uncovered files that differ from the index."""
        listed = self._repository.run("diff-files", "--name-only", "--ignore-submodules", "-z")
        return self._filter_uncovered(split_fields(listed))

    def _filter_uncovered(self, names: Collection[str]) -> set[str]:
        return {name for name in names if not self._is_covered(self._repository.top / name)}

    def _was_touched(self, name: str) -> bool:
        """Whether the file has changed or gone since the command began."""
        try:
            return os.lstat(self._repository.top / name).st_ctime_ns >= self._started_ns
        except OSError:
            return True

    def _store_checked_out(
        self, store: ShadowStore, state: GitState, names: list[str]
    ) -> dict[str, FileVersion | None]:
        """Store the files as git would check them out from the index of `state`, with their line endings."""
        if not names:
            return {}
        with index.index_file(store, state) as path:
            folder = path.parent / "files"
            listing = "".join(f"{name}\0" for name in names)
            self._repository.run(
                "checkout-index", f"--prefix={folder}/", "-z", "--stdin", stdin=listing, index=path
            )
            return self._store_files(store, folder, names)

    def _store_files(
        self, store: ShadowStore, folder: Path, names: Collection[str]
    ) -> dict[str, FileVersion | None]:
        """Put the files `names` of `folder` in the store, and return the version of each."""
        versions = {}
        contents = []
        for name in names:
            versions[name], data = read_version(str(folder / name), self._max_bytes)
            if data is not None:
                contents.append(data)
        store.put(contents)
        return versions


def _is_on_disk(stages: list[index.IndexEntry] | None) -> bool:
    """Whether index entries stand for a plain file, and not a conflict, submodule or sparse placeholder."""
    return stages is not None and stages[0].flag == "H" and stages[0].mode != index.SUBMODULE_MODE
