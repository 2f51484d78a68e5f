"""Finds the matching lines of a file in any encoding, in memory that no file or line can make grow."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tools.base.stream_decoder import NotTextError, StreamDecoder

_BLOCK_BYTES = 1024 * 1024
# The pieces of a long line overlap by this much, so that a match which spans two is whole in one.
_OVERLAP_CHARS = 65_536
_SHOWN_CHARS = 1_000


def matching_lines(path: Path, pattern: re.Pattern[str]) -> Iterator[tuple[int, str]]:
    """Yield the number and the start of each line of the file that matches `pattern`."""
    number = 1
    unfinished = ""
    long_line: _LongLine | None = None
    for text in _text_blocks(path):
        *lines, unfinished = (unfinished + text).split("\n")
        if lines and long_line:
            if long_line.search_piece(lines.pop(0).removesuffix("\r"), is_last=True):
                yield number, long_line.start
            long_line = None
            number += 1

        for line in lines:
            if pattern.search(line.removesuffix("\r")):
                yield number, line[:_SHOWN_CHARS]
            number += 1

        if len(unfinished) > _BLOCK_BYTES:
            long_line = long_line or _LongLine(pattern, unfinished[:_SHOWN_CHARS])
            long_line.search_piece(unfinished, is_last=False)
            unfinished = unfinished[-_OVERLAP_CHARS:]


class _LongLine:
    """A line that is searched in overlapping pieces."""

    def __init__(self, pattern: re.Pattern[str], start: str) -> None:
        self.start = start
        self._pattern = pattern
        self._position = 0
        self._has_matched = False

    def search_piece(self, piece: str, *, is_last: bool) -> bool:
        """Search the next piece, and return whether it or an earlier one holds a match."""
        match = None if self._has_matched else self._pattern.search(piece, self._position)
        if match:
            # The line does not end where the piece does, so the next piece judges a match that begins there.
            self._has_matched = is_last or match.start() <= len(piece) - _OVERLAP_CHARS
        self._position = 1  # A later piece is searched from here, where `^` does not match.
        return self._has_matched


def _text_blocks(path: Path) -> Iterator[str]:
    """Yield the file's text in blocks, with an ending on its last line. A binary file yields no text."""
    decoder = StreamDecoder()
    text = ""
    with path.open("rb") as file, suppress(NotTextError):
        while data := file.read(_BLOCK_BYTES):
            text = decoder.decode(data)
            yield text
        rest = decoder.decode(b"")
        yield rest
        if (text or rest) and not (text + rest).endswith("\n"):
            yield "\n"
