"""Reads a phrase that names one moment."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from fractions import Fraction

from dateutil.relativedelta import relativedelta
from dateutil.tz import datetime_ambiguous, datetime_exists

from agent.features.schedules.when.normalize import MONTH, MONTHS, WEEKDAY, WEEKDAY_NAMES, WEEKDAYS
from agent.features.schedules.when.phrase import DURATION, SECONDS, Phrase

_DAY = r"(?P<day>\d\d?)(?:th)?"
_YEAR = r"(?:(?: ,)? (?P<year>\d{4}))?"
_DATES = (
    r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
    rf"(?P<month>{MONTH}) (?:the )?{_DAY}{_YEAR}",
    rf"{_DAY} (?:of )?(?P<month>{MONTH}){_YEAR}",
    r"(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)(?P<year>\d{4})",
    r"(?P<first>\d\d?)/(?P<second>\d\d?)",
    r"the (?P<day>\d\d?)th",
)
_HOW_TO_DATE = 'Write it like "2030-03-31" or "31 March".'
_DAYS_AHEAD = {"day after tomorrow": 2, "tomorrow": 1, "today": 0, "yesterday": -1}


def read_once(phrase: Phrase, now: datetime) -> datetime:
    """`now` is in the zone that the phrase is meant in. The moment may have passed."""
    phrase.take("once")
    if delay := phrase.take(f"(?:in|after) {DURATION}(?: from now)?|{DURATION} from now"):
        return _after(phrase, phrase.amounts_in(delay[0]), now)
    if bare := phrase.take(DURATION):
        phrase.finish()
        span = re.sub(r"(?<!\b1) ([a-z]{3,})(?<!and)", r" \1s", bare[0])
        raise phrase.ambiguity("it could run once or repeat", f"in {span}", f"every {span}")
    day = _take_date(phrase, now.date())
    weekday = phrase.take(f"(?:(this|next|coming|this coming) )?({WEEKDAY})")
    is_midnight = phrase.has("midnight")
    times, part = phrase.take_times()
    phrase.finish()
    if not (day or weekday or times):
        raise phrase.refusal("it names no day or time")
    at = _one_time(phrase, times, part)
    if (part == "night" and at.hour < 12) or is_midnight:
        if weekday or day not in (None, now.date()):
            raise phrase.ambiguity("a night lies across two days", "Friday at 23:59", "Saturday at 00:00")
        day = None
    if weekday:
        day = _day_of_week(phrase, WEEKDAYS.index(weekday[2]), weekday[1], day, at, now)
    day = day or now.date() + timedelta(days=at <= now.time())
    return on_the_clock(phrase, datetime.combine(day, at, now.tzinfo))


def on_the_clock(phrase: Phrase, moment: datetime) -> datetime:
    """`moment`, unless the clocks skip it or show it twice."""
    ways = [moment.replace(fold=fold).isoformat() for fold in (0, 1)]
    if not datetime_exists(moment):
        later = moment.astimezone(UTC).astimezone(moment.tzinfo)
        reason = f"the clocks of {moment.tzinfo} skip {moment:%H:%M} on {moment:%Y-%m-%d}"
        raise phrase.refusal(reason, f'Choose another time, such as "{later:%Y-%m-%d %H:%M}".')
    if datetime_ambiguous(moment):
        raise phrase.ambiguity(f"the clocks of {moment.tzinfo} show {moment:%H:%M} twice that day", *ways)
    return moment


def _one_time(phrase: Phrase, times: list[time], part: str) -> time:
    if len(times) > 1:
        raise phrase.refusal("it names several times", 'Add a schedule for each, or say "every day at".')
    if part and not times:
        raise phrase.lack_of_time(part)
    return times[0] if times else time()


def _after(phrase: Phrase, amounts: dict[str, Fraction], now: datetime) -> datetime:
    """Whole days and more go by the calendar, and the rest by the time that passes."""
    months = int(amounts.pop("month", 0) + 12 * amounts.pop("year", 0))
    days, part_of_day = divmod(amounts.pop("day", Fraction()) + 7 * amounts.pop("week", 0), 1)
    seconds = round(part_of_day * SECONDS["day"] + sum(SECONDS[u] * amount for u, amount in amounts.items()))
    then = now + relativedelta(months=months, days=days) if months or days else now
    times, part = ([], "") if seconds else phrase.take_times()
    phrase.finish()
    if times or part:
        return on_the_clock(phrase, datetime.combine(then, _one_time(phrase, times, part), now.tzinfo))
    return then.astimezone(UTC) + timedelta(seconds=seconds)


def _take_date(phrase: Phrase, today: date) -> date | None:
    if named := phrase.take("|".join(_DAYS_AHEAD)):
        return today + timedelta(days=_DAYS_AHEAD[named[0]])
    if nth := phrase.take(r"(?:(\d\d?)th(?: day)?|last day) of (next|this) month"):
        day = today + relativedelta(months=int(nth[2] == "next"), day=int(nth[1] or 31))
        if nth[1] and day.day != int(nth[1]):
            raise phrase.refusal("there is no such date", _HOW_TO_DATE)
        return day
    if not (found := next(filter(None, map(phrase.take, _DATES)), None)):
        return None
    parts = {name: word for name, word in found.groupdict().items() if word and name != "mark"}
    said = {name: MONTHS.index(word) + 1 if word in MONTHS else int(word) for name, word in parts.items()}
    if "first" in said:
        first, second = said.pop("first"), said.pop("second")
        if first != second and {first, second} <= set(range(1, 13)):
            orders = ((first, second), (second, first))
            ways = (f"{d} {MONTHS[m - 1].title()} {said.get('year', '')}".strip() for d, m in orders)
            raise phrase.ambiguity("either number could be the month", *ways)
        said |= {"month": min(first, second), "day": max(first, second)}
    for year in [said["year"]] if "year" in said else range(today.year, today.year + 9):
        for month in [said["month"]] if "month" in said else range(1, 13):
            with suppress(ValueError):
                if (day := date(year, month, said["day"])) >= today or "year" in said:
                    return day
    raise phrase.refusal("there is no such date", _HOW_TO_DATE)


def _day_of_week(
    phrase: Phrase, weekday: int, which: str | None, day: date | None, at: time, now: datetime
) -> date:
    name = WEEKDAY_NAMES[weekday].title()
    if day:
        if day.weekday() != weekday:
            raise phrase.refusal(f"{day} is not a {name}", "Give the date or the weekday alone.")
        return day
    ahead = (weekday - now.weekday()) % 7
    if ahead == 0 and which != "this" and (which or at <= now.time()):
        ahead = 7
    day = now.date() + timedelta(days=ahead)
    # Some mean the first to come, and some the one in next week, which may begin on Sunday or Monday.
    if which == "next" and min(now.weekday(), now.isoweekday() % 7) + ahead < 7:
        ways = (f"{day + timedelta(days=later)} {at:%H:%M}" for later in (0, 7))
        raise phrase.ambiguity(f"it could be the coming {name} or the one after", *ways)
    return day
