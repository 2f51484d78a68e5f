"""What is read from a server's messages, and how its positions map to places in a text."""

import os
import re
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from tools.base.errors import ToolError

_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


class ServerError(ToolError):
    """A server is not there, or gave no usable answer."""


class DeclinedRequestError(ServerError):
    """It is well, and answered with an error."""


class Shape(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


S = TypeVar("S", bound=Shape)


class Position(Shape):
    line: NonNegativeInt
    character: NonNegativeInt


class Range(Shape):
    start: Position
    end: Position


class Diagnostic(Shape):
    range: Range
    message: str
    severity: int | None = None
    code: int | str | None = None
    source: str | None = None


class Report(Shape):
    uri: str = ""
    version: int | None = None
    diagnostics: list[Diagnostic] = Field([], validation_alias=AliasChoices("diagnostics", "items"))


class Place(Shape):
    uri: str = Field(validation_alias=AliasChoices("uri", "targetUri"))
    range: Range | None = Field(None, validation_alias=AliasChoices("range", "targetSelectionRange"))


class Symbol(Shape):
    name: str
    kind: int
    location: Place | None = None
    range: Range | None = Field(None, alias="selectionRange")
    children: list["Symbol"] | None = None


class TextEdit(Shape):
    range: Range
    text: str = Field(alias="newText")


class DocumentEdit(Shape):
    document: Place | None = Field(None, alias="textDocument")  # None creates, moves or deletes a file
    edits: list[TextEdit] = []


class WorkspaceEdit(Shape):
    changes: dict[str, list[TextEdit]] | None = None
    documents: list[DocumentEdit] | None = Field(None, alias="documentChanges")


def parse(shape: type[S], answer: Any) -> list[S]:
    """An answer may be null, one value or a list."""
    try:
        return [
            shape.model_validate(one) for one in (answer if isinstance(answer, list) else [answer]) if one
        ]
    except ValidationError as error:
        raise ServerError(f"The language server sent a malformed {shape.__name__}.") from error


def path_of(uri: str) -> Path | None:
    parts = urlsplit(uri)
    name = unquote(parts.path, errors="surrogateescape")
    if parts.scheme != "file" or "\0" in name:
        return None
    return Path(name.lstrip("/") if os.name == "nt" else name)


def as_sent(text: str) -> str:
    """Bytes that could not be decoded are no JSON."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


class Lines:
    """A text as a server counts in it."""

    def __init__(self, text: str, encoding: str = "utf-16") -> None:
        self._text = text
        self._codec, self._width = _CODECS.get(encoding, _CODECS["utf-16"])

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *(ending.end() for ending in re.finditer(r"\r\n?|\n", self._text))]

    def __getitem__(self, number: int) -> str:
        return self._text[self._start(number) : self._start(number + 1)].rstrip("\r\n")

    def position(self, line: int, column: int) -> dict[str, int]:
        units = len(as_sent(self[line][:column]).encode(self._codec)) // self._width
        return {"line": line, "character": units}

    def offset(self, position: Position) -> int:
        before = as_sent(self[position.line]).encode(self._codec)[: position.character * self._width]
        return self._start(position.line) + len(before.decode(self._codec, "ignore"))

    def _start(self, number: int) -> int:
        return self._starts[number] if number < len(self._starts) else len(self._text)
