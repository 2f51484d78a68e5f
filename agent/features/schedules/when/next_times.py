"""The times at which a schedule runs.

They are all in UTC, because Python compares and subtracts two times of one zone by their clock faces.
"""

import heapq
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from itertools import count, islice, takewhile
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from dateutil.tz import datetime_exists

from agent.features.schedules.when.time_zones import stored_zone
from sessions.stores.schedules import Calendar, Interval, Once, Period, Timing, TimingRule

_YEARS_SEARCHED = 600  # a preview of the longest interval fits, and a search for what never comes ends


def next_times(timing: Timing, after: datetime, most: int) -> list[datetime]:
    """Raises ValueError if the timing is damaged."""
    try:
        return list(islice(times_of(timing.rule, stored_zone(timing.zone), after), most))
    except (ZoneInfoNotFoundError, OSError) as error:
        raise ValueError(f"The time zone {timing.zone!r} is unknown here. Update tzdata.") from error
    except (CronSimError, ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"Its times cannot be worked out ({error}). Remove it and add it again.") from error


def next_time(timing: Timing, after: datetime) -> datetime | None:
    return next(iter(next_times(timing, after, 1)), None)


def times_of(rule: TimingRule, zone: ZoneInfo, after: datetime) -> Iterator[datetime]:
    after = after.astimezone(UTC)
    match rule:
        case Once():
            times = iter([datetime.fromisoformat(rule.at).astimezone(UTC)])
        case Interval():
            start, step = datetime.fromisoformat(rule.start).astimezone(UTC), timedelta(seconds=rule.seconds)
            times = (start + step * number for number in count(max((after - start) // step, 1)))
        case Calendar():
            times = _on_calendar(rule, after.astimezone(zone))
    for time in times:
        if time > after:  # around a clock change, a time may come twice or be in the past
            yield (after := time)


def _on_calendar(rule: Calendar, after: datetime) -> Iterator[datetime]:
    first = _number_of(date.fromisoformat(rule.start), rule.period) if rule.start else 0

    def matches(cron: str) -> Iterator[datetime]:
        for time in _on_the_clocks(cron, after):
            if (_number_of(time.date(), rule.period) - first) % rule.stride == 0:
                yield time.astimezone(UTC)

    return heapq.merge(*map(matches, rule.crons))


def _on_the_clocks(cron: str, after: datetime) -> Iterator[datetime]:
    """A time of day comes once a day. With a star, it comes whenever the clocks show it."""

    def within_reach(start: datetime) -> Iterator[datetime]:
        return takewhile(lambda time: time.year <= start.year + _YEARS_SEARCHED, CronSim(cron, start))

    if not any(field.startswith("*") for field in cron.split()[:2]):
        return within_reach(after)
    # cronsim gets no zone: it loses runs or never returns where a change is not a whole hour on the hour.
    repeated = after.replace(fold=1).astimezone(UTC) - after.astimezone(UTC)
    start = after.replace(tzinfo=None) - repeated

    def shown(fold: int) -> Iterator[datetime]:
        times = (face.replace(tzinfo=after.tzinfo, fold=fold) for face in within_reach(start))
        return filter(datetime_exists, times)

    return heapq.merge(shown(0), shown(1), key=datetime.timestamp)


def _number_of(day: date, period: Period) -> int:
    """Weeks begin on Monday, as the first ordinal does."""
    if period == "month":
        return day.year * 12 + day.month
    return (day.toordinal() - 1) // (7 if period == "week" else 1)
