"""The rows of a JSONL or CSV file, however it was saved. This blocks."""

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

_HEADER_WITHIN = 50  # lines
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
_BOM = "\ufeff"
_FENCE = re.compile(r"\s*(`{3,}|~{3,})")

Lines = Iterator[tuple[int, str]]


@dataclass(frozen=True)
class Row:
    line: int
    fields: dict[str, object]  # by name in lower case


@dataclass(frozen=True)
class BadRow:
    line: int
    why: str


def read_rows(path: Path) -> Iterator[Row | BadRow]:
    """Blank rows are left out. Raises BadRequestError if the file as a whole is wrong."""
    try:
        with _open(path) as file:
            lines: Lines = ((number, line.lstrip(_BOM)) for number, line in enumerate(file, 1))
            start = list(islice(lines, _HEADER_WITHIN))
            yield from _rows(path, start, lines)
    except OSError as error:
        raise BadRequestError(f"Cannot read {path}: {error.strerror}.") from error


def _open(path: Path) -> IO[str]:
    """UTF-8 is read as it is needed. Any other encoding can only be told from the whole file."""
    if path.is_file() and _is_utf8(path):
        return path.open(encoding="utf-8")
    if (text := decode_text(path.read_bytes())) is None:
        raise BadRequestError(f"{path} is not a text file. Save it as CSV or JSONL.")
    return io.StringIO(text, newline=None)


def _is_utf8(path: Path) -> bool:
    try:
        with path.open(encoding="utf-8") as file:
            return "\0" not in file.read(200) and all(iter(lambda: file.read(2**16), ""))
    except UnicodeDecodeError:
        return False


def _rows(path: Path, start: list[tuple[int, str]], rest: Lines) -> Iterator[Row | BadRow]:
    opening = "".join(line[:200] for _, line in start).strip()
    if re.match(r"\[\s*\{|\{\s*\n\s*\"", opening):
        raise BadRequestError(
            f"{path} is JSON, but a batch needs one object to a line. `jq -c '.[]'` makes that from a list."
        )
    if not opening.startswith("{"):
        for place, (_, line) in enumerate(start):
            if header := _header(line):
                lines = chain(start[place + 1 :], rest)
                return _csv_rows(lines, *header, fence=_open_fence(start[:place]))
    if opening and not any(line.lstrip().startswith("{") for _, line in start):
        raise BadRequestError(
            f"{path} has no prompt column. A CSV file needs a header that names one, "
            'and each line of a JSONL file is like {"prompt": "..."}.'
        )
    filled = ((number, line) for number, line in chain(start, rest) if line.strip())
    return (_json_row(number, line) for number, line in filled if not _FENCE.match(line))


def _json_row(number: int, line: str) -> Row | BadRow:
    try:
        # Python writes a table's empty cell as NaN.
        value = json.loads(line.strip(), strict=False, parse_constant=lambda _: None)
    except json.JSONDecodeError as error:
        return BadRow(
            number, f"It is not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})."
        )
    except (ValueError, RecursionError):
        return BadRow(number, "It is nested too deeply, or holds too long a number.")
    if not isinstance(value, dict):
        return BadRow(number, 'It is not an object like {"prompt": "..."}.')
    return Row(number, {_name(name): field for name, field in value.items()})


def _name(text: str) -> str:
    return text.strip().lower()


def _header(line: str) -> tuple[list[str], str] | None:
    """The columns and their separator. With a single column, commas belong to the prompt."""
    for separator in (_NO_SEPARATOR, *sorted(_SEPARATORS, key=line.count, reverse=True)):
        cells = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])
        if "prompt" in (names := list(map(_name, cells))):
            # A stray separator after the last name would make a column that takes the end of a prompt.
            end = names.index("prompt") + 1
            return names if any(names[end:]) else names[:end], separator
    return None


def _is_header(cells: list[str], names: list[str]) -> bool:
    return [name for name in map(_name, cells) if name] == [name for name in names if name]


def _open_fence(lines: list[tuple[int, str]]) -> str:
    """The mark of the Markdown fence that the last of `lines` opens, if it opens one."""
    filled = [line for _, line in lines if line.strip()]
    opening = _FENCE.match(filled[-1]) if filled else None
    return opening[1] if opening else ""


def _csv_rows(lines: Lines, names: list[str], separator: str, *, fence: str) -> Iterator[Row | BadRow]:
    csv.field_size_limit(2**31 - 1)
    taken, again = list[tuple[int, str]](), deque[tuple[int, str]]()

    def feed() -> str | None:
        if (numbered := again.popleft() if again else next(lines, None)) is None:
            return None
        taken.append(numbered)
        return numbered[1]

    while True:
        taken.clear()
        try:
            cells = next(
                csv.reader(iter(feed, None), delimiter=separator, skipinitialspace=True, strict=True)
            )
        except StopIteration:
            return
        except csv.Error:
            again.extendleft(reversed(taken[1:]))  # or an open quote would swallow the rows after it
            yield BadRow(
                taken[0][0], 'Its quotes do not match. Quote the whole cell, and double each " in it.'
            )
            continue
        if fence and taken[0][1].strip() == fence:
            yield from _after_fence(chain(again, lines))
            return
        if not "".join(cells).strip() or _is_header(cells, names):  # as where files were joined
            continue
        if "".join(cells[len(names) :]).strip():
            why = f"It has {len(cells)} cells, not {len(names)}. Quote any that holds {separator!r}."
            yield BadRow(taken[0][0], why)
        else:
            yield Row(taken[0][0], dict(reversed(list(zip(names, cells, strict=False)))))


def _after_fence(lines: Lines) -> Iterator[BadRow]:
    """What follows may be a remark or more tasks, so it is neither run nor passed over in silence."""
    if number := next((number for number, line in lines if line.strip()), None):
        yield BadRow(
            number, "It and all that follows stand after the table's closing fence, and were not run."
        )
