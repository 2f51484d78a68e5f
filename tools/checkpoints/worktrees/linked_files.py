"""The files of a project that a copy of it links to. An unsandboxed command can write through a link."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tools.backends import local_files
from tools.checkpoints.changes import FileChange, FileVersion, read_version
from tools.checkpoints.store.shadow_store import ShadowStore
from tools.workspace.interface import FileInfo


class _LinkedFileState(NamedTuple):
    info: FileInfo | None  # This shows a change even to a file that is too large to read.
    version: FileVersion | None
    data: bytes | None


class LinkedFiles:
    """Make one just before a command, and ask for its `changes` afterwards. Everything here blocks."""

    def __init__(self, paths: Sequence[Path], max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._before = {path: self._read_state(path) for path in paths}

    def changes(self, store: ShadowStore) -> list[FileChange]:
        """Return the changes to the files since this was made, and put their contents in `store`."""
        changes = []
        for path, old in self._before.items():
            new = self._read_state(path)
            if old.info != new.info or old.version != new.version:
                store.put(data for data in (old.data, new.data) if data is not None)
                changes.append(FileChange(str(path), old.version, new.version))
        return changes

    def _read_state(self, path: Path) -> _LinkedFileState:
        info = local_files.file_info(path)
        version, data = read_version(str(path), self._max_bytes)
        return _LinkedFileState(info, version, data)
