"""Converts between a language server's positions and offsets in a Python string."""

import re
from functools import cached_property

from tools.language.messages import LspPosition

# For each of the protocol's position encodings: Python's codec, and the bytes in one code unit.
_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


def without_surrogates(text: str) -> str:
    """Replace the surrogates that stand for undecodable bytes, since JSON cannot carry them."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


class LineIndex:
    """The lines of a text, numbered from 0. A server counts columns in the code units of `encoding`."""

    def __init__(self, text: str, encoding: str = "utf-16") -> None:
        self._text = text
        self._codec, self._unit_bytes = _CODECS.get(encoding, _CODECS["utf-16"])

    def __getitem__(self, line: int) -> str:
        """Return a line without its ending. A line past the end of the text is empty."""
        return self._text[self._line_start(line) : self._line_start(line + 1)].rstrip("\r\n")

    def position(self, line: int, column: int) -> dict[str, int]:
        """Return the server's position for a `column` that is counted in characters."""
        encoded_prefix = without_surrogates(self[line][:column]).encode(self._codec)
        return {"line": line, "character": len(encoded_prefix) // self._unit_bytes}

    def offset(self, position: LspPosition) -> int:
        """Return the index in the text that a server's position points at."""
        encoded_line = without_surrogates(self[position.line]).encode(self._codec)
        encoded_prefix = encoded_line[: position.character * self._unit_bytes]
        return self._line_start(position.line) + len(encoded_prefix.decode(self._codec, "ignore"))

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(ending.end() for ending in re.finditer(r"\r\n?|\n", self._text))]

    def _line_start(self, line: int) -> int:
        return self._line_starts[line] if line < len(self._line_starts) else len(self._text)
