"""Reads the text of files as a language server should see it."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from tools.backends import local_files
from tools.base.encoding_detection import decode_text
from tools.base.limits import MIB
from tools.documents.documents import Documents

MAX_FILE_BYTES = 2 * MIB

FileTexts = Mapping[Path, str | None]  # None means that there is no such file.


async def current_texts(paths: Iterable[Path], documents: Documents) -> dict[Path, str | None]:
    """Return each file's text: the editor's unsaved text as last seen, or else what is on disk.

    The text is None for a file that is missing, too large or binary.
    """
    wanted = list(paths)
    unsaved = documents.unsaved_files()

    def read(path: Path) -> str | None:
        on_disk = _read_from_disk(path)
        if path in unsaved and unsaved[path].disk == on_disk:
            return unsaved[path].buffer
        return on_disk

    return await asyncio.to_thread(lambda: {path: read(path) for path in wanted})


def _read_from_disk(path: Path) -> str | None:
    with suppress(OSError):
        info = local_files.file_info(path)
        if info and info.kind == "file" and info.size <= MAX_FILE_BYTES:
            return decode_text(local_files.read(path, 0, -1))
    return None
