"""Remembers the encodings of a session's files.

Detecting an encoding anew after each edit could give another answer, and so garble the file.
"""

import asyncio
from pathlib import Path
from typing import Any, NamedTuple

from tools.base.encoding import Encoding
from tools.base.encoding_detection import detect_encoding


class _RememberedEncoding(NamedTuple):
    data_hash: int  # The encoding holds only for the bytes with this hash.
    encoding: Encoding


class FileEncodings:
    def __init__(self) -> None:
        self._remembered: dict[Path, _RememberedEncoding] = {}
        self._named_by_model: dict[Path, Encoding] = {}

    async def look_up(self, path: Path, data: bytes | None) -> Encoding | None:
        """Return the encoding of `data`, the contents of `path`, or None if it has to be detected afresh."""
        remembered = self._remembered.get(path)
        if remembered and remembered.data_hash == hash(data):
            return remembered.encoding
        if data and path in self._named_by_model:
            return await asyncio.to_thread(detect_encoding, data, earlier=self._named_by_model[path])
        return None

    def is_remembered(self, path: Path) -> bool:
        return path in self._remembered

    def remember(self, path: Path, data: bytes | None, encoding: Encoding) -> None:
        self._remembered[path] = _RememberedEncoding(hash(data), encoding)

    def set_named_by_model(self, path: Path, encoding: Encoding) -> None:
        """Use `encoding` in place of later guesses about the file, even after its contents change."""
        self._named_by_model[path] = encoding

    def record_move(self, source: Path, target: Path | None) -> None:
        move_path_keys(self._remembered, source, target)
        move_path_keys(self._named_by_model, source, target)


def move_path_keys(by_path: dict[Path, Any], source: Path, target: Path | None) -> None:
    """Move each key that is `source` or lies below it to `target`. With no `target`, remove those keys."""
    moved_paths = [path for path in by_path if path.is_relative_to(source)]
    for path in moved_paths:
        value = by_path.pop(path)
        if target:
            by_path[target / path.relative_to(source)] = value
