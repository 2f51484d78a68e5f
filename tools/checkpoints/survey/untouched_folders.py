"""Has git tell which folders of a large workspace are untouched, which it does much faster than Python can.

Git is given an index made from a survey, in the layout of gitformat-index(5), and compares it with the disk.
"""

import hashlib
import os
import stat
import struct
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from tools.checkpoints.store.shadow_store import ShadowStore, has_git
from tools.checkpoints.survey.survey import CHANGED, MODE, FolderListing, Survey

MIN_FOLDERS = 500  # below this, starting git takes longer than looking

_ENTRY = struct.Struct(">10I20sH")
_SECOND_NS = 1_000_000_000
_WORD = 0xFFFFFFFF


class UntouchedFolderFinder:
    def __init__(self) -> None:
        self._made: Future[tuple[Survey, bytes]] | None = None  # an index, and the listings that it has

    def prepare(self, survey: Survey, taken_ns: int) -> None:
        """Begin on a new index, if it would cover much more."""
        if len(survey) < MIN_FOLDERS or sys.platform == "win32" or not has_git():
            return
        indexed = self._made.result()[0] if self._made else {}
        missing = [listing for folder, listing in survey.items() if indexed.get(folder) is not listing]
        if sum(_is_old(listing, taken_ns) for listing in missing) > len(survey) // 10:
            thread = ThreadPoolExecutor(1)
            self._made = thread.submit(_index_of, survey, taken_ns)
            thread.shutdown(wait=False)

    def untouched(self, store: ShadowStore, known: Survey) -> set[str]:
        """Folders of `known` whose files are as it has them, whatever their subfolders. This blocks."""
        indexed, index = self._made.result() if self._made else ({}, b"")
        if not (current := {folder for folder, listing in indexed.items() if known.get(folder) is listing}):
            return current
        with store.explain_errors(), tempfile.TemporaryDirectory(dir=store.folder) as name:
            Path(name, "index").write_bytes(index)
            env = {"GIT_INDEX_FILE": f"{name}/index", "GIT_WORK_TREE": "/"}
            status, listed, _ = store.git.diff_files(
                "--name-only",
                "-z",
                env=env,
                stdout_as_string=False,
                with_extended_output=True,
                with_exceptions=False,
            )
        return (
            set()
            if status
            else current - {os.path.dirname(f"/{path}") for path in os.fsdecode(listed).split("\0")}
        )


def _is_old(listing: FolderListing, taken_ns: int) -> bool:
    """Git counts in whole seconds, so it could miss a second change to a file that was new when listed."""
    return all(
        stat.S_ISDIR(stamp[MODE]) or stamp[CHANGED] + 3 * _SECOND_NS < taken_ns for stamp in listing.stamps
    )


def _index_of(survey: Survey, taken_ns: int) -> tuple[Survey, bytes]:
    survey = {folder: listing for folder, listing in survey.items() if _is_old(listing, taken_ns)}
    entries = sorted(entry for folder, listing in survey.items() for entry in _entries(folder, listing))
    body = struct.pack(">4sII", b"DIRC", 2, len(entries)) + b"".join(data for _, data in entries)
    return survey, body + hashlib.sha1(body, usedforsecurity=False).digest()


def _entries(folder: str, listing: FolderListing) -> Iterator[tuple[bytes, bytes]]:
    try:  # a file with another owner than its folder's merely counts as touched
        owner = os.stat(folder)[stat.ST_UID : stat.ST_GID + 1]
    except OSError:
        owner = (0, 0)
    for path, (mode, size, modified, changed, inode), blob in zip(
        listing.paths, listing.stamps, listing.blobs, strict=True
    ):
        if not stat.S_ISDIR(mode):
            name = os.fsencode(path)[1:]
            kind = 0o120000 if stat.S_ISLNK(mode) else 0o100755 if mode & 0o100 else 0o100644
            times = (
                changed // _SECOND_NS & _WORD,
                changed % _SECOND_NS,
                modified // _SECOND_NS & _WORD,
                modified % _SECOND_NS,
            )
            fields = (*times, 0, inode & _WORD, kind, *owner, size & _WORD, bytes.fromhex(blob or "1" * 40))
            padding = 8 - (_ENTRY.size + len(name)) % 8
            yield name, _ENTRY.pack(*fields, min(len(name), 0xFFF)) + name + bytes(padding)
