"""Parses a phrase that repeats, such as "every 2 hours" or "every weekday at 9am"."""

import re
from collections import defaultdict
from dataclasses import replace
from datetime import datetime, time

from cronsim import CronSim, CronSimError

from agent.features.schedules.when.days import FIRST_WEEKDAY, LAST_WEEKDAY, CronDays, consume_days
from agent.features.schedules.when.durations import DURATION, UNIT_SECONDS, parse_duration, total_seconds
from agent.features.schedules.when.normalize import PART_OF_DAY, UNIT, WEEKDAY
from agent.features.schedules.when.phrase import Phrase
from agent.features.schedules.when.times_of_day import (
    LOOSE_CLOCK,
    consume_times,
    missing_time_error,
    parse_times,
)
from sessions.stores.schedules import Calendar, Interval, Period

_OF_THE_MONTH = "(?:of|in) the month|of (?:1 )?month"
# As in "on the hour", ":15", "at minute 15", "15 past the hour" or "half past".
_PAST_THE_HOUR = r"on the hour|(?::|at minute )(\d\d?)|(?:(\d\d?)(?: minute)?|(half)) past(?: the hour)?"
# As in "between 9am and 5pm" or "from 9:00 to 17:00".
_TIME_WINDOW = f"(?:between {LOOSE_CLOCK} and|(?:between |from )?{LOOSE_CLOCK} to) {LOOSE_CLOCK}"
_MINUTES_PER_DAY = 24 * 60
_PERIODS_BY_UNIT: dict[str, Period] = {"day": "day", "week": "week", "month": "month", "year": "month"}
# The months that hold the first ("1") and the last ("L") day of a quarter and of a year.
_EDGE_MONTHS = {"quarter": {"1": "1,4,7,10", "L": "3,6,9,12"}, "year": {"1": "1", "L": "12"}}
_ORDINAL_SUFFIXES = {"1": "st", "2": "nd", "3": "rd"}

# A phrase that has any of these repeats.
REPEAT_WORDS = f"every|{WEEKDAY}s|weekdays?|weekends|{PART_OF_DAY}s|{WEEKDAY} to {WEEKDAY}|{_OF_THE_MONTH}"

RuleAndMeaning = tuple[Interval | Calendar, str]


def parse_repeat(phrase: Phrase, now: datetime) -> RuleAndMeaning:
    """Return the phrase's rule, and its meaning in English. `now` is in the schedule's time zone."""
    if every_duration := phrase.consume(f"every {DURATION}"):
        amounts = parse_duration(phrase, every_duration[0])
        unit, amount = next(iter(amounts.items()))
        is_whole_periods = len(amounts) == 1 and unit in _PERIODS_BY_UNIT and amount.denominator == 1
        if is_whole_periods:
            return _parse_calendar_repeat(phrase, unit, int(amount), now)
        if "month" in amounts or "year" in amounts:
            raise phrase.error("months and years differ in length", "Give the interval in one unit.")
        return _parse_interval_repeat(phrase, round(total_seconds(amounts)), now)

    every_unit = phrase.consume(f"every ({UNIT}|quarter)")
    unit = every_unit[1] if every_unit else ""
    if unit in ("second", "minute", "hour"):
        return _parse_interval_repeat(phrase, UNIT_SECONDS[unit], now)
    return _parse_calendar_repeat(phrase, unit, None, now)


def explain_cron(cron: str, now: datetime) -> str:
    """Describe a cron expression in English. Raises CronSimError."""
    explanation = CronSim(cron, now).explain()
    # cronsim writes "21th", "22th", "23th" and "31th".
    return re.sub(r"\b([23]1|22|23)th", lambda match: match[1] + _ORDINAL_SUFFIXES[match[1][-1]], explanation)


def _parse_interval_repeat(phrase: Phrase, seconds: int, now: datetime) -> RuleAndMeaning:
    """Parse the rest of a phrase that repeats every so many `seconds`.

    A bare interval counts from now. With days, hours or a minute past the hour, it follows the clock.
    """
    hourly = phrase.consume("hourly")
    past_the_hour = phrase.consume(_PAST_THE_HOUR)
    window = phrase.consume(_TIME_WINDOW)
    phrase.consume("every(?: day)?")
    days = consume_days(phrase, is_by_month=bool(phrase.consume(_OF_THE_MONTH)))
    phrase.require_all_consumed()

    meaning = f"Every {_describe_interval(seconds)}"
    if not (past_the_hour or window or hourly) and days.is_empty:
        return Interval(seconds=seconds, start=now.isoformat()), meaning

    step_minutes = seconds // 60
    minute_of_hour = _minute_past_the_hour(past_the_hour) if past_the_hour else 0
    if seconds % 60 or minute_of_hour > 59 or (not window and _MINUTES_PER_DAY % step_minutes):
        remedy = "Give whole minutes that divide a day, or the interval alone."
        raise phrase.error("that does not fall on the same minutes of each day", remedy)

    start, end = _parse_window(phrase, window[0], days) if window else (0, _MINUTES_PER_DAY - 1)
    window_length = (end - start) % _MINUTES_PER_DAY
    first_offset = (minute_of_hour - start) % min(step_minutes, 60) if past_the_hour else 0
    times = []
    for offset in range(first_offset, window_length + 1, step_minutes):
        hour, minute = divmod((start + offset) % _MINUTES_PER_DAY, 60)
        times.append(time(hour, minute))
    if not times:
        raise phrase.error("it leaves no time")

    meaning += f" from {times[0]:%H:%M} to {times[-1]:%H:%M} {_describe_days(phrase, days, now)}"
    return Calendar(crons=_build_crons(times, days)), meaning


def _minute_past_the_hour(match: re.Match[str]) -> int:
    """The minute that a match of _PAST_THE_HOUR names."""
    at_minute, minutes_past, half = match.groups()
    return 30 if half else int(at_minute or minutes_past or 0)


def _parse_window(phrase: Phrase, window: str, days: CronDays) -> tuple[int, int]:
    """The start and the end of a window such as "9am to 5pm", in minutes after midnight."""
    start, end = (clock.hour * 60 + clock.minute for clock in parse_times(phrase, window))
    if end == 0:  # Midnight is the end of this day, not the start of the next.
        end = _MINUTES_PER_DAY - 1
    if end <= start and not days.is_empty:
        raise phrase.error("those hours lie across two days", "Add a schedule for each side of midnight.")
    return start, end


def _parse_calendar_repeat(phrase: Phrase, unit: str, count: int | None, now: datetime) -> RuleAndMeaning:
    """Parse the rest of a phrase that repeats by the day or a longer `unit`, which is "" if it names none.

    With a `count` ("every 2 weeks"), what is left open is taken from `now`. Without ("every week"), it is
    the start of the unit.
    """
    is_by_month = bool(phrase.consume(_OF_THE_MONTH)) or unit in ("month", "quarter", "year")
    stated_days = consume_days(phrase, is_by_month=is_by_month)
    stated_times, part_of_day = consume_times(phrase)
    phrase.consume("every")
    phrase.require_all_consumed()
    if not unit and stated_days.is_empty:
        raise phrase.error("it names no days")
    is_nightly = part_of_day == "night" and stated_days.is_empty and unit == "day"
    if part_of_day and not is_nightly:
        _check_part_of_day(phrase, part_of_day, stated_times)

    counts_from_now = count and stated_days.is_empty and not part_of_day
    default_time = time(now.hour, now.minute) if counts_from_now else time()
    times = stated_times or [default_time]
    days = _fill_in_days(phrase, stated_days, unit, count, now)
    crons = _build_crons(times, days)
    clocks = " and ".join(f"{clock:%H:%M}" for clock in times)
    meaning = f"At {clocks} {_describe_days(phrase, days, now)}"
    if not count or count == 1:
        return Calendar(crons=crons), meaning

    # Periods are counted from the first matching day if the phrase names days, and otherwise from today.
    start = now.replace(tzinfo=None)
    if not stated_days.is_empty or (stated_times and unit == "day"):
        start = min(next(CronSim(cron, start)) for cron in crons)
    stride = count * 12 if unit == "year" else count
    rule = Calendar(crons=crons, stride=stride, period=_PERIODS_BY_UNIT[unit], start=str(start.date()))
    meaning = meaning.replace(" every day", "").replace(" every month", " the month")
    return rule, f"{meaning}, every {count} {unit}s"


def _check_part_of_day(phrase: Phrase, part_of_day: str, times: list[time]) -> None:
    """Refuse "Friday evening", which has no time, and "Friday night at 2", which may be on Saturday."""
    if not times:
        raise missing_time_error(phrase, part_of_day)
    if part_of_day == "night" and times[0].hour < 12:
        raise phrase.ambiguity_error(
            "a night lies across two days", "every Friday at 11pm", "every Saturday at 2am"
        )


def _fill_in_days(phrase: Phrase, days: CronDays, unit: str, count: int | None, now: datetime) -> CronDays:
    """Complete what the phrase left open: "every week" is on Monday, and "every 2 weeks" on this weekday."""
    _reject_conflicting_days(phrase, days, unit, skips_periods=(count or 1) > 1)

    names_a_day = bool(days.of_month or days.of_week)
    if unit == "day" or (unit in ("", "week") and names_a_day):
        return days
    if unit == "week":
        return replace(days, of_week=str(now.isoweekday() if count else 1))
    if not names_a_day and count and not days.months:
        return _same_date_as_today(unit, now)

    if not names_a_day:
        days = replace(days, of_month="1")
    if not days.is_monthly:
        raise phrase.ambiguity_error(
            "a month has several of those", "every Monday", "first Monday of every month"
        )
    if unit in _EDGE_MONTHS and not days.months:
        return replace(days, months=_months_for_edge(phrase, days, unit))
    return days


def _reject_conflicting_days(phrase: Phrase, days: CronDays, unit: str, *, skips_periods: bool) -> None:
    """Refuse phrases such as "every week on the 15th" and "every 2 months in March"."""
    if (unit in ("day", "week") and days.is_monthly) or (
        unit == "day" and skips_periods and not days.is_empty
    ):
        raise phrase.error("it names the days in two ways", "Keep one of them.")
    if days.months and (unit == "quarter" or (skips_periods and unit != "year")):
        raise phrase.error("it names the months in two ways", "Keep one of them.")


def _same_date_as_today(unit: str, now: datetime) -> CronDays:
    """Today's date in every year or month, with the month's last day where that date does not exist."""
    if unit == "year":
        is_leap_day = (now.month, now.day) == (2, 29)
        return CronDays("L" if is_leap_day else str(now.day), str(now.month))
    if now.day == 31:
        return CronDays("L")
    return CronDays(str(now.day), or_last=now.day > 28)


def _months_for_edge(phrase: Phrase, days: CronDays, unit: str) -> str:
    """The months for the first or last such day of a quarter or year. Any other position is refused."""
    position = days.of_month or re.sub(r"^\d#?", "", days.of_week)  # "5#1" gives "1", and "5L" gives "L".
    edge = {LAST_WEEKDAY: "L", FIRST_WEEKDAY: "1"}.get(position, position)
    if edge not in _EDGE_MONTHS[unit]:
        raise phrase.ambiguity_error(f"a {unit} has several of those", "every 15th of January and July")
    return _EDGE_MONTHS[unit][edge]


def _describe_days(phrase: Phrase, days: CronDays, now: datetime) -> str:
    """Describe the days in English. Raises BadRequestError if there is no such day."""
    # cronsim can explain only the last weekday of a month, so the first is described through that.
    is_first_weekday = days.of_month == FIRST_WEEKDAY
    explainable = replace(days, of_month=LAST_WEEKDAY) if is_first_weekday else days
    try:
        words = explain_cron(f"0 0 {explainable.date_fields()[0]}", now).removeprefix("At 00:00 ")
    except CronSimError as error:
        raise phrase.error("there is no such day") from error

    is_missing_in_some_months = any(day in ("29", "30", "31") for day in days.of_month.split(","))
    if days.or_last:
        words += " (in February, the last)"
    elif is_missing_in_some_months and not days.months:
        words += " that has one"
    return words.replace("last", "first") if is_first_weekday else words


def _build_crons(times: list[time], days: CronDays) -> tuple[str, ...]:
    """The cron expressions for these times on these days. Hours with the same minutes share one."""
    minutes_by_hour: defaultdict[int, list[int]] = defaultdict(list)
    for clock in sorted(times):
        minutes_by_hour[clock.hour].append(clock.minute)

    hours_by_minute_field: defaultdict[str, list[int]] = defaultdict(list)
    for hour, minutes in minutes_by_hour.items():
        hours_by_minute_field[_cron_field(minutes, 60)].append(hour)

    crons = []
    for minute_field, hours in hours_by_minute_field.items():
        for date_fields in days.date_fields():
            crons.append(f"{minute_field} {_cron_field(hours, 24)} {date_fields}")
    return tuple(crons)


def _cron_field(values: list[int], possible_count: int) -> str:
    return "*" if len(values) == possible_count else ",".join(map(str, values))


def _describe_interval(seconds: int) -> str:
    """The words that follow "Every", such as "hour" or "1 hour 30 minutes"."""
    parts = []
    for unit in ("hour", "minute", "second"):
        amount, seconds = divmod(seconds, UNIT_SECONDS[unit])
        if amount == 1:
            parts.append(f"1 {unit}")
        elif amount > 1:
            parts.append(f"{amount} {unit}s")
    return parts[0].removeprefix("1 ") if len(parts) == 1 else " ".join(parts)
