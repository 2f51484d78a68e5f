"""Turns bytes into text in such a way that the same text turns back into the same bytes."""

import codecs
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from tools.base.errors import ToolError


@dataclass(frozen=True)
class Encoding:
    """How one file's text is stored: its codec, and its byte order mark (BOM) if it has one."""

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
        """Raises ToolError if the codec cannot hold one of the characters."""
        parts = [text]
        if self.spellings:
            # Make each character that has a spelling of its own a separate part.
            characters = re.escape("".join(self.spellings))
            parts = re.split(f"([{characters}])", text)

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

    def with_bom_of(self, data: bytes) -> "Encoding":
        """Return this encoding with the BOM and the byte order that `data` has.

        The order is made explicit because Python's utf-16 and utf-32 would write that of this machine.
        """
        if not self.codec.startswith("utf"):
            return self

        candidates = [self.codec]
        if self.codec in ("utf-16", "utf-32"):
            candidates = [f"{self.codec}-le", f"{self.codec}-be"]
        for codec in candidates:
            bom = "\ufeff".encode(codec)
            if data.startswith(bom):
                return replace(self, codec=codec, bom=bom)
        return replace(self, codec=candidates[0], bom=b"")

    def fitted_to(self, data: bytes) -> "Encoding | None":
        """Return a variant of this encoding in which `data` survives decoding and encoding, or None."""
        fitted = self.with_bom_of(data)
        with suppress(UnicodeError, ToolError):
            text = fitted.decode(data)
            if fitted.encode(text) == data:
                return fitted
            fitted = replace(fitted, spellings=fitted._unusual_spellings(text, data))
            if fitted.encode(text) == data:
                return fitted
        return None

    def _unusual_spellings(self, text: str, data: bytes) -> dict[str, bytes]:
        """Find the characters of `text` that `data` stores as other bytes than Python's codec would."""
        spellings = {}
        position = len(self.bom)
        for character in text:
            usual = character.encode(self.codec, self.errors)
            if not data.startswith(usual, position):
                spellings[character] = data[position : position + len(usual)]
            position += len(usual)
        return spellings


def named_encoding(name: str) -> Encoding:
    """Look up an encoding by its name. Raises ToolError if there is no such character set."""
    try:
        codec = codecs.lookup(name).name.removesuffix("-sig")
        "".encode(codec)  # This fails for a codec that is no character set, such as base64.
    except (LookupError, ValueError):
        raise ToolError(
            f"There is no encoding {name!r}. Give a name such as utf-8, cp1250 or cp932."
        ) from None
    return Encoding(codec)


def has_undecoded_bytes(text: str) -> bool:
    """Whether `text` has the lone surrogates that stand for bytes which could not be decoded."""
    return re.search("[\udc80-\udcff]", text) is not None
