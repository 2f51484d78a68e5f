"""Finds the values that are known to be secrets, wherever they stand and whatever they look like."""

import base64
import json
import re
from collections.abc import Iterator
from urllib.parse import quote, quote_plus

from tools.secrets.heuristics import has_random_run, looks_like_key
from tools.secrets.spans import Span

MIN_VALUE_CHARS = 6  # a shorter one would be found all over ordinary text
_MAX_KEY_CHARS = 4_000
_PIECE_CHARS = 8
_MIN_FRAGMENT_CHARS = 12
_STRIDE = _MIN_FRAGMENT_CHARS - _PIECE_CHARS + 1  # so that a probe falls within every fragment
_MIN_CUT_CHARS = 4


class KnownValues:
    """One thread may add while another finds."""

    def __init__(self) -> None:
        self._values: set[str] = set()
        self._spellings: set[str] = set()
        self._pieces: dict[str, tuple[str, int]] = {}  # a key that has each, and its offset there
        self._settings: set[tuple[str, str]] = set()

    def __len__(self) -> int:
        return len(self._values)

    def add(self, value: str) -> None:
        if len(value) < MIN_VALUE_CHARS or value in self._values:
            return
        self._values.add(value)
        self._spellings.update(_spellings(value))
        if looks_like_key(value) and len(value) <= _MAX_KEY_CHARS:
            for offset in range(len(value) - _PIECE_CHARS + 1):
                self._pieces.setdefault(value[offset : offset + _PIECE_CHARS], (value, offset))

    def update(self, other: "KnownValues") -> None:
        for value in tuple(other._values):
            self.add(value)
        self._settings.update(other._settings)

    def add_setting(self, name: str, value: str) -> None:
        """A value that is too ordinary to be masked anywhere but beside its name."""
        self._settings.add((name, value))

    def find(self, text: str) -> Iterator[Span]:
        spellings = tuple(self._spellings)
        for spelling in spellings:
            start = text.find(spelling)
            while start >= 0:
                end = start + len(spelling)
                if not _is_part_of_longer_word(text, start, end):
                    yield start, end
                start = text.find(spelling, end)
        yield from _cut_values(text, spellings)
        yield from self._settings_in(text)
        if self._pieces:
            yield from self._fragments(text)

    def _settings_in(self, text: str) -> Iterator[Span]:
        for name, value in tuple(self._settings):
            if value in text and name in text:
                pattern = rf"""(?<!\w){re.escape(name)}["']? *[=:,] *["']?({re.escape(value)})(?![\w.-])"""
                yield from (match.span(1) for match in re.finditer(pattern, text))

    def _fragments(self, text: str) -> Iterator[Span]:
        """Parts of keys, as output that was cut or wrapped has them."""
        for word in re.finditer(rf"\S{{{_MIN_FRAGMENT_CHARS},}}", text):
            end = 0
            for position in range(word.start(), word.end() - _PIECE_CHARS + 1, _STRIDE):
                owner = self._pieces.get(text[position : position + _PIECE_CHARS])
                if owner is None or position + _PIECE_CHARS <= end:
                    continue
                start, end = _shared_stretch(text, position, *owner)
                if end - start >= _MIN_FRAGMENT_CHARS and _is_telling(text[start:end]):
                    yield start, end


def _is_part_of_longer_word(text: str, start: int, end: int) -> bool:
    """A plain word or a number occurs by chance in names and hashes. A letter before it may be an escape."""
    value = text[start:end]
    before = text[max(start - 1, 0) : start]
    after = text[end : end + 1]
    if value.isdigit():
        return before.isdigit() or after.isalnum()
    return bool(re.fullmatch("[a-z_]{1,20}", value)) and (before == "_" or after == "_" or after.isalpha())


def _spellings(value: str) -> set[str]:
    """As it is, in a URL, in base64, and in JSON, which may itself be in JSON."""
    escaped = {json.dumps(value, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
    escaped |= {each.replace("/", r"\/") for each in escaped}
    twice = {json.dumps(each, ensure_ascii=False)[1:-1] for each in escaped}
    data = value.encode(errors="replace")
    in_base64 = base64.b64encode(data).decode()[: len(data) * 4 // 3]  # the rest depends on what follows
    return {value, quote(data, safe=""), quote_plus(data), in_base64, *escaped, *twice}


def _cut_values(text: str, values: tuple[str, ...]) -> Iterator[Span]:
    """The starts of values that end where a tool has cut a line."""
    for cut in re.finditer(r"\[cut", text):
        end = cut.start() - 1 if text.endswith("\n", 0, cut.start()) else cut.start()
        for value in values:
            start = text.rfind(value[:_MIN_CUT_CHARS], max(end - len(value), 0), end)
            if start >= 0 and value.startswith(text[start:end]):
                yield start, end


def _shared_stretch(text: str, position: int, key: str, offset: int) -> Span:
    """How far `text` around `position` agrees with `key` around `offset`."""
    shift = position - offset
    start = end = position
    while start > max(shift, 0) and text[start - 1] == key[start - 1 - shift]:
        start -= 1
    while end < min(shift + len(key), len(text)) and text[end] == key[end - shift]:
        end += 1
    return start, end


def _is_telling(fragment: str) -> bool:
    """Whether it is more than a prefix that all such keys have, such as `sk-ant-api03-`."""
    return has_random_run(fragment, _PIECE_CHARS) or re.search("[A-Za-z0-9]{12}", fragment) is not None
