"""Tracked files that git changes where checkpoints do not look: outside the workspace, or in ignored folders.

If a branch switch were taken back without them, they would show as uncommitted changes.
"""

import os
import time
from collections.abc import Callable, Collection
from pathlib import Path

from tools.checkpoints.changes import PathChange, PathVersion, read_version
from tools.checkpoints.git import index
from tools.checkpoints.git.repository import Repository, split_fields
from tools.checkpoints.git.state import GitState
from tools.checkpoints.store.shadow_store import ShadowStore
from tools.checkpoints.survey.creation_time import was_created_before

_Found = tuple[PathVersion | None, bytes | None]


class UncoveredFiles:
    """Make one just before a command."""

    def __init__(self, repository: Repository, is_covered: Callable[[Path], bool], max_bytes: int) -> None:
        self._repository = repository
        self._is_covered = is_covered
        self._max_bytes = max_bytes
        self._uncommitted: dict[str, PathVersion | None] = {}
        self._started_ns = time.time_ns()

    def keep_uncommitted(self, store: ShadowStore) -> None:
        """Git has no copy of these, and `git stash` or `git reset --hard` would replace them."""
        found = {name: self._look(self._repository.top, name) for name in self._modified_names()}
        store.put(data for _, data in found.values() if data is not None)
        self._uncommitted = {name: version for name, (version, _) in found.items()}

    def changes(self, store: ShadowStore, before: GitState, after: GitState) -> list[PathChange]:
        names = set(self._uncommitted) - self._modified_names() if self._uncommitted else set()
        entries: index.Entries = {}
        if before.index != after.index:
            entries = index.read_entries(self._repository, store, before)
            restaged = index.changed_names(entries, index.read_entries(self._repository, store, after))
            names |= {name for name in self._uncovered(restaged) if self._was_touched(name)}

        clean = [name for name in names if name not in self._uncommitted and _is_on_disk(entries.get(name))]
        old = {**self._checked_out(store, before, clean), **self._uncommitted}
        changes, contents = list[PathChange](), list[bytes]()
        for name in sorted(names):
            path = str(self._repository.top / name)
            version, data = self._look(self._repository.top, name)
            if name not in old and version is None:
                continue
            was = old.get(name)
            if name not in old and (name in entries or was_created_before(path, self._started_ns)):
                was = PathVersion("file")  # something was there, of which no copy is kept
            if was != version and not (version and version.kind == "folder"):
                changes.append(PathChange(path, was, version))
                contents += [] if data is None else [data]
        store.put(contents)
        return changes

    def _modified_names(self) -> set[str]:
        listed = self._repository.run("diff-files", "--name-only", "--ignore-submodules", "-z")
        return self._uncovered(split_fields(listed))

    def _uncovered(self, names: Collection[str]) -> set[str]:
        return {name for name in names if not self._is_covered(self._repository.top / name)}

    def _was_touched(self, name: str) -> bool:
        try:
            return os.lstat(self._repository.top / name).st_ctime_ns >= self._started_ns
        except OSError:
            return True

    def _checked_out(
        self, store: ShadowStore, state: GitState, names: list[str]
    ) -> dict[str, PathVersion | None]:
        """The files as git writes them from the index of `state`, with their line endings."""
        if not names:
            return {}
        with index.index_file(store, state) as path:
            folder = path.parent / "files"
            given = "".join(f"{name}\0" for name in names)
            self._repository.run(
                "checkout-index", f"--prefix={folder}/", "-z", "--stdin", given=given, index=path
            )
            found = {name: self._look(folder, name) for name in names}
        store.put(data for _, data in found.values() if data is not None)
        return {name: version for name, (version, _) in found.items()}

    def _look(self, top: Path, name: str) -> _Found:
        return read_version(str(top / name), self._max_bytes)


def _is_on_disk(stages: list[index.IndexEntry] | None) -> bool:
    """False for a conflict, a submodule, and a file that a sparse checkout leaves out."""
    return stages is not None and stages[0].flag == "H" and stages[0].mode != index.SUBMODULE_MODE
