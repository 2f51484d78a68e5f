"""Edits JSON that has comments and trailing commas, and changes no character that it need not.

Comments and trailing commas are overwritten with spaces in a copy of the text. The standard parser checks
that copy, and each position in it is the same position in the original.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

_STRING = r'"(?:[^"\\\r\n]|\\.)*+"'
_COMMENTS = re.compile(rf"{_STRING}|(\A\ufeff|//[^\r\n]*|/\*.*?\*/)", re.DOTALL)
_TRAILING_COMMAS = re.compile(rf"{_STRING}|[\[{{,]\s*+,(?=\s*[\]}}])|(,)(?=\s*[\]}}])")
_SPACE = re.compile(r"\s*")
_NEWLINE = re.compile(r"\r\n?|\n")
_INDENT = re.compile(r"[ \t]*")


@dataclass(frozen=True)
class _Item:
    """A member of an object, or an element of an array."""

    key: str | None
    start: int
    value: int  # where its value starts
    end: int
    comma: int | None  # the one after it


class JsoncDocument:
    """Its methods take the keys that lead from the top to a value, and return a changed copy.

    Text that cannot be read, or that has another shape than the keys need, raises `json.JSONDecodeError`.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self._bare = _COMMENTS.sub(_blank, text)
        self._strict = _TRAILING_COMMAS.sub(_blank, self._bare)
        self._top = self._skip(0)
        try:
            self.data: dict[str, Any] = json.loads(self._strict) if self._strict.strip() else {}
        except json.JSONDecodeError as error:
            raise json.JSONDecodeError(error.msg.removesuffix(" at"), text, error.pos) from error
        except (RecursionError, ValueError) as error:
            raise json.JSONDecodeError("A value is too deep or too long", text, self._top) from error
        if not isinstance(self.data, dict):
            raise json.JSONDecodeError("Expecting settings between { and }", text, self._top)

    def get(self, *keys: str) -> Any:
        """The value, or None if there is none."""
        item = self._find(keys)
        return item and json.loads(self._strict[item.value : item.end])

    def fault(self, keys: Sequence[str], message: str) -> json.JSONDecodeError:
        item = self._find(keys)
        return json.JSONDecodeError(message, self.text, item.value if item else self._top)

    def put(self, keys: Sequence[str], value: object) -> "JsoncDocument":
        if self._top == len(self.text):
            gap = self._newline if self.text.lstrip("\ufeff")[-1:] not in "\r\n" else ""
            return JsoncDocument(f"{self.text}{gap}{{}}{self._newline}").put(keys, value)
        if item := self._find(keys):
            if self.get(*keys) == value:
                return self
            return self._replace(item.value, item.end, self._spell(value, self._indent_at(item.start)))
        *parents, key = keys
        if parents and self.get(*parents) is None:
            return self.put(parents, {key: value})
        return self._insert(self._opening(parents), key, value)

    def put_first(self, keys: Sequence[str], count: int, values: Sequence[str]) -> "JsoncDocument":
        """Put `values` in the place of the first `count` elements of an array."""
        opening = self._opening(keys)
        items = self._items(opening)
        spelled = ", ".join(map(self._spell, values))
        if count:
            start, end = items[0].start, items[count - 1].end
            kept = (each + self._newline + self._indent_at(start) for each in self._comments(start, end))
            return self._replace(start, end, "".join(kept) + spelled)
        start = items[0].start if items else opening + 1
        return self._replace(start, start, f"{spelled}, " if items else spelled)

    def remove(self, keys: Sequence[str]) -> "JsoncDocument":
        """Remove a member, and any parent that this leaves with neither a member nor a comment."""
        if (item := self._find(keys)) is None:
            return self
        opening = self._opening(keys[:-1])
        items = self._items(opening)
        comma = item.comma
        if comma is None and len(items) > 1:
            comma = items[-2].comma
        text = self.text if comma is None else self.text[:comma] + self.text[comma + 1 :]
        shift = comma is not None and comma < item.start
        text = _cut(text, item.start - shift, item.end - shift)

        inside = _SPACE.match(text, opening + 1)
        if inside and text[inside.end()] == "}":
            emptied = JsoncDocument(text[: opening + 1] + text[inside.end() :])
            return emptied.remove(keys[:-1]) if emptied._is_spare(keys[:-1]) else emptied
        return JsoncDocument(text).remove(keys)  # a key may have been given twice

    def _is_spare(self, keys: Sequence[str]) -> bool:
        """Whether an empty member can go: it holds no comment, and hides no earlier one of its name."""
        if (item := self._find(keys)) is None or self._comments(item.start, item.end):
            return False
        return [each.key for each in self._items(self._opening(keys[:-1]))].count(item.key) == 1

    def _comments(self, start: int, end: int) -> list[str]:
        return [match[1] for match in _COMMENTS.finditer(self.text, start, end) if match[1]]

    def _insert(self, opening: int, key: str, value: object) -> "JsoncDocument":
        """A new member goes first. There, it parts no comment from its setting and adds no trailing comma."""
        items, first = self._items(opening), self._skip(opening + 1)
        outer = self._indent_at(opening)
        line_end = _NEWLINE.search(self._bare, opening, first)
        if items and not line_end:
            member = json.dumps({key: value}, ensure_ascii=False)[1:-1]
            start = opening + 1 + len(_leading_space(self.text, opening + 1))
            return self._replace(start, start, f"{member}, ")
        indent = self._indent_at(first) if items else outer + self._step
        line = f"{self._newline}{indent}{self._spell(key)}: {self._spell(value, indent)}"
        if line_end:
            return self._replace(line_end.start(), line_end.start(), f"{line}," if items else line)
        return self._replace(first, first, line + self._newline + outer)

    def _spell(self, value: object, indent: str = "") -> str:
        if not (isinstance(value, dict) and value):
            return json.dumps(value, ensure_ascii=False)
        inner = indent + self._step
        lines = [f"{self._newline}{inner}{self._spell(k)}: {self._spell(v, inner)}" for k, v in value.items()]
        return f"{{{','.join(lines)}{self._newline}{indent}}}"

    def _find(self, keys: Sequence[str]) -> _Item | None:
        found, opening = None, self._top
        for key in keys:
            if opening == len(self.text) or self._strict.startswith("null", opening):
                return None
            if found and self._strict[opening] != "{":
                raise json.JSONDecodeError(f'Expecting {{ and }} for "{found.key}"', self.text, opening)
            found = {item.key: item for item in self._items(opening)}.get(key)  # the last one counts
            if found is None:
                return None
            opening = found.value
        return found

    def _opening(self, keys: Sequence[str]) -> int:
        item = self._find(keys)
        return item.value if item else self._top

    def _items(self, opening: int) -> list[_Item]:
        items, decoder = [], json.JSONDecoder()
        start = self._skip(opening + 1)
        while self._bare[start] not in "]}":
            key, value = None, start
            if self._bare[opening] == "{":
                key, end = decoder.raw_decode(self._strict, start)
                value = self._skip(self._skip(end) + 1)
            _, end = decoder.raw_decode(self._strict, value)
            after = self._skip(end)
            comma = after if self._bare[after] == "," else None
            items.append(_Item(key, start, value, end, comma))
            start = after if comma is None else self._skip(comma + 1)
        return items

    def _skip(self, position: int) -> int:
        space = _SPACE.match(self._bare, position)
        return space.end() if space else position

    def _replace(self, start: int, end: int, new: str) -> "JsoncDocument":
        return JsoncDocument(self.text[:start] + new + self.text[end:])

    def _indent_at(self, position: int) -> str:
        return _leading_space(self.text, max(self.text.rfind(end, 0, position) for end in "\r\n") + 1)

    @property
    def _newline(self) -> str:
        found = _NEWLINE.search(self.text)
        return found[0] if found else "\n"

    @property
    def _step(self) -> str:
        """One level of the file's indentation."""
        return self._indent_at(self._skip(self._top + 1)) or "  "


def _blank(match: re.Match[str]) -> str:
    return " " * len(match[0]) if match[1] else match[0]


def _leading_space(text: str, position: int) -> str:
    space = _INDENT.match(text, position)
    return space[0] if space else ""


def _cut(text: str, start: int, end: int) -> str:
    """Cut out a span, and its lines if nothing else is on them."""
    before, after = text[:start], text[end:].lstrip(" \t")
    line_start = before.rstrip(" \t")
    if line_start.endswith(("\r", "\n")) and _NEWLINE.match(after):
        return line_start.removesuffix("\n").removesuffix("\r") + after
    return before + after
