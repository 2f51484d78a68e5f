"""Keeps a retried reply from showing the same text twice."""

import re
from dataclasses import dataclass, field

_SURELY_REPEATED_CHARS = 20


@dataclass
class RepeatFilter:
    """Holds back the start of a reply for as long as it only repeats what one that was cut has shown."""

    shown: str = ""  # by earlier tries
    repeated: int = 0  # characters of this try that were dropped
    _starts: list[int] = field(default_factory=lambda: [0])  # of each try, in `shown`
    _held: str | None = ""
    _new: list[str] = field(default_factory=list)

    def feed(self, piece: str, *, is_last: bool = False) -> str:
        if self._held is not None:
            held = self._held + piece
            if not is_last and self._may_be_repeating(held):
                self._held = held
                return ""
            self._held, self.repeated = None, self._repeated_in(held)
            piece = held[self.repeated :]
        self._new.append(piece)
        return piece

    def is_more_than(self, text: str) -> bool:
        """Whether this try has shown more than `text`, as when its start turns out to be thinking."""
        return sum(map(len, self._new)) > len(text)

    def end_attempt(self) -> str:
        """Returns what this try has shown."""
        new = "".join(self._new)
        if new and self.shown:
            self._starts.append(len(self.shown))
        self.shown += new
        self.repeated = 0
        self._held = ""
        self._new = []
        return new

    def _may_be_repeating(self, new: str) -> bool:
        words = new.lstrip()
        return any(text.startswith(words) and text != words for text in (*self._tries(), *self._endings()))

    def _repeated_in(self, new: str) -> int:
        words = new.lstrip()
        counts = [len(text) for text in (*self._tries(), *self._endings()) if words.startswith(text)]
        for text in self._tries():  # it began anew, and then took another way
            same = _common_start(words, text)
            if len(same) >= _SURELY_REPEATED_CHARS:
                counts.append(len(same) if same == words else same.rfind(" "))
        if (most := max(counts, default=0)) > 0:
            return len(new) - len(words) + most
        return 0 if self.shown.strip() else min(len(new) - len(words), len(self.shown))

    def _tries(self) -> list[str]:
        return [self.shown[start:].lstrip() for start in self._starts]

    def _endings(self) -> list[str]:
        """A model that goes on likes to begin with its last sentence, or its last few words."""
        tail = self.shown[-_LONGEST_OVERLAP_CHARS:]
        starts = (match.end() for match in re.finditer(r"\s+", tail))
        return [tail[start:] for start in starts if len(tail[start:].rstrip()) >= _SHORTEST_OVERLAP_CHARS]


def _common_start(first: str, second: str) -> str:
    for index, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return first[:index]
    return first[: len(second)]
