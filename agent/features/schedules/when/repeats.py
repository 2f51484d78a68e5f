"""Reads a phrase that names something that repeats."""

import re
from collections import defaultdict
from dataclasses import replace
from datetime import datetime, time

from cronsim import CronSim, CronSimError

from agent.features.schedules.when.days import FIRST_WEEKDAY, Days, take_days
from agent.features.schedules.when.normalize import PART_OF_DAY, UNIT, WEEKDAY
from agent.features.schedules.when.phrase import DURATION, LOOSE_CLOCK, SECONDS, Phrase
from sessions.stores.schedules import Calendar, Interval, Period

_OF_THE_MONTH = "(?:of|in) the month|of (?:1 )?month"
_PAST_THE_HOUR = r"on the hour|(?::|at minute )(\d\d?)|(?:(\d\d?)(?: minute)?|(half)) past(?: the hour)?"
_WINDOW = f"(?:between {LOOSE_CLOCK} and|(?:between |from )?{LOOSE_CLOCK} to) {LOOSE_CLOCK}"
_DAY_MINUTES = 24 * 60
_PERIODS: dict[str, Period] = {"day": "day", "week": "week", "month": "month", "year": "month"}
_MONTHS_OF = {"quarter": {"1": "1,4,7,10", "L": "3,6,9,12"}, "year": {"1": "1", "L": "12"}}

REPEATS = f"every|{WEEKDAY}s|weekdays?|weekends|{PART_OF_DAY}s|{WEEKDAY} to {WEEKDAY}|{_OF_THE_MONTH}"

Reading = tuple[Interval | Calendar, str]  # with its meaning in words


def read_repeat(phrase: Phrase, now: datetime) -> Reading:
    """`now` is in the zone that the phrase is meant in."""
    if counted := phrase.take(f"every {DURATION}"):
        amounts = phrase.amounts_in(counted[0])
        (unit, amount), *others = amounts.items()
        if unit in _PERIODS and amount.denominator == 1 and not others:
            return _by_calendar(phrase, unit, int(amount), now)
        if not amounts.keys() <= SECONDS.keys():
            raise phrase.refusal("months and years differ in length", "Give the interval in one unit.")
        return _by_interval(phrase, round(sum(SECONDS[u] * amount for u, amount in amounts.items())), now)
    named = phrase.take(f"every ({UNIT}|quarter)")
    unit = named[1] if named else ""
    if unit in ("second", "minute", "hour"):
        return _by_interval(phrase, SECONDS[unit], now)
    return _by_calendar(phrase, unit, None, now)


def explained(cron: str, now: datetime) -> str:
    """Raises CronSimError."""
    words = CronSim(cron, now).explain()
    return re.sub(r"\b([23]1|22|23)th", lambda m: m[1] + {"1": "st", "2": "nd", "3": "rd"}[m[1][1]], words)


def _by_interval(phrase: Phrase, seconds: int, now: datetime) -> Reading:
    is_hourly = phrase.take("hourly")
    past, window = phrase.take(_PAST_THE_HOUR), phrase.take(_WINDOW)
    phrase.take("every(?: day)?")
    days = take_days(phrase, is_by_month=bool(phrase.take(_OF_THE_MONTH)))
    phrase.finish()
    if not (past or window or is_hourly) and days == Days():
        return Interval(seconds=seconds, start=now.isoformat()), f"Every {_spelled(seconds)}"
    step, offset = seconds // 60, (30 if past[3] else int(past[1] or past[2] or 0)) if past else 0
    if seconds % 60 or offset > 59 or (not window and _DAY_MINUTES % step):
        remedy = "Give whole minutes that divide a day, or the interval alone."
        raise phrase.refusal("that does not fall on the same minutes of each day", remedy)
    start, end = 0, _DAY_MINUTES - 1
    if window:
        start, end = (at.hour * 60 + at.minute for at in phrase.times_in(window[0]))
        end = end or _DAY_MINUTES - 1
        if end <= start and days != Days():
            raise phrase.refusal(
                "those hours lie across two days", "Add a schedule for each side of midnight."
            )
    first = (offset - start) % min(step, 60) if past else 0
    minutes = [(start + m) % _DAY_MINUTES for m in range(first, (end - start) % _DAY_MINUTES + 1, step)]
    if not minutes:
        raise phrase.refusal("it leaves no time")
    times = [time(*divmod(minute, 60)) for minute in minutes]
    hours = f"from {times[0]:%H:%M} to {times[-1]:%H:%M}"
    return Calendar(
        crons=_crons(times, days)
    ), f"Every {_spelled(seconds)} {hours} {_named(phrase, days, now)}"


def _by_calendar(phrase: Phrase, unit: str, count: int | None, now: datetime) -> Reading:
    """With a `count`, what is left open is taken from `now`. Without, it is the start of the `unit`."""
    is_by_month = bool(phrase.take(_OF_THE_MONTH)) or unit in ("month", "quarter", "year")
    said = take_days(phrase, is_by_month=is_by_month)
    times, part = phrase.take_times()
    phrase.take("every")
    phrase.finish()
    if not unit and said == Days():
        raise phrase.refusal("it names no days")
    is_nightly = part == "night" and said == Days() and unit == "day"
    if part and not times and not is_nightly:
        raise phrase.lack_of_time(part)
    if part == "night" and not is_nightly and times[0].hour < 12:
        raise phrase.ambiguity(
            "a night lies across two days", "every Friday at 11pm", "every Saturday at 2am"
        )
    usual = time(now.hour, now.minute) if count and said == Days() and not part else time()
    days = _completed(phrase, said, unit, count, now)
    crons, clocks = _crons(times or [usual], days), " and ".join(f"{at:%H:%M}" for at in times or [usual])
    meaning = f"At {clocks} {_named(phrase, days, now)}"
    if not count or count == 1:
        return Calendar(crons=crons), meaning
    start = now.replace(tzinfo=None)
    if said != Days() or (times and unit == "day"):
        start = min(next(CronSim(cron, start)) for cron in crons)
    stride = count * (12 if unit == "year" else 1)
    rule = Calendar(crons=crons, stride=stride, period=_PERIODS[unit], start=str(start.date()))
    meaning = meaning.replace(" every day", "").replace(" every month", " the month")
    return rule, f"{meaning}, every {count} {unit}s"


def _completed(phrase: Phrase, days: Days, unit: str, count: int | None, now: datetime) -> Days:
    is_open = not (days.of_month or days.of_week)
    is_strided = (count or 1) > 1
    if (unit in ("day", "week") and days.is_monthly) or (unit == "day" and is_strided and days != Days()):
        raise phrase.refusal("it names the days in two ways", "Keep one of them.")
    if days.months and (unit == "quarter" or (is_strided and unit != "year")):
        raise phrase.refusal("it names the months in two ways", "Keep one of them.")
    if unit == "day" or (unit in ("", "week") and not is_open):
        return days
    if unit == "week":
        return replace(days, of_week=str(now.isoweekday() if count else 1))
    if is_open and count and not days.months:
        if unit == "year":
            return Days("L" if (now.month, now.day) == (2, 29) else str(now.day), str(now.month))
        return Days("L") if now.day == 31 else Days(str(now.day), or_last=now.day > 28)
    days = replace(days, of_month="1") if is_open else days
    if not days.is_monthly:
        raise phrase.ambiguity("a month has several of those", "every Monday", "first Monday of every month")
    if unit in _MONTHS_OF and not days.months:
        place = days.of_month or re.sub(r"^\d#?", "", days.of_week)
        edge = {"LW": "L", FIRST_WEEKDAY: "1"}.get(place, place)
        if edge not in _MONTHS_OF[unit]:
            raise phrase.ambiguity(f"a {unit} has several of those", "every 15th of January and July")
        return replace(days, months=_MONTHS_OF[unit][edge])
    return days


def _named(phrase: Phrase, days: Days, now: datetime) -> str:
    is_first = days.of_month == FIRST_WEEKDAY  # cronsim can explain only the last
    like = replace(days, of_month="LW") if is_first else days
    try:
        words = explained(f"0 0 {like.fields()[0]}", now).removeprefix("At 00:00 ")
    except CronSimError as error:
        raise phrase.refusal("there is no such day") from error
    if days.or_last:
        words += " (in February, the last)"
    elif not {"29", "30", "31"}.isdisjoint(days.of_month.split(",")) and not days.months:
        words += " that has one"
    return words.replace("last", "first") if is_first else words


def _crons(times: list[time], days: Days) -> tuple[str, ...]:
    """Hours that have the same minutes share an expression."""
    minutes, hours = defaultdict[int, list[int]](list), defaultdict[str, list[int]](list)
    for at in sorted(times):
        minutes[at.hour].append(at.minute)
    for hour, within in minutes.items():
        hours[_field(within, 60)].append(hour)
    clocks = [f"{within} {_field(alike, 24)}" for within, alike in hours.items()]
    return tuple(f"{clock} {rest}" for clock in clocks for rest in days.fields())


def _field(values: list[int], size: int) -> str:
    return "*" if len(values) == size else ",".join(map(str, values))


def _spelled(seconds: int) -> str:
    parts = []
    for unit in ("hour", "minute", "second"):
        amount, seconds = divmod(seconds, SECONDS[unit])
        parts += [f"{amount} {unit}{'s' * (amount > 1)}"] * bool(amount)
    return parts[0].removeprefix("1 ") if len(parts) == 1 else " ".join(parts)
