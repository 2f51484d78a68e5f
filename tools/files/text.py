"""Turns bytes into text in such a way that the same text turns back into the same bytes."""

import codecs
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from tools.errors import ToolError

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
SNIFFED_BYTES = 8_192  # a NUL among a file's first bytes marks it as binary, or as UTF-16

_SAMPLE_BYTES = 16_384
_DECLARATION_BYTES = 2_048
_DECLARATION = re.compile(
    rb"(?i)\A(?:.*\n)?[ \t]*#.*coding[:=].*|<\?xml[^>]*encoding[^>]*>|<meta[^>]*charset[^>]*>|@charset[^;]*;"
)
_BEYOND_ASCII = re.compile(rb"[\x80-\xff][^\r\n]*")
_LEAD_IN_BYTES = 80
_WIDE_ENCODINGS = ("utf-16-le", "utf-16-be")
# The code pages of DOS and the old Mac are left out, since a lone © or é too often passes for one of them.
_LEGACY_ENCODINGS = (
    *("cp874", "cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp1258"),
    *("iso8859-1", "iso8859-2", "iso8859-5", "iso8859-7", "iso8859-15", "koi8-r", "koi8-u"),
    *("cp932", "euc-jp", "gb18030", "big5", "cp949"),
)
# A few letters fit many code pages about equally well, and far more files are in this one than in the others.
_WEIGHTS = {"cp1252": 2}


@dataclass(frozen=True)
class Encoding:
    codec: str = "utf-8"
    bom: bytes = b""
    is_guess: bool = field(default=False, compare=False)
    # Some codecs have two byte sequences for one character. These are the file's, where Python's differ.
    spellings: Mapping[str, bytes] = field(default_factory=dict, compare=False)

    @property
    def name(self) -> str:
        return f"{self.codec} with a BOM" if self.bom else self.codec

    @property
    def errors(self) -> str:
        """The error handler that carries undecodable bytes through unchanged."""
        return "surrogatepass" if self.codec.startswith(("utf-16", "utf-32")) else "surrogateescape"

    def decode(self, data: bytes) -> str:
        return data[len(self.bom) :].decode(self.codec, self.errors)

    def encode(self, text: str) -> bytes:
        parts = re.split(f"([{re.escape(''.join(self.spellings))}])", text) if self.spellings else [text]
        try:
            encoded = [self.spellings.get(part) or part.encode(self.codec, self.errors) for part in parts]
        except UnicodeEncodeError as error:
            remedy = "Use another character or an escape sequence, or ask the user to convert the file."
            if self.is_guess:
                remedy += " If that encoding is a wrong guess, give read_file the right one first."
            character = error.object[error.start]
            raise ToolError(
                f"The file is read as {self.codec}, which cannot hold {character!a}. {remedy}"
            ) from error
        return b"".join([self.bom, *encoded])

    def fitted_to(self, data: bytes) -> "Encoding | None":
        """This encoding in the form that turns the text of `data` back into `data`. None if there is none."""
        boms = [bom for bom, codec in _BOMS if codec == self.codec and data.startswith(bom)]
        fitted = replace(self, bom=b"".join(boms))
        with suppress(UnicodeError, ToolError):
            text = fitted.decode(data)
            if fitted.encode(text) == data:
                return fitted
            fitted = replace(fitted, spellings=fitted._unusual_spellings(text, data))
            if fitted.encode(text) == data:
                return fitted
        return None

    def _unusual_spellings(self, text: str, data: bytes) -> dict[str, bytes]:
        spellings = {}
        position = len(self.bom)
        for character in text:
            usual = character.encode(self.codec, self.errors)
            if not data.startswith(usual, position):
                spellings[character] = data[position : position + len(usual)]
            position += len(usual)
        return spellings


def detect(data: bytes, *, is_whole: bool = True, earlier: Encoding | None = None) -> Encoding | None:
    """The encoding of `data`, or None if it is not text. Even a wrong guess encodes to the same bytes.

    `earlier` is that of another version of the file. If it is a legacy encoding, it stands in for a guess.
    """
    if earlier and (earlier.codec.startswith("utf") or b"\0" in data[:SNIFFED_BYTES]):
        earlier = None
    encoding = _unicode_encoding(data) or earlier or _guess_encoding(data)
    if encoding and is_whole and encoding != Encoding():
        encoding = encoding.fitted_to(data)
    if encoding:
        return encoding
    return None if b"\0" in data[:SNIFFED_BYTES] else Encoding("iso8859-1", is_guess=True)  # fits any bytes


def named_encoding(name: str) -> Encoding:
    """Raises ToolError unless it is a character set."""
    try:
        codec = codecs.lookup(name).name.removesuffix("-sig")
        "".encode(codec)
    except (LookupError, ValueError):
        raise ToolError(
            f"There is no encoding {name!r}. Give a name such as utf-8, cp1250 or cp932."
        ) from None
    return Encoding(f"{codec}-le" if codec in ("utf-16", "utf-32") else codec)


def plain_text(data: bytes) -> str | None:
    """The text of a file that is only to be read, whatever its encoding and line endings."""
    encoding = detect(data)
    return None if encoding is None else with_newlines(encoding.decode(data))


def has_undecoded_bytes(text: str) -> bool:
    return re.search("[\udc80-\udcff]", text) is not None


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


def _unicode_encoding(data: bytes) -> Encoding | None:
    """A BOM or UTF-8 leaves nothing to guess."""
    for bom, codec in _BOMS:
        if data.startswith(bom):
            return Encoding(codec, bom)
    return Encoding() if b"\0" not in data[:SNIFFED_BYTES] and _is_utf8(data) else None


def _is_utf8(data: bytes) -> bool:
    """It may be cut in a character or hold stray bytes, for which a detector would garble all the rest."""
    try:
        data.decode()
    except UnicodeDecodeError:
        text = data.decode(errors="surrogateescape")
        strays = len(text) - len(data.decode(errors="ignore"))
        beyond_ascii = len(text) - len(text.encode("ascii", errors="ignore"))
        return 2 * strays <= beyond_ascii
    return True


def _guess_encoding(data: bytes) -> Encoding | None:
    if b"\0\0\0" in data[:SNIFFED_BYTES]:  # not even UTF-16
        return None

    if b"\0" in data[:SNIFFED_BYTES]:
        return _ask_chardet(data[:SNIFFED_BYTES], _WIDE_ENCODINGS)

    sample = _lines_beyond_ascii(data)
    declaration = _DECLARATION.search(data[:_DECLARATION_BYTES])
    if declaration and b"utf" not in declaration[0].lower():  # these bytes are not UTF-8, whatever they claim
        return _ask_chardet(declaration[0] + b"\n" + sample, None)
    return _ask_chardet(sample, _LEGACY_ENCODINGS)


def _ask_chardet(sample: bytes, candidates: tuple[str, ...] | None) -> Encoding | None:
    import chardet  # slow to import, and rarely needed

    results = chardet.detect_all(
        sample,
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.ALL & ~chardet.EncodingEra.MAINFRAME,  # EBCDIC garbles even ASCII
        include_encodings=candidates,
        prefer_superset=True,
        compat_names=False,
        no_match_encoding=None,
    )
    best = max(results, key=lambda result: result["confidence"] * _WEIGHTS.get(result["encoding"] or "", 1))
    name = best["encoding"]
    return None if name is None else Encoding(codecs.lookup(name).name, is_guess=True)


def _lines_beyond_ascii(data: bytes) -> bytes:
    """The first of them. Among much code, a detector would overlook a few."""
    sample = b""
    for match in _BEYOND_ASCII.finditer(data):
        lead_in = data[max(match.start() - _LEAD_IN_BYTES, 0) : match.start()]
        sample += re.split(rb"[\r\n]", lead_in)[-1] + match[0][:_SAMPLE_BYTES] + b"\n"
        if len(sample) >= _SAMPLE_BYTES:
            break
    return sample
