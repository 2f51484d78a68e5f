"""Parses a phrase that names one moment, such as "in 2 hours" or "Friday at 9am"."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from fractions import Fraction

from dateutil.relativedelta import relativedelta
from dateutil.tz import datetime_ambiguous, datetime_exists

from agent.features.schedules.when.durations import DURATION, UNIT_SECONDS, parse_duration, total_seconds
from agent.features.schedules.when.normalize import MONTH, MONTHS, WEEKDAY, WEEKDAY_NAMES, WEEKDAYS
from agent.features.schedules.when.phrase import Phrase
from agent.features.schedules.when.times_of_day import consume_times, missing_time_error

_DAY = r"(?P<day>\d\d?)(?:th)?"
_OPTIONAL_YEAR = r"(?:(?: ,)? (?P<year>\d{4}))?"
# Where the groups are `first` and `second`, either could be the month.
_DATE_PATTERNS = (
    r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",  # 2030-03-31
    rf"(?P<month>{MONTH}) (?:the )?{_DAY}{_OPTIONAL_YEAR}",  # mar 31 , 2030
    rf"{_DAY} (?:of )?(?P<month>{MONTH}){_OPTIONAL_YEAR}",  # 31th of mar
    r"(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)(?P<year>\d{4})",  # 31.3.2030
    r"(?P<first>\d\d?)/(?P<second>\d\d?)",  # 3/31
    r"the (?P<day>\d\d?)th",
)
_DATE_REMEDY = 'Write it like "2030-03-31" or "31 March".'
_RELATIVE_DAYS = {"day after tomorrow": 2, "tomorrow": 1, "today": 0, "yesterday": -1}
_YEARS_SEARCHED = 9  # The next 29 February can be eight years away.


def parse_moment(phrase: Phrase, now: datetime) -> datetime:
    """Return the moment that the phrase names, which may have passed. `now` is in the schedule's zone."""
    phrase.consume("once")
    if delay := phrase.consume(f"(?:in|after) {DURATION}(?: from now)?|{DURATION} from now"):
        return _moment_after_delay(phrase, parse_duration(phrase, delay[0]), now)
    _reject_bare_duration(phrase)

    day = _consume_date(phrase, now.date())
    weekday = phrase.consume(f"(?:(this|next|coming|this coming) )?({WEEKDAY})")
    is_midnight = phrase.find("midnight")
    times, part_of_day = consume_times(phrase)
    phrase.require_all_consumed()
    if not (day or weekday or times):
        raise phrase.error("it names no day or time")

    clock = _single_time(phrase, times, part_of_day)
    if is_midnight or (part_of_day == "night" and clock.hour < 12):
        if weekday or day not in (None, now.date()):
            raise phrase.ambiguity_error(
                "a night lies across two days", "Friday at 23:59", "Saturday at 00:00"
            )
        day = None  # "Tonight at 2" is the next 2am, whatever its date.

    if weekday:
        qualifier = weekday[1]
        weekday_index = WEEKDAYS.index(weekday[2])
        if day is None:
            day = _coming_weekday(phrase, weekday_index, qualifier, clock, now)
        elif day.weekday() != weekday_index:
            name = WEEKDAY_NAMES[weekday_index].title()
            raise phrase.error(f"{day} is not a {name}", "Give the date or the weekday alone.")
    if day is None:
        day = now.date() if clock > now.time() else now.date() + timedelta(days=1)
    return require_unique_local_time(phrase, datetime.combine(day, clock, now.tzinfo))


def require_unique_local_time(phrase: Phrase, moment: datetime) -> datetime:
    """Return `moment`. Raises BadRequestError if a clock change skips it or repeats it."""
    if not datetime_exists(moment):
        later = moment.astimezone(UTC).astimezone(moment.tzinfo)
        reason = f"the clocks of {moment.tzinfo} skip {moment:%H:%M} on {moment:%Y-%m-%d}"
        raise phrase.error(reason, f'Choose another time, such as "{later:%Y-%m-%d %H:%M}".')
    if datetime_ambiguous(moment):
        reason = f"the clocks of {moment.tzinfo} show {moment:%H:%M} twice that day"
        alternatives = [moment.replace(fold=fold).isoformat() for fold in (0, 1)]
        raise phrase.ambiguity_error(reason, *alternatives)
    return moment


def _reject_bare_duration(phrase: Phrase) -> None:
    """Refuse a phrase such as "2 hours", which could mean "in 2 hours" or "every 2 hours"."""
    duration = phrase.consume(DURATION)
    if not duration:
        return
    phrase.require_all_consumed()
    # This puts back the plural "s" of each unit that does not follow a 1.
    words = re.sub(r"(?<!\b1) ([a-z]{3,})(?<!and)", r" \1s", duration[0])
    raise phrase.ambiguity_error("it could run once or repeat", f"in {words}", f"every {words}")


def _single_time(phrase: Phrase, times: list[time], part_of_day: str) -> time:
    """The one time that the phrase names, or midnight if it names none. Raises BadRequestError."""
    if len(times) > 1:
        raise phrase.error("it names several times", 'Add a schedule for each, or say "every day at".')
    if part_of_day and not times:
        raise missing_time_error(phrase, part_of_day)
    return times[0] if times else time()


def _moment_after_delay(phrase: Phrase, amounts: dict[str, Fraction], now: datetime) -> datetime:
    """Add a delay to `now`. Whole days and more go by the calendar, and the rest by elapsed time."""
    months = int(amounts.pop("month", 0) + 12 * amounts.pop("year", 0))
    days, fraction_of_day = divmod(amounts.pop("day", Fraction()) + 7 * amounts.pop("week", 0), 1)
    seconds = round(fraction_of_day * UNIT_SECONDS["day"] + total_seconds(amounts))
    moment = now + relativedelta(months=months, days=days) if months or days else now

    # Only a delay of whole days can have a time of day, as in "in 3 days at 9am".
    times, part_of_day = ([], "") if seconds else consume_times(phrase)
    phrase.require_all_consumed()
    if times or part_of_day:
        clock = _single_time(phrase, times, part_of_day)
        return require_unique_local_time(phrase, datetime.combine(moment, clock, now.tzinfo))
    return moment.astimezone(UTC) + timedelta(seconds=seconds)


def _consume_date(phrase: Phrase, today: date) -> date | None:
    """Read a date out of the phrase, or return None if it has none."""
    if relative := phrase.consume("|".join(_RELATIVE_DAYS)):
        return today + timedelta(days=_RELATIVE_DAYS[relative[0]])

    if in_month := phrase.consume(r"(?:(\d\d?)th(?: day)?|last day) of (next|this) month"):
        day_number, which_month = in_month.groups()
        months_ahead = 1 if which_month == "next" else 0
        # relativedelta moves a day that is past the end of the month back to its last day.
        day = today + relativedelta(months=months_ahead, day=int(day_number or 31))
        if day_number and day.day != int(day_number):
            raise phrase.error("there is no such date", _DATE_REMEDY)
        return day

    for pattern in _DATE_PATTERNS:
        if match := phrase.consume(pattern):
            return _next_matching_date(phrase, _date_fields(phrase, match), today)
    return None


def _date_fields(phrase: Phrase, match: re.Match[str]) -> dict[str, int]:
    """The "day" in a match of _DATE_PATTERNS, and its "month" and "year" if it has them."""
    fields = {}
    for name, word in match.groupdict().items():
        if word and name != "mark":
            fields[name] = MONTHS.index(word) + 1 if word in MONTHS else int(word)
    if "first" not in fields:
        return fields

    first = fields.pop("first")
    second = fields.pop("second")
    if first != second and 1 <= first <= 12 and 1 <= second <= 12:
        year = fields.get("year", "")
        alternatives = [
            f"{day} {MONTHS[month - 1].title()} {year}".strip()
            for day, month in ((first, second), (second, first))
        ]
        raise phrase.ambiguity_error("either number could be the month", *alternatives)
    return fields | {"month": min(first, second), "day": max(first, second)}


def _next_matching_date(phrase: Phrase, fields: Mapping[str, int], today: date) -> date:
    """The first date from today on that has these fields. If the year is given, it may be in the past."""
    years = [fields["year"]] if "year" in fields else range(today.year, today.year + _YEARS_SEARCHED)
    months = [fields["month"]] if "month" in fields else range(1, 13)
    for year in years:
        for month in months:
            with suppress(ValueError):
                candidate = date(year, month, fields["day"])
                if candidate >= today or "year" in fields:
                    return candidate
    raise phrase.error("there is no such date", _DATE_REMEDY)


def _coming_weekday(phrase: Phrase, weekday: int, qualifier: str | None, clock: time, now: datetime) -> date:
    """The date of the coming `weekday` (Monday is 0). `qualifier` is a word such as "this" or "next"."""
    days_ahead = (weekday - now.weekday()) % 7
    can_be_today = qualifier == "this" or (not qualifier and clock > now.time())
    if days_ahead == 0 and not can_be_today:
        days_ahead = 7
    day = now.date() + timedelta(days=days_ahead)

    # By "next", some mean the first to come and some the one in next week, which begins on Sunday or Monday.
    days_into_week = min(now.weekday(), now.isoweekday() % 7)
    if qualifier == "next" and days_into_week + days_ahead < 7:
        name = WEEKDAY_NAMES[weekday].title()
        alternatives = [f"{candidate} {clock:%H:%M}" for candidate in (day, day + timedelta(days=7))]
        raise phrase.ambiguity_error(f"it could be the coming {name} or the one after", *alternatives)
    return day
