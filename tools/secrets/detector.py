"""Finds secrets in text. Whatever masks, withholds or refuses a secret asks this."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from urllib.parse import unquote

from tools.secrets.assignments import find_assignments
from tools.secrets.heuristics import holds_secret, looks_like_key, looks_random
from tools.secrets.known_formats import find_known_formats
from tools.secrets.known_values import KnownValues
from tools.secrets.secret_files import common_words, is_common, pairs_in, settings_in
from tools.secrets.spans import Span, merge_spans, replace_spans

REDACTED = "[masked]"
MASK_PATTERN = r"\[masked(?:-[0-9a-f]{8})?\]"

# A search holds the interpreter's lock even in a thread, so long text is searched a window at a time.
_WINDOW_CHARS = 65_536
_OVERLAP_CHARS = 8_192
_MAX_LEARNED = 2_000
_MIN_SECRET_CHARS = 8


class SecretDetector:
    """It goes by a secret's shape, by the name that it is given to, and by the values that it knows."""

    def __init__(
        self,
        values: Iterable[str] = (),
        *,
        environ: Mapping[str, str] | None = None,
        keys: Callable[[], Iterable[str]] = tuple,
    ) -> None:
        """`environ`, and `keys` for further values, are looked at when there is something to search."""
        self._environ = {} if environ is None else environ
        self._environ_seen: dict[str, str] = {}
        self._keys = keys
        self._declared: KnownValues = KnownValues()  # from variables, files and settings
        self._learned: KnownValues = KnownValues()  # from the text that has been searched
        self.add(values)

    def add(self, values: Iterable[str]) -> None:
        for value in values:
            if len(value) >= _MIN_SECRET_CHARS:
                self._declared.add(value)

    def add_variables(self, variables: Iterable[tuple[str, str]]) -> None:
        """Takes the values of those that are named like secrets, and the passwords in any URL."""
        for name, padded in variables:
            value = padded.strip()
            if holds_secret(name, value):
                self.add([value])
                if not value.isalpha() and not value.isdigit():  # so even a short one is no ordinary word
                    self._declared.add(value)
                self.add(filter(looks_random, re.split(r"[,\s]+", value)))  # several keys, or "Basic KEY"
                self._declared.add_setting(name, value)
            if "://" in value:
                self._add_found(value)

    def add_file(self, text: str, ordinary_words: Collection[str] = ()) -> None:
        """Takes the values in a file of secrets."""
        for setting in settings_in(text, ordinary_words):
            if setting.is_distinctive:
                self._declared.add(setting.value)
            else:
                self._declared.add_setting(setting.name, setting.value)
        self._add_found(text, ordinary_words)

    def add_config(self, text: str) -> None:
        """Takes only the secrets in a file that has ordinary settings too."""
        self.add_variables(pairs_in(text))
        self._add_found(text)

    def find(self, text: str, *, remember: bool = False) -> list[Span]:
        """Where the secrets are, in order. With `remember`, those that it finds are remembered."""
        guessed = _search(text, _guesses)
        if remember:
            self._learn(text[start:end] for start, end in guessed)
        return merge_spans([*guessed, *self._find_declared(text), *_search(text, self._learned.find)])

    def find_without_learned(self, text: str) -> list[Span]:
        """What a new process would find, which has learned nothing yet."""
        return merge_spans([*_search(text, _guesses), *self._find_declared(text)])

    def redact(self, text: str) -> str:
        """`text` with `[masked]` for each secret."""
        return replace_spans(text, self.find(text), lambda _: REDACTED)

    def fork(self) -> "SecretDetector":
        """One that finds all that this does, and keeps to itself what it is told."""
        other = SecretDetector(environ=self._environ, keys=self._keys)
        other._declared.update(self._declared)
        other._learned.update(self._learned)
        return other

    def _learn(self, values: Iterable[str]) -> None:
        """Only those that could be nothing else where they recur."""
        for value in values:
            if len(self._learned) < _MAX_LEARNED and (looks_random(value) or looks_like_key(value)):
                self._learned.add(value)

    def _find_declared(self, text: str) -> list[Span]:
        if (environ := dict(self._environ)) != self._environ_seen:
            self.add_variables(environ.items())
            self._environ_seen = environ
        keys = tuple(self._keys())
        self.add([*keys, *map(unquote, keys)])  # a webhook's secret is stored quoted
        return _search(text, self._declared.find)

    def _add_found(self, text: str, ordinary_words: Collection[str] = ()) -> None:
        common = common_words(text, ordinary_words)
        for start, end in _search(text, _guesses):
            value = text[start:end]
            if not is_common(value, common):
                self.add([value, unquote(value)])


def redact(text: str, values: Iterable[str] = ()) -> str:
    """For a message that may hold one of `values`, or anything else that looks like a secret."""
    return SecretDetector(values).redact(text)


def _guesses(text: str) -> Iterator[Span]:
    yield from find_known_formats(text)
    yield from find_assignments(text)


def _search(text: str, find: Callable[[str], Iterable[Span]]) -> list[Span]:
    """What `find` finds, apart from the masks that `text` has already."""
    spans: list[Span] = []
    for offset, window in _windows(text):
        masked = {place for mask in re.finditer(MASK_PATTERN, window) for place in range(*mask.span())}
        for start, end in find(window):
            if not masked or masked.isdisjoint(range(start, end)):
                spans.append((offset + start, offset + end))
    return merge_spans(spans)


def _windows(text: str) -> Iterator[tuple[int, str]]:
    """Each with its offset. They overlap, and begin and end at a line's end where one is near."""
    start = 0
    while len(text) - start > _WINDOW_CHARS + _OVERLAP_CHARS:
        end = _next_line(text, start + _WINDOW_CHARS)
        yield start, text[start:end]
        start = _next_line(text, end - _OVERLAP_CHARS)
    yield start, text[start:]


def _next_line(text: str, position: int) -> int:
    newline = text.find("\n", position, position + _OVERLAP_CHARS // 2)
    return position if newline < 0 else newline + 1
