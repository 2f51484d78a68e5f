"""Reads times of day, and refuses one that could be either before or after noon."""

import re
from datetime import time
from itertools import pairwise

from agent.base.errors import BadRequestError
from agent.features.schedules.when.normalize import PART_OF_DAY
from agent.features.schedules.when.phrase import AND, Phrase

# As in "9am", "9.30pm", "21:30" or "noon".
_CLOCK = r"(?:\d\d?(?:[:.]\d\d)?[ap]m|\d\d?:\d\d|noon|midnight)"
# This also matches "9" and "9.30", which are times only after a word such as "at".
LOOSE_CLOCK = rf"(?:{_CLOCK}|\d\d?(?:\.\d\d)?)"
_HOUR_ABOVE_12 = r"(?:1[3-9]|2\d)(?:[:.]\d\d)?"
_FROM_6_TO_11_WITHOUT_AM_PM = r"(?:[6-9]|1[01])[:.]\d\d"
_NAMED_TIMES = {"noon": "12pm", "midnight": "12am"}
_HOURS_BY_PART_OF_DAY = {
    "morning": range(12),
    "afternoon": range(12, 19),
    "evening": range(16, 24),
    "night": [*range(18, 24), *range(6)],
}


def consume_times(phrase: Phrase) -> tuple[list[time], str]:
    """Read the times of day out of the phrase, in order, and the part of the day ("" if none is named)."""
    named_part = phrase.consume(f"({PART_OF_DAY})s?")
    part_of_day = named_part[1] if named_part else ""

    time_list = phrase.consume(rf"(?:at {LOOSE_CLOCK}|{_CLOCK})(?:{AND}(?:at )?{LOOSE_CLOCK})*")
    times = parse_times(phrase, time_list[0], part_of_day) if time_list else []
    return sorted(set(times)), part_of_day


def parse_times(phrase: Phrase, text: str, part_of_day: str = "") -> list[time]:
    """Parse the times in `text`, a part of `phrase`. They are all on the 12-hour or the 24-hour clock."""
    words = re.findall(LOOSE_CLOCK, text)
    has_24_hour_time = not part_of_day and any(re.fullmatch(_HOUR_ABOVE_12, word) for word in words)
    has_12_hour_time = any(word[-1].isalpha() for word in words)
    is_24_hour = has_24_hour_time and not has_12_hour_time
    times = [_parse_time(phrase, word, part_of_day, is_24_hour=is_24_hour) for word in words]
    if has_24_hour_time or part_of_day:
        return times

    # Read on the 24-hour clock, "9:00 to 6:00" would last 21 hours and "6:30-9:30pm" 15.
    for (start_word, start), (end_word, end) in pairwise(zip(words, times, strict=True)):
        hours_apart = (end.hour - start.hour + (end.minute - start.minute) / 60) % 24
        for word in (end_word, start_word):
            if hours_apart > 12 and re.fullmatch(_FROM_6_TO_11_WITHOUT_AM_PM, word):
                raise _am_or_pm_error(phrase, word)
    return times


def missing_time_error(phrase: Phrase, part_of_day: str) -> BadRequestError:
    """The error for a phrase that names a part of the day, but no time in it."""
    example_hour = 3 if part_of_day == "afternoon" else 9
    return phrase.ambiguity_error(f"the {part_of_day} is hours long", f"{phrase.text} at {example_hour}")


def _am_or_pm_error(phrase: Phrase, word: str) -> BadRequestError:
    return phrase.ambiguity_error(f"{word} could be before or after noon", f"{word}am", f"{word}pm")


def _parse_time(phrase: Phrase, word: str, part_of_day: str, *, is_24_hour: bool) -> time:
    """Parse one time, such as "9:30pm". Raises BadRequestError if it is invalid or could be am or pm."""
    word = _NAMED_TIMES.get(word, word)
    am_pm = word[-2:] if word.endswith("m") else ""
    hour_digits, _, minute_digits = word.removesuffix(am_pm).replace(".", ":").partition(":")
    hour = int(hour_digits)
    minute = int(minute_digits or 0)
    valid_hours = range(1, 13) if am_pm else range(24)
    if minute > 59 or hour not in valid_hours:
        raise phrase.error(f"{word} is not a time of day", 'Write it like "9:30am" or "21:30".')

    # "9:30" is taken to be in the morning, but "5:30" could well mean the afternoon.
    is_usual_morning_time = bool(minute_digits) and hour > 5 and not part_of_day
    if am_pm == "am":
        candidates = [hour % 12]
    elif am_pm == "pm":
        candidates = [hour % 12 + 12]
    elif is_24_hour or hour > 12 or hour_digits.startswith("0") or is_usual_morning_time:
        candidates = [hour]
    else:
        candidates = [hour % 12, hour % 12 + 12]

    allowed_hours = _HOURS_BY_PART_OF_DAY.get(part_of_day, range(24))
    candidates = [candidate for candidate in candidates if candidate in allowed_hours]
    if not candidates:
        raise phrase.error(f"{word} is not in the {part_of_day}", "Give the time alone, with am or pm.")
    if len(candidates) > 1:
        raise _am_or_pm_error(phrase, word)
    return time(candidates[0], minute)
