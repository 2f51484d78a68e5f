"""How a restoration handles contents that are in the trash, or that were only moved. This blocks."""

from contextlib import suppress
from dataclasses import replace

from tools.checkpoints.changes import PathVersion
from tools.checkpoints.store.shadow_store import ShadowStore


def with_blob_id(version: PathVersion | None, path: str, store: ShadowStore) -> PathVersion | None:
    """`version`, with its id even if the file at `path` was too large to read at once."""
    if version is None or version.kind != "file" or version.blob or version.mode is None:
        return version
    try:
        return replace(version, blob=store.trash.identify(path))
    except OSError:
        return version


class DisplacedFiles:
    """The large files that a restoration is about to replace or remove."""

    def __init__(self, store: ShadowStore) -> None:
        self._trash = store.trash
        self._blobs: list[str] = []

    def keep(self, path: str) -> None:
        self._blobs.append(self._trash.keep(path, is_leaving=True))
        self._trash.sync(self._blobs[-1:])

    def finish(self) -> None:
        """One that has stayed after all must not go on sharing its contents with the trash."""
        for blob in self._blobs:
            with suppress(OSError):
                self._trash.detach(blob)
