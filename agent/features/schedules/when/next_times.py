"""Works out the times at which a schedule runs.

They are all in UTC, because Python compares and subtracts two times of one zone by their wall-clock values.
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

# This is enough for a preview of the longest interval, and it ends the search for a date that never comes.
_MAX_YEARS_SEARCHED = 600


def next_times(timing: Timing, after: datetime, limit: int) -> list[datetime]:
    """Up to `limit` run times later than `after`. Raises ValueError if the timing is damaged."""
    try:
        return list(islice(iter_run_times(timing.rule, stored_zone(timing.zone), after), limit))
    except (ZoneInfoNotFoundError, OSError) as error:
        raise ValueError(f"The time zone {timing.zone!r} is unknown here. Update tzdata.") from error
    except (CronSimError, ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"Its times cannot be worked out ({error}). Remove it and add it again.") from error


def next_time(timing: Timing, after: datetime) -> datetime | None:
    """The first run time later than `after`, or None if the schedule has ended."""
    times = next_times(timing, after, 1)
    return times[0] if times else None


def iter_run_times(rule: TimingRule, zone: ZoneInfo, after: datetime) -> Iterator[datetime]:
    """Yield the rule's times that are later than `after`, in order and each once."""
    latest = after.astimezone(UTC)
    match rule:
        case Once():
            times = iter([datetime.fromisoformat(rule.at).astimezone(UTC)])
        case Interval():
            times = _interval_times(rule, latest)
        case Calendar():
            times = _calendar_times(rule, latest.astimezone(zone))

    for time in times:
        if time > latest:  # Around a clock change, a time may come twice or be in the past.
            latest = time
            yield time


def _interval_times(rule: Interval, after: datetime) -> Iterator[datetime]:
    """The times of an interval, from about `after` on. The first run is one interval after its start."""
    start = datetime.fromisoformat(rule.start).astimezone(UTC)
    step = timedelta(seconds=rule.seconds)
    steps_passed = (after - start) // step
    return (start + step * number for number in count(max(steps_passed, 1)))


def _calendar_times(rule: Calendar, after: datetime) -> Iterator[datetime]:
    """The times that match any of the rule's cron expressions, in every `stride`-th day, week or month."""
    first_period = _period_number(date.fromisoformat(rule.start), rule.period) if rule.start else 0

    def times_on_stride(cron: str) -> Iterator[datetime]:
        for time in _cron_times(cron, after):
            periods_passed = _period_number(time.date(), rule.period) - first_period
            if periods_passed % rule.stride == 0:
                yield time.astimezone(UTC)

    return heapq.merge(*map(times_on_stride, rule.crons))


def _cron_times(cron: str, after: datetime) -> Iterator[datetime]:
    """The local times that match a cron expression, allowing for clock changes.

    A fixed time of day comes once a day. With a star in the minute or hour, a time comes whenever the
    clocks show it: twice when they go back, and not at all when they skip it.
    """

    def matches_from(start: datetime) -> Iterator[datetime]:
        last_year = start.year + _MAX_YEARS_SEARCHED
        return takewhile(lambda time: time.year <= last_year, CronSim(cron, start))

    minute_and_hour = cron.split()[:2]
    if not any(field.startswith("*") for field in minute_and_hour):
        return matches_from(after)

    # cronsim gets no zone: it loses runs or never returns where a change is not a whole hour on the hour.
    # If the clocks are about to go back, the search starts that much earlier.
    repeated_span = after.replace(fold=1).astimezone(UTC) - after.astimezone(UTC)
    naive_start = after.replace(tzinfo=None) - repeated_span

    def existing_times(fold: int) -> Iterator[datetime]:
        times = (naive.replace(tzinfo=after.tzinfo, fold=fold) for naive in matches_from(naive_start))
        return filter(datetime_exists, times)

    return heapq.merge(existing_times(fold=0), existing_times(fold=1), key=datetime.timestamp)


def _period_number(day: date, period: Period) -> int:
    """A running number for the day, week or month that holds `day`. Weeks begin on Monday."""
    if period == "month":
        return day.year * 12 + day.month
    days_since_first_monday = day.toordinal() - 1
    return days_since_first_monday // 7 if period == "week" else days_since_first_monday
