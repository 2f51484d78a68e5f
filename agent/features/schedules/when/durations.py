"""Reads lengths of time, such as "2 hour and 30 minute"."""

import re
from collections.abc import Mapping
from fractions import Fraction

from agent.features.schedules.when.normalize import NUMBER, UNIT
from agent.features.schedules.when.phrase import AND, Phrase

DURATION = rf"{NUMBER} {UNIT}(?:(?:{AND}| ){NUMBER} {UNIT})*"
# Months and years are missing because they differ in length.
UNIT_SECONDS = {"second": 1, "minute": 60, "hour": 3_600, "day": 86_400, "week": 604_800}

_LONGEST_UNIT_SECONDS = {**UNIT_SECONDS, "month": 31 * UNIT_SECONDS["day"], "year": 366 * UNIT_SECONDS["day"]}
_MAX_SECONDS = 100 * _LONGEST_UNIT_SECONDS["year"]


def parse_duration(phrase: Phrase, duration: str) -> dict[str, Fraction]:
    """The amount of each unit in `duration`, which is a part of `phrase`. Raises BadRequestError."""
    pairs = re.findall(f"({NUMBER}) ({UNIT})", duration)
    amounts = {unit: Fraction(number) for number, unit in pairs}
    if len(amounts) < len(pairs):
        raise phrase.error("it gives a unit twice")
    if any(amount.denominator > 1 and unit not in UNIT_SECONDS for unit, amount in amounts.items()):
        raise phrase.error("months and years differ in length", "Give a part of one in days.")
    if not 1 <= total_seconds(amounts) <= _MAX_SECONDS:
        raise phrase.error("that is too short or too long", "Give between a second and 100 years.")
    return amounts


def total_seconds(amounts: Mapping[str, Fraction]) -> Fraction:
    """Add up the amounts of each unit. A month or a year counts as the longest that there is."""
    return sum((amount * _LONGEST_UNIT_SECONDS[unit] for unit, amount in amounts.items()), Fraction())
