"""The files of a project that a copy of it links to. An unsandboxed command can write through a link."""

from collections.abc import Sequence
from pathlib import Path

from tools.backends import local_files
from tools.checkpoints.changes import PathChange, PathVersion, read_version
from tools.checkpoints.store.shadow_store import ShadowStore


class LinkedFiles:
    """Everything here blocks."""

    def __init__(self, paths: Sequence[Path], max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._before = {path: self._look_at(path) for path in paths}

    def changes(self, store: ShadowStore) -> list[PathChange]:
        changes = []
        for path, (old_info, old, old_data) in self._before.items():
            new_info, new, new_data = self._look_at(path)
            if (old_info, old) != (new_info, new):
                store.put(data for data in (old_data, new_data) if data is not None)
                changes.append(PathChange(str(path), old, new))
        return changes

    def _look_at(self, path: Path) -> tuple[object, PathVersion | None, bytes | None]:
        return local_files.file_info(path), *read_version(str(path), self._max_bytes)
