"""Decodes a file that is too large to hold in memory, piece by piece."""

import codecs

from tools.base.encoding import Encoding
from tools.base.encoding_detection import detect_encoding, has_early_nul

_ASCII_BYTES = bytes(range(128))
_MIN_SAMPLE_BYTES = 4_096


class NotTextError(Exception):
    """The file is binary."""


class StreamDecoder:
    """Detects the encoding where the file first has more than ASCII, which may be far into it."""

    def __init__(self, encoding: Encoding | None = None) -> None:
        self.encoding = encoding
        self._decoder: codecs.IncrementalDecoder | None = None
        self._held_back = b""
        self._is_at_start = True
        self._line_ending = ""

    def decode(self, data: bytes) -> str:
        """Decode the next piece, or finish if `data` is empty. Raises NotTextError.

        Each line of the result ends in LF or CRLF, even if the file uses a lone CR.
        """
        if self._decoder:
            text = self._decoder.decode(data, final=not data)
        else:
            text = self._decode_while_detecting(data)

        if not self._line_ending:
            if "\n" in text:
                self._line_ending = "\n"
            elif "\r" in text[:-1]:  # A CR at the very end may be half of a CRLF.
                self._line_ending = "\r"
        return text.replace("\r", "\n") if self._line_ending == "\r" else text

    def _decode_while_detecting(self, data: bytes) -> str:
        """Pass ASCII through. Hold anything else back until there is enough to choose a decoder."""
        is_last = not data
        data = self._held_back + data
        self._held_back = b""
        is_wide_or_binary = self._is_at_start and has_early_nul(data)
        self._is_at_start = False

        if not is_wide_or_binary:
            if self.encoding is None and data.isascii():
                return data.decode()
            if not is_last and len(data.lstrip(_ASCII_BYTES)) < _MIN_SAMPLE_BYTES:
                self._held_back = data
                return ""

        if self.encoding:
            self.encoding = self.encoding.with_bom_of(data)
        else:
            self.encoding = detect_encoding(data, is_whole=is_last)
        if self.encoding is None:
            raise NotTextError
        self._decoder = codecs.getincrementaldecoder(self.encoding.codec)("replace")
        return self._decoder.decode(data, is_last).removeprefix("\ufeff")
