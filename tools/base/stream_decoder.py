"""Decodes a file that is too large to hold, piece by piece."""

import codecs

from tools.base.encoding import Encoding
from tools.base.encoding_detection import detect_encoding, has_early_nul

_ASCII = bytes(range(128))
_MIN_SAMPLE_BYTES = 4_096


class NotTextError(Exception):
    """The file is binary."""


class StreamDecoder:
    """The encoding is detected where the file first has more than ASCII, which may be far into it."""

    def __init__(self, encoding: Encoding | None = None) -> None:
        self.encoding = encoding
        self._decoder: codecs.IncrementalDecoder | None = None
        self._held_back = b""
        self._is_at_start = True
        self._line_ending = ""

    def decode(self, data: bytes) -> str:
        """Give b"" at the end. Each line ends in LF or CRLF. Raises NotTextError."""
        text = self._decoder.decode(data, not data) if self._decoder else self._decode_start(data)
        if not self._line_ending and "\n" in text:
            self._line_ending = "\n"
        elif not self._line_ending and "\r" in text[:-1]:
            self._line_ending = "\r"
        return text.replace("\r", "\n") if self._line_ending == "\r" else text

    def _decode_start(self, data: bytes) -> str:
        is_last = not data
        data = self._held_back + data
        self._held_back = b""
        is_wide_or_binary = self._is_at_start and has_early_nul(data)
        self._is_at_start = False
        if self.encoding is None and data.isascii() and not is_wide_or_binary:
            return data.decode()
        if not is_last and not is_wide_or_binary and len(data.lstrip(_ASCII)) < _MIN_SAMPLE_BYTES:
            self._held_back = data
            return ""

        self.encoding = (
            self.encoding.with_bom_of(data) if self.encoding else detect_encoding(data, is_whole=is_last)
        )
        if self.encoding is None:
            raise NotTextError
        self._decoder = codecs.getincrementaldecoder(self.encoding.codec)("replace")
        return self._decoder.decode(data, is_last).removeprefix("\ufeff")
