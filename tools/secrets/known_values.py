"""Finds the values that are known to be secrets, wherever they stand and whatever they look like."""

import base64
import json
import re
from collections.abc import Iterator
from urllib.parse import quote, quote_plus

from tools.secrets.heuristics import has_random_run, looks_like_key
from tools.secrets.spans import Span

MIN_VALUE_CHARS = 6  # A shorter value would be found all over ordinary text.
_MAX_KEY_CHARS = 4_000
# To find fragments of keys, every 8-character piece of each key is indexed, and text is probed for them.
_PIECE_CHARS = 8
_MIN_FRAGMENT_CHARS = 12
_PROBE_STRIDE = _MIN_FRAGMENT_CHARS - _PIECE_CHARS + 1  # Then a probe falls within every fragment.
_MIN_CUT_CHARS = 4


class KnownValues:
    """A set of secret values. One thread may add while another searches, so searches loop over copies."""

    def __init__(self) -> None:
        self._values: set[str] = set()
        self._spellings: set[str] = set()
        self._key_pieces: dict[str, tuple[str, int]] = {}  # Each maps to its key and its offset there.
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
                self._key_pieces.setdefault(value[offset : offset + _PIECE_CHARS], (value, offset))

    def update(self, other: "KnownValues") -> None:
        for value in tuple(other._values):
            self.add(value)
        self._settings.update(other._settings)

    def add_setting(self, name: str, value: str) -> None:
        """Add a value that is too ordinary to be masked anywhere but right after its name."""
        self._settings.add((name, value))

    def find(self, text: str) -> Iterator[Span]:
        """Yield the span of each known value, whether it is whole, escaped or cut. The spans may overlap."""
        spellings = tuple(self._spellings)
        for spelling in spellings:
            start = text.find(spelling)
            while start >= 0:
                end = start + len(spelling)
                if not _is_part_of_longer_word(text, start, end):
                    yield start, end
                start = text.find(spelling, end)
        yield from _find_cut_values(text, spellings)
        yield from self._find_settings(text)
        if self._key_pieces:
            yield from self._find_key_fragments(text)

    def _find_settings(self, text: str) -> Iterator[Span]:
        """Find the values of `add_setting` where they follow their names, as in `name="value"`."""
        for name, value in tuple(self._settings):
            if value in text and name in text:
                pattern = rf"""(?<!\w){re.escape(name)}["']? *[=:,] *["']?({re.escape(value)})(?![\w.-])"""
                yield from (match.span(1) for match in re.finditer(pattern, text))

    def _find_key_fragments(self, text: str) -> Iterator[Span]:
        """Find parts of known keys, as output that was cut or wrapped has them."""
        for word in re.finditer(rf"\S{{{_MIN_FRAGMENT_CHARS},}}", text):
            end = 0
            for position in range(word.start(), word.end() - _PIECE_CHARS + 1, _PROBE_STRIDE):
                piece_end = position + _PIECE_CHARS
                source = self._key_pieces.get(text[position:piece_end])
                if source is None or piece_end <= end:  # It is unknown, or lies within the last fragment.
                    continue
                key, offset_in_key = source
                start, end = _extend_match(text, position, key, offset_in_key)
                if end - start >= _MIN_FRAGMENT_CHARS and _is_more_than_prefix(text[start:end]):
                    yield start, end


def _is_part_of_longer_word(text: str, start: int, end: int) -> bool:
    """Whether a secret that is a plain word or a number only occurs here by chance, inside a name or a hash.

    A letter just before it does not count, since that may be the end of an escape such as `\\n`.
    """
    value = text[start:end]
    before = text[max(start - 1, 0) : start]
    after = text[end : end + 1]
    if value.isdigit():
        return before.isdigit() or after.isalnum()
    is_plain_word = re.fullmatch("[a-z_]{1,20}", value) is not None
    return is_plain_word and (before == "_" or after == "_" or after.isalpha())


def _spellings(value: str) -> set[str]:
    """Return `value` as it is, and as it appears in a URL, in base64, in JSON, and in JSON within JSON."""
    escaped = {json.dumps(value, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
    escaped |= {spelling.replace("/", r"\/") for spelling in escaped}
    escaped_twice = {json.dumps(spelling, ensure_ascii=False)[1:-1] for spelling in escaped}
    data = value.encode(errors="replace")
    # The last characters of the base64 are left out, because they depend on what follows the value.
    in_base64 = base64.b64encode(data).decode()[: len(data) * 4 // 3]
    return {value, quote(data, safe=""), quote_plus(data), in_base64, *escaped, *escaped_twice}


def _find_cut_values(text: str, values: tuple[str, ...]) -> Iterator[Span]:
    """Find the starts of values whose ends a tool has cut off, leaving a "[cut" remark."""
    for cut in re.finditer(r"\[cut", text):
        end = cut.start() - 1 if text.endswith("\n", 0, cut.start()) else cut.start()
        for value in values:
            start = text.rfind(value[:_MIN_CUT_CHARS], max(end - len(value), 0), end)
            if start >= 0 and value.startswith(text[start:end]):
                yield start, end


def _extend_match(text: str, position: int, key: str, offset: int) -> Span:
    """Return the span around `position` in which `text` equals `key` around `offset`."""
    key_start = position - offset  # Where the key would begin in `text`.
    start = end = position
    while start > max(key_start, 0) and text[start - 1] == key[start - 1 - key_start]:
        start -= 1
    while end < min(key_start + len(key), len(text)) and text[end] == key[end - key_start]:
        end += 1
    return start, end


def _is_more_than_prefix(fragment: str) -> bool:
    """Whether it is more than a prefix that all such keys have, such as `sk-ant-api03-`."""
    return has_random_run(fragment, _PIECE_CHARS) or re.search("[A-Za-z0-9]{12}", fragment) is not None
