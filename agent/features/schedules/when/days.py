"""Reads the days on which something repeats."""

import re
from dataclasses import dataclass

from agent.features.schedules.when.normalize import MONTH, MONTHS, WEEKDAY, WEEKDAYS
from agent.features.schedules.when.phrase import AND, Phrase

_ORDINAL = r"(?:\d\d?th|last)"
_ORDINALS = rf"{_ORDINAL}(?:{AND}(?:the )?{_ORDINAL})*"
_SPAN = rf"(?:(?:from )?{WEEKDAY}s? to {WEEKDAY}s?|{WEEKDAY}s?|weekdays?|weekends?)"
_SPANS = rf"{_SPAN}(?:(?:{AND}| )(?:every |on )?{_SPAN})*"
_PLACES = {"2": "second", "3": "third", "4": "fourth", "5": "fifth"}

FIRST_WEEKDAY = "FW"  # cron has a word only for the last


@dataclass(frozen=True)
class Days:
    """Fields of a cron expression. One that the phrase leaves open is empty."""

    of_month: str = ""
    months: str = ""
    of_week: str = ""
    or_last: bool = False  # a month that is too short for the date takes its last day

    @property
    def is_monthly(self) -> bool:
        return bool(self.of_month) or not {"#", "L"}.isdisjoint(self.of_week)

    def fields(self) -> list[str]:
        """The last three of each expression that it takes."""
        months = self.months or "*"
        if self.of_month == FIRST_WEEKDAY:
            # Both day fields must match where one begins with a star: the 1st, or a Monday up to the 3rd.
            return [f"*/31 {months} 1-5", f"*/31,2,3 {months} 1"]
        if self.or_last:
            return [f"{self.of_month} {months} *", "L 2 *"]
        return [f"{self.of_month or '*'} {months} {self.of_week or '*'}"]


def take_days(phrase: Phrase, *, is_by_month: bool) -> Days:
    """`is_by_month` says that the phrase has named the month as what repeats."""
    if dated := phrase.take(rf"({MONTH}) (?:the )?(\d\d?)(?:th)?|(\d\d?) (?:of )?({MONTH})"):
        return Days(str(int(dated[2] or dated[3])), str(MONTHS.index(dated[1] or dated[4]) + 1))
    named = phrase.take(rf"{MONTH}(?:{AND}{MONTH})*")
    months = ",".join(str(MONTHS.index(name) + 1) for name in re.findall(MONTH, named[0])) if named else ""
    if edge := phrase.take("(1th|last) weekday"):
        return Days("LW" if edge[1] == "last" else FIRST_WEEKDAY, months)
    if nth := phrase.take(rf"({_ORDINALS}) ({WEEKDAY})s?"):
        places, day = re.findall(r"\d+|last", nth[1]), WEEKDAYS.index(nth[2]) + 1
        if places[0] not in ("1", "last") and len(places) == 1 and not (is_by_month or months):
            name, place = nth[2].title(), _PLACES.get(places[0], "last")
            ways = f"every {places[0]} weeks on {name}", f"the {place} {name} of every month"
            raise phrase.ambiguity("it could count weeks, or places in the month", *ways)
        return Days("", months, ",".join(f"{day}L" if n == "last" else f"{day}#{n}" for n in places))
    if dates := phrase.take(rf"{_ORDINALS}(?: days?)?|days? \d\d?(?:{AND}\d\d?)*"):
        return Days(",".join(re.findall(r"\d+|last", dates[0])).replace("last", "L"), months)
    return Days("", months, _take_weekdays(phrase))


def _take_weekdays(phrase: Phrase) -> str:
    left_out, listed = phrase.take(f"except (?:on |for )?(?:the )?{_SPANS}"), phrase.take(_SPANS)
    if not (left_out or listed):
        return ""
    days = _weekdays_in(listed[0]) if listed else set(range(7))
    if not (kept := sorted(day + 1 for day in days - _weekdays_in(left_out[0] if left_out else ""))):
        raise phrase.refusal("it leaves no day")
    is_run = len(kept) > 2 and kept[-1] - kept[0] == len(kept) - 1
    return f"{kept[0]}-{kept[-1]}" if is_run else ",".join(map(str, kept))


def _weekdays_in(spans: str) -> set[int]:
    spans = spans.replace("weekday", "mon to fri").replace("weekend", "sat to sun")
    days = set[int]()
    for first, last in re.findall(rf"({WEEKDAY})s?(?: to ({WEEKDAY}))?", spans):
        start, end = WEEKDAYS.index(first), WEEKDAYS.index(last or first)
        days |= {(start + ahead) % 7 for ahead in range((end - start) % 7 + 1)}
    return days
