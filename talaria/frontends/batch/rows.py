"""Reads the rows of a JSONL or CSV file of tasks, however it was saved. This blocks."""

import csv
import io
import json
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO

from agent.base.errors import BadRequestError
from tools.base.encoding_detection import decode_text

_HEADER_SEARCH_LINES = 50
_MAX_HEADER_CHARS = 10_000
_SNIFFED_CHARS = 200
_READ_CHARS = 2**16
_MAX_CELL_CHARS = 2**31 - 1
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # No real file has this character, so with it each line is a single cell.
_BOM = "\ufeff"
_MARKDOWN_FENCE = re.compile(r"\s*(`{3,}|~{3,})")
# The start of a JSON list of objects, or of an object that is spread over several lines.
_JSON_DOCUMENT_START = re.compile(r"\[\s*\{|\{\s*\n\s*\"")

NumberedLine = tuple[int, str]


@dataclass(frozen=True)
class Row:
    line: int
    fields: dict[str, object]  # The names are in lower case.


@dataclass(frozen=True)
class BadRow:
    line: int
    reason: str


@dataclass(frozen=True)
class _CsvHeader:
    columns: list[str]
    separator: str

    def is_repeated_by(self, cells: list[str]) -> bool:
        """Return whether a row is this header again, as happens where files were joined."""
        names = [name for name in map(_normalise_name, cells) if name]
        return names == [column for column in self.columns if column]


def read_rows(path: Path) -> Iterator[Row | BadRow]:
    """Yield a file's rows, except blank ones. Raises BadRequestError if the file as a whole is wrong."""
    try:
        with _open_text(path) as file:
            lines = ((number, line.lstrip(_BOM)) for number, line in enumerate(file, 1))
            head = list(islice(lines, _HEADER_SEARCH_LINES))
            yield from _parse_detecting_format(path, head, lines)
    except OSError as error:
        raise BadRequestError(f"Cannot read {path}: {error.strerror}.") from error


def _open_text(path: Path) -> IO[str]:
    """Open a file in any encoding. Only UTF-8 is streamed: another can only be told from the whole file."""
    if path.is_file() and _is_utf8(path):
        return path.open(encoding="utf-8")

    text = decode_text(path.read_bytes())
    if text is None:
        raise BadRequestError(f"{path} is not a text file. Save it as CSV or JSONL.")
    return io.StringIO(text, newline=None)


def _is_utf8(path: Path) -> bool:
    try:
        with path.open(encoding="utf-8") as file:
            if "\0" in file.read(_SNIFFED_CHARS):  # UTF-16 can pass for UTF-8 that is full of NULs.
                return False
            while file.read(_READ_CHARS):
                pass
    except UnicodeDecodeError:
        return False
    return True


def _parse_detecting_format(
    path: Path, head: list[NumberedLine], rest: Iterator[NumberedLine]
) -> Iterator[Row | BadRow]:
    """Parse a file as CSV if a header stands among its first lines, `head`, or else as JSONL."""
    opening = "".join(line[:_SNIFFED_CHARS] for _, line in head).strip()
    if _JSON_DOCUMENT_START.match(opening):
        raise BadRequestError(
            f"{path} is JSON, but a batch needs one object to a line. `jq -c '.[]'` makes that from a list."
        )

    if not opening.startswith("{"):
        for index, (_, line) in enumerate(head):
            if header := _parse_header(line):
                below = chain(head[index + 1 :], rest)
                return _parse_csv(below, header, fence=_opening_fence(head[:index]))

    if opening and not any(line.lstrip().startswith("{") for _, line in head):
        raise BadRequestError(
            f"{path} has no prompt column. A CSV file needs a header that names one, "
            'and each line of a JSONL file is like {"prompt": "..."}.'
        )
    return _parse_jsonl(chain(head, rest))


def _parse_jsonl(lines: Iterator[NumberedLine]) -> Iterator[Row | BadRow]:
    for number, line in lines:
        if line.strip() and not _MARKDOWN_FENCE.match(line):
            yield _parse_json_row(number, line)


def _parse_json_row(number: int, line: str) -> Row | BadRow:
    try:
        # NaN is read as None, since Python writes a table's empty cell that way.
        value = json.loads(line.strip(), strict=False, parse_constant=lambda _: None)
    except json.JSONDecodeError as error:
        problem = error.msg.removesuffix(" at")
        return BadRow(number, f"It is not valid JSON ({problem} at column {error.colno}).")
    except (ValueError, RecursionError):
        return BadRow(number, "It is nested too deeply, or holds too long a number.")

    if not isinstance(value, dict):
        return BadRow(number, 'It is not an object like {"prompt": "..."}.')
    return Row(number, {_normalise_name(name): field for name, field in value.items()})


def _normalise_name(text: str) -> str:
    return text.strip().lower()


def _parse_header(line: str) -> _CsvHeader | None:
    """Parse a line as a CSV header. Return None unless some separator gives it a "prompt" column."""
    # A single column is tried first, since commas then belong to the prompt.
    for separator in (_NO_SEPARATOR, *sorted(_SEPARATORS, key=line.count, reverse=True)):
        cells = next(csv.reader([line[:_MAX_HEADER_CHARS]], delimiter=separator, skipinitialspace=True), [])
        columns = [_normalise_name(cell) for cell in cells]
        if "prompt" not in columns:
            continue

        # A stray separator after the last name would make a column that takes the end of a prompt.
        after_prompt = columns.index("prompt") + 1
        if not any(columns[after_prompt:]):
            columns = columns[:after_prompt]
        return _CsvHeader(columns, separator)
    return None


def _opening_fence(lines: list[NumberedLine]) -> str:
    """Return the Markdown fence, such as ```, that the last filled line opens, or "" if it opens none."""
    filled = [line for _, line in lines if line.strip()]
    match = _MARKDOWN_FENCE.match(filled[-1]) if filled else None
    return match[1] if match else ""


class _CsvRecordReader:
    """Reads CSV records, which may span lines. After a malformed one it resumes at that one's second line."""

    def __init__(self, lines: Iterator[NumberedLine], separator: str) -> None:
        self.record_lines: list[NumberedLine] = []  # The lines that the latest record was read from.
        self._lines = lines
        self._separator = separator
        self._put_back = deque[NumberedLine]()

    def read_cells(self) -> list[str] | None:
        """Return the next record's cells, or None at the end. Raises csv.Error if its quotes do not match."""
        self.record_lines = []
        reader = csv.reader(
            iter(self._next_line, None), delimiter=self._separator, skipinitialspace=True, strict=True
        )
        try:
            return next(reader, None)
        except csv.Error:
            # The later lines are put back, or an open quote would swallow the rows after it.
            self._put_back.extendleft(reversed(self.record_lines[1:]))
            raise

    def remaining_lines(self) -> Iterator[NumberedLine]:
        return chain(self._put_back, self._lines)

    def _next_line(self) -> str | None:
        numbered = self._put_back.popleft() if self._put_back else next(self._lines, None)
        if numbered is None:
            return None
        self.record_lines.append(numbered)
        return numbered[1]


def _parse_csv(lines: Iterator[NumberedLine], header: _CsvHeader, *, fence: str) -> Iterator[Row | BadRow]:
    """Yield the rows below a CSV header, up to the closing `fence` if the table stands in one."""
    csv.field_size_limit(_MAX_CELL_CHARS)
    reader = _CsvRecordReader(lines, header.separator)
    while True:
        try:
            cells = reader.read_cells()
        except csv.Error:
            number, _ = reader.record_lines[0]
            yield BadRow(number, 'Its quotes do not match. Quote the whole cell, and double each " in it.')
            continue
        if cells is None:
            return

        number, first_line = reader.record_lines[0]
        if fence and first_line.strip() == fence:
            yield from _reject_text_after_fence(reader.remaining_lines())
            return
        if "".join(cells).strip() and not header.is_repeated_by(cells):
            yield _make_csv_row(number, cells, header)


def _make_csv_row(number: int, cells: list[str], header: _CsvHeader) -> Row | BadRow:
    width = len(header.columns)
    if "".join(cells[width:]).strip():
        return BadRow(
            number, f"It has {len(cells)} cells, not {width}. Quote any that holds {header.separator!r}."
        )

    fields: dict[str, object] = {}
    for column, cell in zip(header.columns, cells, strict=False):
        fields.setdefault(column, cell)  # Of two columns with one name, the first counts.
    return Row(number, fields)


def _reject_text_after_fence(lines: Iterator[NumberedLine]) -> Iterator[BadRow]:
    """Yield one bad row if any text follows, since it could be either a remark or more tasks."""
    for number, line in lines:
        if line.strip():
            yield BadRow(
                number, "It and all that follows stand after the table's closing fence, and were not run."
            )
            return
