import re
from datetime import UTC, date, datetime, timedelta
from importlib.resources import files
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.base.errors import BadRequestError
from agent.features.schedules.display import local_iso
from agent.features.schedules.when.next_times import next_time, next_times
from agent.features.schedules.when.parser import parse_timing
from agent.features.schedules.when.time_zones import local_zone
from sessions.stores.schedules import Timing

NEW_YORK = {"TZ": "America/New_York"}
NOW = datetime.fromisoformat("2027-01-13T10:20:00-05:00")  # a Wednesday

# The first times on New York's clocks, in 2027 unless a year is given. A lone time is the only one.
PHRASES = {
    "0 9 * * 1-5": "01-14 09:00, 01-15 09:00, 01-18 09:00",
    "*/15 9-17 * * MON-FRI": "01-13 10:30, 01-13 10:45",
    "0 0 15 * 1": "01-15 00:00, 01-18 00:00, 01-25 00:00",
    "0 12 ? * 5L": "01-29 12:00, 02-26 12:00",
    "0 9 * * SAT-SUN": "01-16 09:00, 01-17 09:00, 01-23 09:00",
    "CRON_TZ=Europe/Berlin 0 9 * * *": "01-14 03:00, 01-15 03:00",
    "0 9 */100,1-7 * MON": "02-01 09:00, 03-01 09:00, 04-05 09:00",
    "@weekly": "01-17 00:00, 01-24 00:00",
    "@every 5m": "01-13 10:25, 01-13 10:30",
    "30m": "01-13 10:50, 01-13 11:20",
    "every 1h30m": "01-13 11:50, 01-13 13:20",
    "every 90 mins": "01-13 11:50, 01-13 13:20",
    "every hour and a half": "01-13 11:50, 01-13 13:20",
    "every forty-five minutes": "01-13 11:05, 01-13 11:50",
    "every half hour": "01-13 10:50, 01-13 11:20",
    "every hour": "01-13 11:20, 01-13 12:20",
    "hourly": "01-13 11:00, 01-13 12:00",
    "every hour at :15": "01-13 11:15, 01-13 12:15",
    "10 minutes past every hour": "01-13 11:10, 01-13 12:10",
    "every 10 minutes on weekends": "01-16 00:00, 01-16 00:10",
    "every 4 hours on weekdays between 9am and 5pm": "01-13 13:00, 01-13 17:00, 01-14 09:00",
    "every 90 minutes 23:00-02:00": "01-13 23:00, 01-14 00:30, 01-14 02:00, 01-14 23:00",
    "hourly at :30": "01-13 10:30, 01-13 11:30",
    "every hour at quarter past": "01-13 11:15, 01-13 12:15",
    "every hour on the half hour": "01-13 10:30, 01-13 11:30",
    "hourly from 9:30am to 5:30pm": "01-13 10:30, 01-13 11:30",
    "every 4 hours from 9 to 17": "01-13 13:00, 01-13 17:00, 01-14 09:00",
    "every 8 hours from 6:00 to 22:00": "01-13 14:00, 01-13 22:00, 01-14 06:00",
    "every hour on days 14 and 15": "01-14 00:00, 01-14 01:00",
    "twice daily at 9am and 5pm": "01-13 17:00, 01-14 09:00",
    "twice a month on the 1st and 15th": "01-15 00:00, 02-01 00:00",
    "run daily at 17h30 local time": "01-13 17:30, 01-14 17:30",
    "daily at nine thirty pm": "01-13 21:30, 01-14 21:30",
    "9am UTC on weekdays": "01-14 04:00, 01-15 04:00, 01-18 04:00",
    "first Monday of every quarter": "04-05 00:00, 07-05 00:00",
    "last Friday of every year": "12-31 00:00, 2028-12-29 00:00",
    "daily": "01-14 00:00, 01-15 00:00",
    "daily at noon": "01-13 12:00, 01-14 12:00",
    " Every  Day at 9 A.M. ": "01-14 09:00, 01-15 09:00",
    "at nine o'clock every evening": "01-13 21:00, 01-14 21:00",
    "every morning at 9": "01-14 09:00, 01-15 09:00",
    "weeknights at 10": "01-13 22:00, 01-14 22:00, 01-15 22:00, 01-18 22:00",
    "daily at half past nine pm": "01-13 21:30, 01-14 21:30",
    "nightly at 2": "01-14 02:00, 01-15 02:00",
    "every day at 12am": "01-14 00:00, 01-15 00:00",
    "every day at 9am and 5:30pm": "01-13 17:30, 01-14 09:00, 01-14 17:30",
    "every day except Thursday at 7pm": "01-13 19:00, 01-15 19:00",
    "weekdays but not Thursday": "01-15 00:00, 01-18 00:00",
    "every day in December": "12-01 00:00, 12-02 00:00",
    "every 2 days": "01-15 10:20, 01-17 10:20",
    "every other day at 9am": "01-14 09:00, 01-16 09:00",
    "every weekday at 9am": "01-14 09:00, 01-15 09:00, 01-18 09:00",
    "each business day at 9:30": "01-14 09:30, 01-15 09:30, 01-18 09:30",
    "Mon–Fri 8:15": "01-14 08:15, 01-15 08:15, 01-18 08:15",
    "every Saturday through Monday": "01-16 00:00, 01-17 00:00, 01-18 00:00, 01-23 00:00",
    "every Mon, Wed & Fri at 17:30": "01-13 17:30, 01-15 17:30, 01-18 17:30",
    "on Tuesdays and Thursdays at 6.30pm": "01-14 18:30, 01-19 18:30",
    "weekends at 10am": "01-16 10:00, 01-17 10:00, 01-23 10:00",
    "every Friday night at 11": "01-15 23:00, 01-22 23:00",
    "weekly": "01-18 00:00, 01-25 00:00",
    "once a week on Sunday at 8am": "01-17 08:00, 01-24 08:00",
    "every other Tuesday at 10am": "01-19 10:00, 02-02 10:00",
    "every 2 weeks on Mon and Sun": "01-17 00:00, 01-25 00:00, 01-31 00:00, 02-08 00:00",
    "fortnightly": "01-27 10:20, 02-10 10:20",
    "first of every month": "02-01 00:00, 03-01 00:00",
    "twenty-second of each month": "01-22 00:00, 02-22 00:00",
    "on the 1st and 15th of every month at 9am": "01-15 09:00, 02-01 09:00",
    "monthly on the 31st": "01-31 00:00, 03-31 00:00",
    "last day of every month": "01-31 00:00, 02-28 00:00",
    "second Tuesday of every month at 9am": "02-09 09:00, 03-09 09:00",
    "last Friday of the month at 5pm": "01-29 17:00, 02-26 17:00",
    "first weekday of the month": "02-01 00:00, 03-01 00:00, 04-01 00:00, 05-03 00:00, 06-01 00:00",
    "last working day of each month": "01-29 00:00, 02-26 00:00",
    "every 3 months": "04-13 10:20, 07-13 10:20",
    "every other month on the 5th": "02-05 00:00, 04-05 00:00",
    "quarterly": "04-01 00:00, 07-01 00:00",
    "end of every quarter": "03-31 00:00, 06-30 00:00",
    "every year at 9am, 15 March": "03-15 09:00, 2028-03-15 09:00",
    "every Feb 29": "2028-02-29 00:00, 2032-02-29 00:00",
    "every 2 years": "2029-01-13 10:20, 2031-01-13 10:20",
    "every day at 9am Europe/Berlin": "01-14 03:00, 01-15 03:00",
    "0 16 * * * UTC": "01-13 11:00, 01-14 11:00",
    "in 2 hours": "01-13 12:20",
    "in an hour and a half": "01-13 11:50",
    "in 1 day, 2 hours and 5 minutes": "01-14 12:25",
    "in 2 days at 9am": "01-15 09:00",
    "+45m": "01-13 11:05",
    "in a month": "02-13 10:20",
    "3 weeks from now": "02-03 10:20",
    "at 17": "01-13 17:00",
    "9:30": "01-14 09:30",
    "midnight": "01-14 00:00",
    "tonight at 8": "01-13 20:00",
    "tonight at 1am": "01-14 01:00",
    "tomorrow at 12pm": "01-14 12:00",
    "the day after tomorrow at 7 in the evening": "01-15 19:00",
    "Friday 9am": "01-15 09:00",
    "Wednesday at 9am": "01-20 09:00",
    "next Monday at 9am": "01-18 09:00",
    "on the 5th": "02-05 00:00",
    "the last day of next month at noon": "02-28 12:00",
    "Jan 2": "2028-01-02 00:00",
    "March 3rd, 2027 at 9:30 PM": "03-03 21:30",
    "Wed, 3 Mar 2027 14:00": "03-03 14:00",
    "25/12/2027 9am": "12-25 09:00",
    "12/25/2027": "12-25 00:00",
    "2027-03-01 17:30": "03-01 17:30",
    "2027-03-01T09:00:00Z": "03-01 04:00",
}

REFUSED = {
    "at 9": 'ambiguous: 9 could be before or after noon. Say "9am" or "9pm"',
    "every day at 3:30": 'ambiguous.*"3:30am" or "3:30pm"',
    "03/04/2027": 'ambiguous.*"3 Apr 2027" or "4 Mar 2027"',
    "biweekly": "ambiguous.*every two weeks or twice a week",
    "twice a day": "ambiguous.*which times",
    "every few hours": "ambiguous.*no exact time",
    "next week": "ambiguous.*no date",
    "next Friday at 9am": 'ambiguous.*"2027-01-15 09:00" or "2027-01-22 09:00"',
    "every second Tuesday": "ambiguous.*weeks, or places in the month",
    "every third Friday": "ambiguous.*the third Fri of every month",
    "every hour from 9:00 to 6:00": 'ambiguous.*"6:00am" or "6:00pm"',
    "every hour 6:30-9:30pm": 'ambiguous.*"6:30am" or "6:30pm"',
    "daily at 9am and 6:30": 'ambiguous.*"6:30am" or "6:30pm"',
    "every 1M": "ambiguous.*minutes or months",
    "every day from Monday": "'from' is not understood",
    "every hour at 15 and 20": "not understood",
    "twice a week at 9am and 5pm": "ambiguous",
    "*/90 * * * *": 'no more than 60 minutes. Say "every 90 minutes"',
    "daily at 9am UTC +2": "not understood",
    "every month on Monday": "ambiguous.*several",
    "every morning": 'ambiguous.*"every morning at 9"',
    "Friday at midnight": "ambiguous.*two days",
    "every Friday night at 2": "ambiguous.*two days",
    "2 hours": 'ambiguous.*"in 2 hours" or "every 2 hours"',
    "0 0 9 * * *": "six fields are ambiguous",
    "2027-11-07 01:30": 'ambiguous.*"2027-11-07T01:30:00-04:00" or "2027-11-07T01:30:00-05:00"',
    "14 March at 2:30am": "skip 02:30 on 2027-03-14",
    "every day at 9am EST": "'EST' is not understood.*America/New_York",
    "every Monday at 9am and Friday at 5pm": "a schedule for each",
    "every day until Friday": "'until' is not understood",
    "every Friday the 13th": "'Friday' is not understood",
    "every day at 14 15": "'15' is not understood",
    "in 1,5 hours": "not understood",
    "tomorrow at 9am unless it rains": "'unless it rains' is not understood",
    "every second in December": "same minutes",
    "Tuesday 3 March": "2027-03-03 is not a Tuesday",
    "tomorrow morning at 9pm": "not in the morning",
    "at 25:00": "not a time of day",
    "30 February": "no such date",
    "every 30th of February": "no such day",
    "today at 9am": "has passed",
    "9999-12-31 23:59": "beyond the calendar",
    "every 0 minutes": "too short",
    "61 * * * *": "bad minute",
    "* * *": "3 fields",
    "": "no day or time",
    "daily\x1b[2J": "plain text",
}


def times(phrase, now=NOW, count=5, zone="America/New_York"):
    now = datetime.fromisoformat(now) if isinstance(now, str) else now
    stored = Timing.model_validate_json(parse_timing(phrase, now, {"TZ": zone}).model_dump_json())
    return [local_iso(time, zone) for time in next_times(stored, now, count)]


@pytest.mark.parametrize("phrase", PHRASES)
def test_a_phrase_gives_its_times(phrase):
    wanted = PHRASES[phrase].split(", ")
    found = times(phrase, count=max(len(wanted), 2))
    assert [time[:16].replace("T", " ").removeprefix("2027-") for time in found] == wanted


@pytest.mark.parametrize("phrase", REFUSED)
def test_a_phrase_that_is_not_certain_is_refused_with_the_reason(phrase):
    with pytest.raises(BadRequestError, match=REFUSED[phrase]) as refusal:
        parse_timing(phrase, NOW, NEW_YORK)
    for way in re.findall(r'"(.+?)"', str(refusal.value).partition(". Say ")[2]):
        parse_timing(way, NOW, NEW_YORK)


@pytest.mark.parametrize(
    ("phrase", "meaning"),
    [
        ("0 9 * * 1-5", "At 09:00 on Monday through Friday"),
        ("every 90m", "Every 1 hour 30 minutes"),
        ("every other tue at 9am, 5pm", "At 09:00 and 17:00 on Tuesday, every 2 weeks"),
        ("every 15 min 9am-5pm on weekends", "Every 15 minutes from 09:00 to 17:00 on Saturday and Sunday"),
        ("monthly on the 31st", "At 00:00 on the 31st day of every month that has one"),
        ("first weekday of the month", "At 00:00 on the first weekday of every month"),
        ("tomorrow", "Once, on Thursday 14 January 2027 at 00:00"),
    ],
)
def test_it_says_how_a_phrase_was_understood(phrase, meaning):
    assert parse_timing(phrase, NOW, NEW_YORK).meaning == meaning


@pytest.mark.parametrize(
    ("day", "phrase", "wanted"),
    [
        ("01-29", "every 6 months", "07-29 01-29"),
        ("01-30", "every 1 month", "02-28 03-30 04-30"),
        ("01-30", "every 12 months at 9am", "01-30 01-30"),
        ("01-31", "every 3 months", "04-30 07-31"),
    ],
)
def test_months_counted_from_a_late_date_keep_that_date(day, phrase, wanted):
    found = times(phrase, f"2027-{day}T10:20-05:00", len(wanted.split()))
    assert " ".join(time[5:10] for time in found) == wanted


SPRING, AUTUMN = "2027-03-13T12:00:00-05:00", "2027-11-06T12:00:00-04:00"


@pytest.mark.parametrize(
    ("now", "phrase", "wanted"),
    [
        (SPRING, "every day at 2:30am", "14T03:00-04 15T02:30-04"),
        (SPRING, "0,30 2,3 * * *", "14T03:00-04 14T03:30-04 15T02:00-04"),
        (SPRING, "every day at 9am", "14T09:00-04 15T09:00-04"),
        (SPRING, "every 2 days", "15T12:00-04 17T12:00-04"),
        (SPRING, "every 24 hours", "14T13:00-04 15T13:00-04"),
        (SPRING, "in 1 day", "14T12:00-04"),
        (SPRING, "in 24 hours", "14T13:00-04"),
        ("2027-03-14T00:30:00-05:00", "hourly", "14T01:00-05 14T03:00-04 14T04:00-04"),
        (AUTUMN, "every day at 1:30am", "07T01:30-04 08T01:30-05"),
        (AUTUMN, "every day at 9am", "07T09:00-05 08T09:00-05"),
        (AUTUMN, "every 24 hours", "07T11:00-05 08T11:00-05"),
        (AUTUMN, "in 1 day", "07T12:00-05"),
        (AUTUMN, "2027-11-07T01:30:00-05:00", "07T01:30-05"),
        ("2027-11-07T00:30:00-04:00", "hourly", "07T01:00-04 07T01:00-05 07T02:00-05"),
        ("2027-11-07T00:30:00-04:00", "every hour", "07T01:30-04 07T01:30-05 07T02:30-05"),
        ("2027-11-07T01:10:00-05:00", "30 1 * * *", "08T01:30-05 09T01:30-05"),
        ("2027-11-07T01:10:00-05:00", "in 10 minutes", "07T01:20-05"),
        ("2027-11-07T01:50:00-04:00", "in 20 minutes", "07T01:10-05"),
    ],
)
def test_both_clock_changes(now, phrase, wanted):
    found = times(phrase, now, len(wanted.split()))
    assert " ".join(time[8:16] + time[19:22] for time in found) == wanted


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Africa/Cairo"])
@pytest.mark.parametrize("clock", ["00:00", "02:15", "23:30"])
def test_a_daily_schedule_runs_once_on_each_day_of_a_year(zone, clock):
    now = datetime(2026, 12, 31, 23, 59, tzinfo=ZoneInfo(zone))
    timing, days = parse_timing(f"daily at {clock}", now, {"TZ": zone}), []
    for _ in range(365):
        now = next_time(timing, now)
        days.append(local_iso(now, zone)[:10])
    assert days == [str(date(2027, 1, 1) + timedelta(days=day)) for day in range(365)]


@pytest.mark.parametrize("zone", ["America/Santiago", "Australia/Lord_Howe"])
@pytest.mark.parametrize("phrase", ["*/30 * * * *", "every 30 minutes"])
def test_a_frequent_schedule_keeps_its_pace_across_clock_changes(zone, phrase):
    for month in (4, 9, 10):
        now = datetime(2027, month, 2, tzinfo=UTC)
        found = next_times(parse_timing(phrase, now, {"TZ": zone}), now, 5 * 48)
        assert {later - earlier for earlier, later in pairwise(found)} == {timedelta(minutes=30)}


@pytest.mark.parametrize(
    ("zone", "now", "cron", "wanted"),
    [
        ("Australia/Lord_Howe", "2027-04-04T00:10+11:00", "0 */2 * * *", "02:00+10:30 04:00+10:30"),
        ("Australia/Lord_Howe", "2027-04-04T01:40+11:00", "45 * * * *", "01:45+11:00 01:45+10:30"),
        ("Australia/Lord_Howe", "2027-10-03T00:10+10:30", "*/20 9 * * *", "09:00+11:00 09:20+11:00"),
        ("Pacific/Chatham", "2027-04-04T02:55+13:45", "*/15 2 * * *", "02:45+12:45 02:00+12:45"),
        ("Pacific/Chatham", "2027-04-04T02:55+13:45", "*/30 3 * * *", "03:00+13:45 03:30+13:45 03:00+12:45"),
        ("Pacific/Chatham", "2027-09-26T01:10+12:45", "0 */3 * * *", "06:00+13:45 09:00+13:45"),
        ("CET-1CEST,M3.5.0,M10.5.0/3", "2027-03-27T12:00+01:00", "30 2 * * *", "03:00+02:00 02:30+02:00"),
        ("CET-1CEST,M3.5.0,M10.5.0/3", "2027-10-31T01:30+02:00", "0 * * * *", "02:00+02:00 02:00+01:00"),
        ("<+0545>-5:45", NOW, "0 9 * * *", "09:00+05:45"),
        ("UTC+3", NOW, "0 9 * * *", "09:00-03:00"),
    ],
)
def test_odd_clock_changes_and_posix_rules(zone, now, cron, wanted):
    found = times(cron, now, len(wanted.split()), zone)
    assert " ".join(time[11:16] + time[19:] for time in found) == wanted


def test_a_copied_zone_file_gives_its_rule(tmp_path):
    (copy := tmp_path / "localtime").write_bytes((files("tzdata") / "zoneinfo/Europe/Berlin").read_bytes())
    assert local_zone({"TZ": f":{copy}"}).key == "CET-1CEST,M3.5.0,M10.5.0/3"


@pytest.mark.parametrize(
    ("variable", "name"),
    [(":posix/Asia/Tokyo", "Asia/Tokyo"), ("/usr/share/zoneinfo/Asia/Tokyo", "Asia/Tokyo"), ("", "UTC")],
)
def test_the_local_zone_follows_tz(variable, name):
    assert local_zone({"TZ": variable}).key == name


def test_a_zone_is_kept_by_name_and_never_guessed():
    assert parse_timing("daily", NOW, NEW_YORK, "america/los angeles").zone == "America/Los_Angeles"
    for name in ("EST", "+02:00", "Mars/Olympus", "../UTC", ""):
        with pytest.raises(BadRequestError, match="not the name of a place's time zone"):
            parse_timing("daily", NOW, NEW_YORK, name)
    for name in ("Berlin", "CET-1CEST", "CET-1CEST,M13.5.0,M10", "/no/such/file", __file__):
        with pytest.raises(BadRequestError, match="does not name a time zone"):
            parse_timing("daily", NOW, {"TZ": name})
    with pytest.raises(BadRequestError, match="Both UTC and Asia/Tokyo"):
        parse_timing("daily at 9am UTC", NOW, NEW_YORK, "Asia/Tokyo")


WORDS = sorted({word for phrase in (*PHRASES, *REFUSED) for word in phrase.split()} | {"0", "99", "0th"})


@pytest.mark.thorough
@settings(max_examples=1_000)
@given(
    st.sampled_from(sorted(PHRASES)),
    st.lists(st.tuples(st.integers(0, 8), st.sampled_from(WORDS)), max_size=2),
)
def test_a_garbled_phrase_is_refused_or_has_times_to_come(phrase, slips):
    words = phrase.split()
    for place, word in slips:
        words[place : place + 1] = [word]
    try:
        timing = parse_timing(" ".join(words), NOW, NEW_YORK)
    except BadRequestError:
        return
    found = next_times(timing, NOW, 3)
    assert found
    assert all(earlier < later for earlier, later in pairwise([NOW, *found]))


def test_a_phrase_with_a_stray_word_is_never_taken():
    for words in map(str.split, PHRASES):
        for place in (0, len(words) // 2, len(words)):
            with pytest.raises(BadRequestError):
                parse_timing(" ".join([*words[:place], "not", *words[place:]]), NOW, NEW_YORK)
