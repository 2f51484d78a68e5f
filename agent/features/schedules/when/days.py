"""Reads the days on which a schedule repeats. The patterns match text that normalize.py has rewritten."""

import re
from dataclasses import dataclass

from agent.features.schedules.when.normalize import MONTH, MONTHS, WEEKDAY, WEEKDAYS
from agent.features.schedules.when.phrase import AND, Phrase

_ORDINAL = r"(?:\d\d?th|last)"
# As in "1th and the 15th".
_ORDINAL_LIST = rf"{_ORDINAL}(?:{AND}(?:the )?{_ORDINAL})*"
# As in "from mon to thu", "fris" or "weekends".
_WEEKDAY_RANGE = rf"(?:(?:from )?{WEEKDAY}s? to {WEEKDAY}s?|{WEEKDAY}s?|weekdays?|weekends?)"
_WEEKDAY_RANGE_LIST = rf"{_WEEKDAY_RANGE}(?:(?:{AND}| )(?:every |on )?{_WEEKDAY_RANGE})*"
_ORDINAL_WORDS = {"2": "second", "3": "third", "4": "fourth", "5": "fifth"}

# The last Monday-to-Friday day of a month, and the first. Cron has a token only for the last.
LAST_WEEKDAY = "LW"
FIRST_WEEKDAY = "FW"


@dataclass(frozen=True)
class CronDays:
    """The three date fields of a cron expression. One that the phrase leaves open is empty.

    "L" is the last day of the month. In `of_week`, "1#2" is the second Monday and "5L" the last Friday.
    """

    of_month: str = ""
    months: str = ""
    of_week: str = ""
    or_last: bool = False  # If true, a month that is too short for the date takes its last day.

    @property
    def is_empty(self) -> bool:
        return self == CronDays()

    @property
    def is_monthly(self) -> bool:
        """Whether the days are named by their place in the month."""
        return bool(self.of_month) or "#" in self.of_week or "L" in self.of_week

    def date_fields(self) -> list[str]:
        """The last three fields of each cron expression that is needed to cover these days."""
        months = self.months or "*"
        if self.of_month == FIRST_WEEKDAY:
            # Both day fields must match where one begins with a star: the 1st, or a Monday up to the 3rd.
            return [f"*/31 {months} 1-5", f"*/31,2,3 {months} 1"]
        if self.or_last:
            return [f"{self.of_month} {months} *", "L 2 *"]
        return [f"{self.of_month or '*'} {months} {self.of_week or '*'}"]


def consume_days(phrase: Phrase, *, is_by_month: bool) -> CronDays:
    """Read the days out of the phrase. `is_by_month` says that it has named the month as what repeats."""
    # A date, as in "mar the 3th" or "3 of mar".
    if date := phrase.consume(rf"({MONTH}) (?:the )?(\d\d?)(?:th)?|(\d\d?) (?:of )?({MONTH})"):
        day = int(date[2] or date[3])
        return CronDays(str(day), _month_number(date[1] or date[4]))

    months = ""
    if month_list := phrase.consume(rf"{MONTH}(?:{AND}{MONTH})*"):
        months = ",".join(_month_number(name) for name in re.findall(MONTH, month_list[0]))

    if edge := phrase.consume("(1th|last) weekday"):
        return CronDays(LAST_WEEKDAY if edge[1] == "last" else FIRST_WEEKDAY, months)

    # As in "1th and 3th mon".
    if nth_weekday := phrase.consume(rf"({_ORDINAL_LIST}) ({WEEKDAY})s?"):
        positions = re.findall(r"\d+|last", nth_weekday[1])
        if not (is_by_month or months):
            _reject_ambiguous_position(phrase, positions, nth_weekday[2])
        weekday = WEEKDAYS.index(nth_weekday[2]) + 1
        fields = [f"{weekday}L" if position == "last" else f"{weekday}#{position}" for position in positions]
        return CronDays("", months, ",".join(fields))

    # As in "1th and last day" or "days 1 and 15".
    if dates := phrase.consume(rf"{_ORDINAL_LIST}(?: days?)?|days? \d\d?(?:{AND}\d\d?)*"):
        days_of_month = ",".join(re.findall(r"\d+|last", dates[0]))
        return CronDays(days_of_month.replace("last", "L"), months)

    return CronDays("", months, _consume_weekdays(phrase))


def _month_number(name: str) -> str:
    return str(MONTHS.index(name) + 1)


def _reject_ambiguous_position(phrase: Phrase, positions: list[str], weekday: str) -> None:
    """Refuse "every 2nd Monday", which can mean every other week or the second Monday of the month."""
    if len(positions) != 1 or positions[0] in ("1", "last"):
        return
    name = weekday.title()
    ordinal = _ORDINAL_WORDS.get(positions[0], "last")
    raise phrase.ambiguity_error(
        "it could count weeks, or places in the month",
        f"every {positions[0]} weeks on {name}",
        f"the {ordinal} {name} of every month",
    )


def _consume_weekdays(phrase: Phrase) -> str:
    """Read days of the week and exceptions to them, as cron's day-of-week field. Empty if there are none."""
    excluded = phrase.consume(f"except (?:on |for )?(?:the )?{_WEEKDAY_RANGE_LIST}")
    included = phrase.consume(_WEEKDAY_RANGE_LIST)
    if not (excluded or included):
        return ""

    weekdays = _parse_weekdays(included[0]) if included else set(range(7))
    if excluded:
        weekdays -= _parse_weekdays(excluded[0])
    if not weekdays:
        raise phrase.error("it leaves no day")

    numbers = sorted(weekday + 1 for weekday in weekdays)  # Cron counts Monday as 1.
    is_consecutive = numbers[-1] - numbers[0] == len(numbers) - 1
    if is_consecutive and len(numbers) > 2:
        return f"{numbers[0]}-{numbers[-1]}"
    return ",".join(map(str, numbers))


def _parse_weekdays(text: str) -> set[int]:
    """The days that a text such as "fri to mon and wed" covers, with Monday as 0."""
    text = text.replace("weekday", "mon to fri").replace("weekend", "sat to sun")
    weekdays: set[int] = set()
    for first, last in re.findall(rf"({WEEKDAY})s?(?: to ({WEEKDAY}))?", text):
        start = WEEKDAYS.index(first)
        end = WEEKDAYS.index(last or first)
        length = (end - start) % 7 + 1
        weekdays.update((start + offset) % 7 for offset in range(length))
    return weekdays
