"""The files of a project that a copy of it links to. An unsandboxed command can write through a link."""

from collections.abc import Sequence
from pathlib import Path

from tools.backends import local_files
from tools.checkpoints.changes import Change, Version
from tools.checkpoints.restore.restore import look
from tools.checkpoints.store.shadow_store import Store


class LinkedFiles:
    """Everything here blocks."""

    def __init__(self, paths: Sequence[Path], max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._before = {path: self._look_at(path) for path in paths}

    def changes(self, store: Store) -> list[Change]:
        changes = []
        for path, (old_info, old, old_data) in self._before.items():
            new_info, new, new_data = self._look_at(path)
            if (old_info, old) != (new_info, new):
                store.put(data for data in (old_data, new_data) if data is not None)
                changes.append(Change(str(path), old, new))
        return changes

    def _look_at(self, path: Path) -> tuple[object, Version | None, bytes | None]:
        return local_files.file_info(path), *look(str(path), self._max_bytes)
