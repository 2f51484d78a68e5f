"""How a restoration handles files that are too large to read into memory. This blocks."""

from contextlib import suppress
from dataclasses import replace

from tools.checkpoints.changes import FileVersion
from tools.checkpoints.store.shadow_store import ShadowStore


def with_blob_id(version: FileVersion | None, path: str, store: ShadowStore) -> FileVersion | None:
    """Return `version`, with its blob id filled in if the file at `path` was too large to read at once."""
    if version is None or version.kind != "file" or version.blob or version.mode is None:
        return version
    try:
        return replace(version, blob=store.trash.identify(path))
    except OSError:
        return version


class DisplacedFiles:
    """Keeps in the trash the large files that a restoration is about to replace or remove."""

    def __init__(self, store: ShadowStore) -> None:
        self._trash = store.trash
        self._blobs: list[str] = []

    def keep(self, path: str) -> None:
        blob = self._trash.keep(path, will_be_deleted=True)
        self._blobs.append(blob)
        self._trash.sync([blob])

    def finish(self) -> None:
        """Give the trash its own copy of any file that stayed after all, and so still shares a hard link."""
        for blob in self._blobs:
            with suppress(OSError):
                self._trash.detach(blob)
