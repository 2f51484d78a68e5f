"""Turns bytes into text in such a way that the same text turns back into the same bytes."""

import codecs
import re
from dataclasses import dataclass

from tools.errors import ToolError

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_DECLARED = re.compile(rb"""(?:coding[:=]|charset=)[ \t]*["']?([-\w.]+)""")
_NOT_LEGACY = re.compile(rb"(?i)utf|escape|idna|punycode")  # Python has codecs that are no character sets
_WELL_FORMED = re.compile("[\u0080-\ud7ff\ue000-\U0010ffff]")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_SAMPLE_BYTES = 65_536
_COMMON_LEGACY = (
    "cp1251",
    "cp932",
    "euc_jp",
    "gb18030",
    "big5",
    "cp949",
    "koi8_r",
    "cp1253",
    "cp1255",
    "cp1256",
)


@dataclass(frozen=True)
class Encoding:
    codec: str = "utf-8"
    bom: bytes = b""

    @property
    def errors(self) -> str:
        """The error handler that carries undecodable bytes through unchanged."""
        return "surrogatepass" if self.codec.startswith(("utf-16", "utf-32")) else "surrogateescape"

    def decode(self, data: bytes) -> str:
        return data[len(self.bom) :].decode(self.codec, self.errors)

    def encode(self, text: str) -> bytes:
        try:
            return self.bom + text.encode(self.codec, self.errors)
        except UnicodeEncodeError as error:
            raise ToolError(
                f"The file is encoded as {self.codec}, which cannot hold {text[error.start]!a}. "
                "Use another character or an escape sequence, or ask the user to convert the file."
            ) from error


def detect(data: bytes) -> Encoding | None:
    """The encoding of `data`, or None if it is not text."""
    candidates = [Encoding(codec, bom) for bom, codec in _BOMS if data.startswith(bom)]
    if b"\0" in data[:8192]:
        return _first_lossless(data, candidates or _utf16_without_bom(data[:8192]))
    if candidates or _is_mostly_utf8(data):
        return _first_lossless(data, [*candidates, Encoding()])
    return _first_lossless(data, [*map(Encoding, _legacy_guesses(data)), Encoding("latin-1")])


def plain_text(data: bytes) -> str | None:
    """The text of a file that is only to be read, whatever its encoding and line endings."""
    encoding = detect(data)
    return None if encoding is None else with_newlines(encoding.decode(data))


def line_ending(text: str) -> str:
    """The ending that most of the lines have."""
    if "\n" not in text:
        return "\r" if "\r" in text else "\n"
    return "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"


def with_newlines(text: str) -> str:
    """`text` with each line ending as a plain newline. A lone CR counts only where there is no LF."""
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


def with_endings(text: str, ending: str) -> str:
    return text.replace("\r\n", "\n").replace("\n", ending)


def lines_of(text: str) -> list[str]:
    """The lines with their newlines. Unlike `str.splitlines`, a form feed and its like end no line."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _first_lossless(data: bytes, candidates: list[Encoding]) -> Encoding | None:
    for encoding in candidates:
        try:
            if encoding.encode(encoding.decode(data)) == data:
                return encoding
        except (UnicodeError, LookupError, ToolError):
            continue
    return None


def _utf16_without_bom(sample: bytes) -> list[Encoding]:
    for codec, high, low in (
        ("utf-16-le", sample[1::2], sample[::2]),
        ("utf-16-be", sample[::2], sample[1::2]),
    ):
        if high.count(0) > len(high) * 0.7 and not re.search(rb"[\0-\x08]", low):
            return [Encoding(codec)]
    return []


def _is_mostly_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        text = data.decode(errors="surrogateescape")
        return _WELL_FORMED.subn("", text)[1] >= _STRAY_BYTE.subn("", text)[1]
    return True


def _legacy_guesses(data: bytes) -> list[str]:
    declared = [name.decode() for name in _DECLARED.findall(data[:512]) if not _NOT_LEGACY.search(name)]
    first = re.search(rb"[\x80-\xff]", data)
    start = data.rfind(b"\n", 0, first.start() if first else 0) + 1
    sample = data[start : start + _SAMPLE_BYTES]
    # Western text has a lone accented letter here and there, which is too little for a detector.
    runs = re.findall(rb"[\x80-\xff]+", sample)
    if declared or sum(len(run) for run in runs) <= 1.5 * len(runs):
        return [*declared, "cp1252"]

    from charset_normalizer import from_bytes  # slow to import, and rarely needed

    if len(sample) == _SAMPLE_BYTES:
        sample = sample.rpartition(b"\n")[0] or sample
    return [match.encoding for match in from_bytes(sample, cp_isolation=["cp1252", *_COMMON_LEGACY])]
