"""A phrase that is being read. Each part is taken out once, and any word left over refuses the whole."""

import re
from collections import Counter
from datetime import time
from fractions import Fraction
from itertools import pairwise

from agent.base.errors import BadRequestError
from agent.features.schedules.when.normalize import NUMBER, PART_OF_DAY, UNIT, WEEKDAY, respelled

AND = "(?: , and | , | and )"
DURATION = rf"{NUMBER} {UNIT}(?:(?:{AND}| ){NUMBER} {UNIT})*"
CLOCK = r"(?:\d\d?(?:[:.]\d\d)?[ap]m|\d\d?:\d\d|noon|midnight)"
LOOSE_CLOCK = rf"(?:{CLOCK}|\d\d?(?:\.\d\d)?)"  # a time only after a word such as "at"
SECONDS = {"second": 1, "minute": 60, "hour": 3_600, "day": 86_400, "week": 604_800}

_TAKEN = "\n"  # keeps the words on either side from being read as neighbours
_FILLERS = {"at", "on", "the", "of", "in", ","}
_HOURS = {
    "morning": range(12),
    "afternoon": range(12, 19),
    "evening": range(16, 24),
    "night": [*range(18, 24), *range(6)],
}
_EXAMPLES = 'Say it like "every weekday at 9am", "every 2 hours", "tomorrow at 17:30" or "0 9 * * 1-5".'
_HINTS = {
    r"^(?:(?:[abcehijkmp]|ak|ae|nz)[sd]t|[ecmp]t|[cew]es?t|(?:utc|gmt)\S+|eastern|central|pacific)$": (
        "Name a time zone by its place, such as America/New_York."
    ),
    r"^(?:to|for|starting|from|times)$": "A schedule has no first or last day: add, pause or remove it then.",
    r"^and$": "If it names two different times, add a schedule for each.",
    rf"^{WEEKDAY}$": 'To repeat on several days, say it like "every Mon and Fri at 9am".',
}


class Phrase:
    def __init__(self, text: str) -> None:
        self._text = text
        self._rest = respelled(text)

    def has(self, pattern: str) -> re.Match[str] | None:
        """`pattern` matches whole tokens."""
        return re.search(rf"(?<![^ ])(?:{pattern})(?![^ ])", self._rest, re.ASCII)

    def take(self, pattern: str) -> re.Match[str] | None:
        if match := self.has(pattern):
            self._rest = f"{self._rest[: match.start()]}{_TAKEN}{self._rest[match.end() :]}"
        return match

    def finish(self) -> None:
        if left := [word for word in self._rest.split() if word not in _FILLERS]:
            hints = (hint for shape, hint in _HINTS.items() if any(re.match(shape, word) for word in left))
            own = [word for word in self._text.split() if {*respelled(word).split()} & {*left}]
            part = " ".join(own or left)
            raise self.refusal(f"{part!r} is not understood there", next(hints, _EXAMPLES))

    def refusal(self, reason: str, remedy: str = _EXAMPLES) -> BadRequestError:
        return BadRequestError(f"Cannot schedule {self._text!r}: {reason}. {remedy}")

    def ambiguity(self, reason: str, *ways: str) -> BadRequestError:
        said = " or ".join(f'"{way}"' for way in ways)
        return BadRequestError(f"{self._text!r} is ambiguous: {reason}. Say {said}.")

    def lack_of_time(self, part: str) -> BadRequestError:
        return self.ambiguity(
            f"the {part} is hours long", f"{self._text} at {3 if part == 'afternoon' else 9}"
        )

    def take_times(self) -> tuple[list[time], str]:
        """The times of day, in order, and the part of the day if one is named."""
        named = self.take(f"({PART_OF_DAY})s?")
        part = named[1] if named else ""
        found = self.take(rf"(?:at {LOOSE_CLOCK}|{CLOCK})(?:{AND}(?:at )?{LOOSE_CLOCK})*")
        return sorted(set(self.times_in(found[0], part) if found else ())), part

    def times_in(self, listed: str, part: str = "") -> list[time]:
        """Times that are said together, and so are on the same clock."""
        words = re.findall(LOOSE_CLOCK, listed)
        is_24 = not part and any(re.fullmatch(r"(?:1[3-9]|2\d)(?:[:.]\d\d)?", word) for word in words)
        is_all_24 = is_24 and not any(word[-1].isalpha() for word in words)
        times = [self._time_of(word, part, is_24=is_all_24) for word in words]
        if is_24 or part:
            return times
        # Read on the 24-hour clock, "9:00 to 6:00" would last 21 hours and "6:30-9:30pm" 15.
        for (first, start), (second, end) in pairwise(zip(words, times, strict=True)):
            unmarked = [word for word in (second, first) if re.fullmatch(r"(?:[6-9]|1[01])[:.]\d\d", word)]
            if unmarked and (end.hour - start.hour + (end.minute - start.minute) / 60) % 24 > 12:
                raise self._either_half(unmarked[0])
        return times

    def _either_half(self, word: str) -> BadRequestError:
        return self.ambiguity(f"{word} could be before or after noon", f"{word}am", f"{word}pm")

    def _time_of(self, word: str, part: str, *, is_24: bool) -> time:
        word = {"noon": "12pm", "midnight": "12am"}.get(word, word)
        half = word[-2:] if word.endswith("m") else ""
        digits, _, minutes = word.removesuffix(half).replace(".", ":").partition(":")
        hour, minute = int(digits), int(minutes or 0)
        if minute > 59 or hour not in (range(1, 13) if half else range(24)):
            raise self.refusal(f"{word} is not a time of day", 'Write it like "9:30am" or "21:30".')
        if half:
            hours = [hour % 12 + 12 * (half == "pm")]
        elif is_24 or hour > 12 or digits.startswith("0") or (minutes and hour > 5 and not part):
            hours = [hour]
        else:
            hours = [hour % 12, hour % 12 + 12]
        hours = [hour for hour in hours if hour in _HOURS.get(part, range(24))]
        if not hours:
            raise self.refusal(f"{word} is not in the {part}", "Give the time alone, with am or pm.")
        if len(hours) > 1:
            raise self._either_half(word)
        return time(hours[0], minute)

    def amounts_in(self, duration: str) -> dict[str, Fraction]:
        """By unit."""
        pairs = re.findall(f"({NUMBER}) ({UNIT})", duration)
        amounts = {unit: Fraction(number) for number, unit in pairs}
        if max(Counter(unit for _, unit in pairs).values()) > 1:
            raise self.refusal("it gives a unit twice")
        if any(amount.denominator > 1 and unit not in SECONDS for unit, amount in amounts.items()):
            raise self.refusal("months and years differ in length", "Give a part of one in days.")
        days = {"month": 31, "year": 366}
        length = sum(amount * (SECONDS.get(u) or days[u] * SECONDS["day"]) for u, amount in amounts.items())
        if not 1 <= length <= 100 * days["year"] * SECONDS["day"]:
            raise self.refusal("that is too short or too long", "Give between a second and 100 years.")
        return amounts
