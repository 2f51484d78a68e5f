"""Keeps a reply from showing the same text twice, when it was cut off and the model is asked to go on."""

import re

_MIN_RESTART_CHARS = 20  # Two attempts may share a shorter beginning by chance.
_MIN_OVERLAP_CHARS = 12
_MAX_OVERLAP_CHARS = 1_000


class RepeatFilter:
    """Holds back the start of a streaming reply for as long as it only repeats what earlier attempts showed.

    A model that is asked to go on may start again from the beginning, or repeat its last few words.
    """

    def __init__(self) -> None:
        self.shown = ""  # All the text that earlier attempts have shown.
        self.dropped_chars = 0  # How much of the current attempt's start was dropped as a repeat.
        self._attempt_starts = [0]  # Where each earlier attempt begins in `shown`.
        self._held_back: str | None = ""  # It is None once the current attempt is past any repeat.
        self._new_pieces: list[str] = []

    def feed(self, piece: str, *, is_last: bool = False) -> str:
        """Take the next piece of the stream, and return the text that may be shown now."""
        if self._held_back is not None:
            start = self._held_back + piece
            if not is_last and self._may_grow_into_repeat(start):
                self._held_back = start
                return ""

            self._held_back = None
            self.dropped_chars = self._count_repeated_chars(start)
            piece = start[self.dropped_chars :]

        self._new_pieces.append(piece)
        return piece

    def has_shown_more_than(self, text: str) -> bool:
        """Whether this attempt has shown more than `text`, as when its start turns out to be thinking."""
        return sum(map(len, self._new_pieces)) > len(text)

    def end_attempt(self) -> str:
        """Return the text that this attempt has shown, and get ready for the next attempt."""
        new_text = "".join(self._new_pieces)
        if new_text and self.shown:
            self._attempt_starts.append(len(self.shown))
        self.shown += new_text

        self.dropped_chars = 0
        self._held_back = ""
        self._new_pieces = []
        return new_text

    def _may_grow_into_repeat(self, start: str) -> bool:
        """Whether `start` is the unfinished beginning of a text that the model may be repeating."""
        words = start.lstrip()
        return any(text.startswith(words) and text != words for text in self._repeatable_texts())

    def _count_repeated_chars(self, start: str) -> int:
        """How many of the first characters of `start` were shown already."""
        words = start.lstrip()
        leading_spaces = len(start) - len(words)
        lengths = [len(text) for text in self._repeatable_texts() if words.startswith(text)]

        # The model may have started again and then gone another way. Only whole words are dropped then.
        for text in self._texts_from_each_attempt():
            prefix = _common_prefix(words, text)
            if len(prefix) >= _MIN_RESTART_CHARS:
                lengths.append(len(prefix) if prefix == words else prefix.rfind(" "))

        longest = max(lengths, default=0)
        if longest > 0:
            return leading_spaces + longest
        if self.shown.strip():
            return 0
        return min(leading_spaces, len(self.shown))  # Nothing but white space was shown.

    def _repeatable_texts(self) -> list[str]:
        return [*self._texts_from_each_attempt(), *self._endings()]

    def _texts_from_each_attempt(self) -> list[str]:
        """For each earlier attempt, all that was shown from its start onwards."""
        return [self.shown[start:].lstrip() for start in self._attempt_starts]

    def _endings(self) -> list[str]:
        """The ends of the shown text that begin at a word, since a model likes to repeat its last words."""
        tail = self.shown[-_MAX_OVERLAP_CHARS:]
        endings = (tail[space.end() :] for space in re.finditer(r"\s+", tail))
        return [ending for ending in endings if len(ending.rstrip()) >= _MIN_OVERLAP_CHARS]


def _common_prefix(first: str, second: str) -> str:
    for index, (first_char, second_char) in enumerate(zip(first, second, strict=False)):
        if first_char != second_char:
            return first[:index]
    return first[: len(second)]
