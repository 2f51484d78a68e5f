"""Keeps the long output of all sessions within one total, by cutting earlier files short. This blocks."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# A file of long output is SESSION/ID.txt, where ID is 12 hex digits. The other files there (patches, images
# and copies of the user's text) exist nowhere else, and are never cut.
_LONG_OUTPUT_GLOB = f"*/{'[0-9a-f]' * 12}.txt"
_CUT_NOTICE = b"\n[cut: the rest was removed, to keep all long output within limits.total_output_bytes]\n"
_SHORTENED_FILES_IN_TOTAL = 512  # A file is first cut to 1/512 of the total.


class _OutputFile(NamedTuple):
    modified_ns: int
    size: int
    path: Path


def make_room(current: Path, wanted_bytes: int, total_bytes: int) -> None:
    """Cut other files short, oldest first, until `current` can grow to `wanted_bytes` within `total_bytes`.

    Every large file is shortened before any is emptied.
    """
    oldest_first = sorted(_other_output_files(current))
    sizes = {file.path: file.size for file in oldest_first}
    excess = sum(sizes.values()) + wanted_bytes - total_bytes

    for kept_bytes in (total_bytes // _SHORTENED_FILES_IN_TOTAL, 0):
        for path, size in sizes.items():
            if excess <= 0:
                return
            if size > kept_bytes + len(_CUT_NOTICE):
                with suppress(OSError):
                    sizes[path] = _truncate_with_notice(path, kept_bytes)
                    excess -= size - sizes[path]


def _other_output_files(current: Path) -> list[_OutputFile]:
    """List the files of long output of all sessions, except `current`."""
    files = []
    for path in current.parent.parent.glob(_LONG_OUTPUT_GLOB):
        with suppress(OSError):
            if path != current and not path.is_symlink():
                status = path.stat()
                files.append(_OutputFile(status.st_mtime_ns, status.st_size, path))
    return files


def _truncate_with_notice(path: Path, kept_bytes: int) -> int:
    """Cut the file short, and end it with a line that says so. Returns its new size."""
    with path.open("r+b") as file:
        file.truncate(kept_bytes)
        file.seek(kept_bytes)
        return kept_bytes + file.write(_CUT_NOTICE)
