"""Reads WHEN: cron, an interval, a date or plain words. It is understood whole, or refused."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from cronsim import CronSimError

from agent.base.errors import BadRequestError
from agent.features.schedules.when.next_times import times_of
from agent.features.schedules.when.phrase import Phrase
from agent.features.schedules.when.repeats import REPEATS, explained, read_repeat
from agent.features.schedules.when.single_moment import on_the_clock, read_once
from agent.features.schedules.when.time_zones import chosen_zone, find_zone, local_zone
from sessions.stores.schedules import Calendar, Once, Timing, TimingRule

_MOST_CHARS = 300
_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_CRON = r".*\*.*|(?:[\d,/?LW-]+ ){3}\S+ \S+.*"
_ISO = r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?) ?(Z|[+-]\d\d(?::?\d\d)?)?"
_COMPACT_INTERVAL = r"(?:\d+(?:\.\d+)?[smhdw])+"
_ZONE = r"(?i)(?:^(?:cron_)?tz=|,? (?:in )?\(?)([a-z_]+/[\w/+-]+|utc|gmt)\)?(?: time)?(?=[.,]?(?: |$))"
_CRON_SIZES = {"minutes": 60, "hours": 24, "days": 31, "months": 12}
_AMBIGUOUS = {
    r"bi ?-?weekly": ("it can mean every two weeks or twice a week", "every 2 weeks", "every Mon and Thu"),
    r"(?:bi|semi) ?-?monthly": ("it could be two days or two months", "every 2 months", "every 1st and 15th"),
    r"(?:bi|semi) ?-?(?:annual|year)(?:ly)?": ("it names no dates", "every 6 months", "every 2 years"),
    r"twice|thrice|\d+ times|\d+x": ("it does not say at which times", "every day at 9am and 5pm"),
    r"few|several|couple|soon|later|sometimes?|often|regularly|occasionally|around|about|\w+ish": (
        "it names no exact time",
        "in 2 hours",
        "every 3 days",
    ),
    r"(?<!of )(?:next|this) (?:week|weekend|month|year)": ("it names no date", "in 1 week", "1 March at 9am"),
}


def parse_timing(
    text: str, now: datetime, environ: Mapping[str, str], zone_name: str | None = None
) -> Timing:
    """It has at least one time after `now`. This blocks. Raises BadRequestError."""
    said = " ".join(text.split())
    if len(said) > _MOST_CHARS or not said.isprintable():
        raise BadRequestError(f"A schedule's time is plain text of at most {_MOST_CHARS} characters.")
    words, zone = said.strip("\"'`\u201c\u201d "), chosen_zone(zone_name) if zone_name is not None else None
    for named in re.finditer(_ZONE, words):
        if not (own := find_zone(named[1])):
            continue
        if zone and zone.key != own.key:
            raise BadRequestError(f"Both {own.key} and {zone.key} are given as the time zone. Keep one.")
        words, zone = words.replace(named[0], "", 1).strip(), own
    zone = zone or local_zone(environ)
    try:
        rule, meaning = _read(words, now.astimezone(zone).replace(microsecond=0), zone)
        is_ahead = next(times_of(rule, zone, now), None)
    except OverflowError as error:
        raise Phrase(said).refusal("that is beyond the calendar", "Check the year.") from error
    if not is_ahead and isinstance(rule, Once):
        raise Phrase(said).refusal(f"{rule.at} has passed", "Give a time that is still to come.")
    if not is_ahead:
        raise Phrase(said).refusal("no date matches it")
    return Timing(phrase=said, meaning=meaning, zone=zone.key, rule=rule)


def _read(words: str, now: datetime, zone: ZoneInfo) -> tuple[TimingRule, str]:
    words = _MACROS.get(words.lower()) or re.sub("(?i)^@(?=every )", "", words)
    if lone := re.search(r"\b(\d+)M\b", words):
        ways = [words.replace(lone[0], lone[1] + unit) for unit in ("m", " months")]
        raise Phrase(words).ambiguity("M could be minutes or months", *ways)
    if re.fullmatch(_COMPACT_INTERVAL, words, re.IGNORECASE):
        words = f"every {words}"
    phrase = Phrase(words)
    if re.fullmatch(_CRON, words):
        return _read_cron(phrase, words.replace("?", "*"), now)
    for pattern, (reason, *ways) in _AMBIGUOUS.items():
        if phrase.has(pattern):
            raise phrase.ambiguity(reason, *ways)
    if phrase.has(REPEATS):
        return read_repeat(phrase, now)
    iso = re.fullmatch(_ISO, words.upper())
    moment = _read_iso(phrase, iso[1] + (iso[2] or ""), zone) if iso else read_once(phrase, now)
    local = moment.astimezone(UTC).astimezone(zone)
    clock = f"{local:%H:%M:%S}".removesuffix(":00")
    return Once(at=local.isoformat()), f"Once, on {local:%A} {local.day} {local:%B %Y} at {clock}"


def _read_cron(phrase: Phrase, cron: str, now: datetime) -> tuple[TimingRule, str]:
    remedy = 'Cron has five fields: minute, hour, day of month, month and day of week, as in "0 9 * * 1-5".'
    if (count := len(cron.split())) == 6:
        raise phrase.refusal("six fields are ambiguous, since one could be seconds or years", remedy)
    if count != 5:
        raise phrase.refusal(f"it has {count} field{'s' * (count > 1)}", remedy)
    for field, (unit, size) in zip(cron.split(), _CRON_SIZES.items(), strict=False):
        if (step := re.fullmatch("[^,]+/([0-9]+)", field)) and int(step[1]) > size:
            raise phrase.refusal(f"cron counts no more than {size} {unit}", f'Say "every {step[1]} {unit}".')
    cron = re.sub(r"(?i)(?<!sun)(?<!0)-sun\b", "-7", cron)  # to cronsim, SUN is always 0
    try:
        return Calendar(crons=(cron,)), explained(cron, now)
    except CronSimError as error:
        raise phrase.refusal(str(error).lower(), remedy) from error


def _read_iso(phrase: Phrase, text: str, zone: ZoneInfo) -> datetime:
    try:
        moment = datetime.fromisoformat(text).replace(microsecond=0)
    except ValueError as error:
        raise phrase.refusal(str(error), 'Write it like "2030-03-31 17:30".') from error
    return moment if moment.tzinfo else on_the_clock(phrase, moment.replace(tzinfo=zone))
