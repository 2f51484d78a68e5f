"""A phrase that is being parsed. Each part is consumed once, and any word left over refuses the whole."""

import re

from agent.base.errors import BadRequestError
from agent.features.schedules.when.normalize import WEEKDAY, normalize

AND = "(?: , and | , | and )"

# This stands where a part was consumed, so that the words on either side are not read as neighbours.
_GAP = "\n"
_FILLER_WORDS = {"at", "on", "the", "of", "in", ","}
_EXAMPLES = 'Say it like "every weekday at 9am", "every 2 hours", "tomorrow at 17:30" or "0 9 * * 1-5".'
# What to advise when a word is left over. The first pattern matches names such as EST, CEST and UTC+2.
_HINTS_FOR_LEFTOVERS = {
    r"^(?:(?:[abcehijkmp]|ak|ae|nz)[sd]t|[ecmp]t|[cew]es?t|(?:utc|gmt)\S+|eastern|central|pacific)$": (
        "Name a time zone by its place, such as America/New_York."
    ),
    r"^(?:to|for|starting|from|times)$": "A schedule has no first or last day: add, pause or remove it then.",
    r"^and$": "If it names two different times, add a schedule for each.",
    rf"^{WEEKDAY}$": 'To repeat on several days, say it like "every Mon and Fri at 9am".',
}


class Phrase:
    def __init__(self, text: str) -> None:
        self.text = text  # As the user wrote it.
        self._remaining = normalize(text)

    def find(self, pattern: str) -> re.Match[str] | None:
        """Search what has not been consumed yet. `pattern` must match whole tokens."""
        return re.search(rf"(?<![^ ])(?:{pattern})(?![^ ])", self._remaining, re.ASCII)

    def consume(self, pattern: str) -> re.Match[str] | None:
        """Find `pattern`, and remove its first match from the phrase."""
        match = self.find(pattern)
        if match:
            self._remaining = self._remaining[: match.start()] + _GAP + self._remaining[match.end() :]
        return match

    def require_all_consumed(self) -> None:
        """Raise BadRequestError if anything but filler words is left."""
        leftovers = [word for word in self._remaining.split() if word not in _FILLER_WORDS]
        if not leftovers:
            return

        as_written = [word for word in self.text.split() if set(normalize(word).split()) & set(leftovers)]
        quoted = " ".join(as_written or leftovers)
        raise self.error(f"{quoted!r} is not understood there", _hint_for(leftovers))

    def error(self, reason: str, remedy: str = _EXAMPLES) -> BadRequestError:
        """The error that refuses this phrase, for the caller to raise."""
        return BadRequestError(f"Cannot schedule {self.text!r}: {reason}. {remedy}")

    def ambiguity_error(self, reason: str, *alternatives: str) -> BadRequestError:
        """The error for a phrase with several meanings. `alternatives` are clear ways to say them."""
        choices = " or ".join(f'"{alternative}"' for alternative in alternatives)
        return BadRequestError(f"{self.text!r} is ambiguous: {reason}. Say {choices}.")


def _hint_for(leftovers: list[str]) -> str:
    for pattern, hint in _HINTS_FOR_LEFTOVERS.items():
        if any(re.match(pattern, word) for word in leftovers):
            return hint
    return _EXAMPLES
