"""Keeps the long output of all sessions within one total, by cutting earlier files short. This blocks."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# Beside these lie patches, images and copies of the user's text, which exist nowhere else and are never cut.
_LONG_OUTPUT = f"*/{'[0-9a-f]' * 12}.txt"
_MARK = b"\n[cut: the rest was removed, to keep all long output within limits.total_output_bytes]\n"
_FILES_IN_TOTAL = 512  # a file is first cut to this share of the total


class _File(NamedTuple):
    changed_ns: int
    size: int
    path: Path


def make_room(current: Path, wanted_bytes: int, total_bytes: int) -> None:
    """Let `current` grow to `wanted_bytes`. Large files are shortened before any is emptied, oldest first."""
    files = sorted(_files_besides(current))
    sizes = {file.path: file.size for file in files}
    excess = sum(sizes.values()) + wanted_bytes - total_bytes

    for length in (total_bytes // _FILES_IN_TOTAL, 0):
        for path, size in sizes.items():
            if excess <= 0:
                return
            if size > length + len(_MARK):
                with suppress(OSError):
                    sizes[path] = _cut(path, length)
                    excess -= size - sizes[path]


def _files_besides(current: Path) -> list[_File]:
    files = []
    for path in current.parent.parent.glob(_LONG_OUTPUT):
        with suppress(OSError):
            if path != current and not path.is_symlink():
                status = path.stat()
                files.append(_File(status.st_mtime_ns, status.st_size, path))
    return files


def _cut(path: Path, length: int) -> int:
    """Returns the new size."""
    with path.open("r+b") as file:
        file.truncate(length)
        file.seek(length)
        return length + file.write(_MARK)
