"""Parses when a schedule runs: cron, an interval, a date or plain words. It is read whole, or refused."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from cronsim import CronSimError

from agent.base.errors import BadRequestError
from agent.features.schedules.when.next_times import iter_run_times
from agent.features.schedules.when.phrase import Phrase
from agent.features.schedules.when.repeats import REPEAT_WORDS, explain_cron, parse_repeat
from agent.features.schedules.when.single_moment import parse_moment, require_unique_local_time
from agent.features.schedules.when.time_zones import chosen_zone, find_zone, local_zone
from sessions.stores.schedules import Calendar, Once, Timing, TimingRule

_MAX_CHARS = 300
_QUOTES_AND_SPACE = "\"'`\u201c\u201d "
_CRON_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
# Anything with a star, or five or more fields of which the first three are numeric.
_LOOKS_LIKE_CRON = r".*\*.*|(?:[\d,/?LW-]+ ){3}\S+ \S+.*"
# The groups are the date and time, and the offset from UTC.
_ISO_DATETIME = r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?) ?(Z|[+-]\d\d(?::?\d\d)?)?"
# As in "1h30m".
_COMPACT_INTERVAL = r"(?:\d+(?:\.\d+)?[smhdw])+"
# As in "TZ=Asia/Tokyo ...", "... in Europe/Berlin time" or "... (UTC)". The group is the zone's name.
_ZONE_MENTION = (
    r"(?i)(?:^(?:cron_)?tz=|,? (?:in )?\(?)([a-z_]+/[\w/+-]+|utc|gmt)\)?(?: time)?(?=[.,]?(?: |$))"
)
_CRON_FIELD_SIZES = {"minutes": 60, "hours": 24, "days": 31, "months": 12}
# For each pattern: why it is ambiguous, and then what the user could say instead.
_AMBIGUOUS_WORDS = {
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
    """Parse `text` into a timing that runs at least once after `now`. This blocks. Raises BadRequestError."""
    text = " ".join(text.split())
    if len(text) > _MAX_CHARS or not text.isprintable():
        raise BadRequestError(f"A schedule's time is plain text of at most {_MAX_CHARS} characters.")

    words, named_zone = _extract_zone(text.strip(_QUOTES_AND_SPACE), zone_name)
    zone = named_zone or local_zone(environ)
    try:
        rule, meaning = _parse_rule(words, now.astimezone(zone).replace(microsecond=0), zone)
        first_run = next(iter_run_times(rule, zone, now), None)
    except OverflowError as error:
        raise Phrase(text).error("that is beyond the calendar", "Check the year.") from error

    if first_run is None and isinstance(rule, Once):
        raise Phrase(text).error(f"{rule.at} has passed", "Give a time that is still to come.")
    if first_run is None:
        raise Phrase(text).error("no date matches it")
    return Timing(phrase=text, meaning=meaning, zone=zone.key, rule=rule)


def _extract_zone(words: str, zone_name: str | None) -> tuple[str, ZoneInfo | None]:
    """Return the words without any time zone, and the zone that they or `zone_name` give."""
    zone = chosen_zone(zone_name) if zone_name is not None else None
    for mention in re.finditer(_ZONE_MENTION, words):
        mentioned = find_zone(mention[1])
        if mentioned is None:
            continue
        if zone and zone.key != mentioned.key:
            raise BadRequestError(
                f"Both {mentioned.key} and {zone.key} are given as the time zone. Keep one."
            )
        words = words.replace(mention[0], "", 1).strip()
        zone = mentioned
    return words, zone


def _parse_rule(words: str, now: datetime, zone: ZoneInfo) -> tuple[TimingRule, str]:
    """Choose the parser that fits the words. Returns the rule, and its meaning in English."""
    words = _expand_shorthand(words)
    phrase = Phrase(words)
    if re.fullmatch(_LOOKS_LIKE_CRON, words):
        return _parse_cron(phrase, words.replace("?", "*"), now)

    for pattern, (reason, *alternatives) in _AMBIGUOUS_WORDS.items():
        if phrase.find(pattern):
            raise phrase.ambiguity_error(reason, *alternatives)
    if phrase.find(REPEAT_WORDS):
        return parse_repeat(phrase, now)

    if iso := re.fullmatch(_ISO_DATETIME, words.upper()):
        moment = _parse_iso(phrase, iso[1] + (iso[2] or ""), zone)
    else:
        moment = parse_moment(phrase, now)
    local = moment.astimezone(UTC).astimezone(zone)
    clock = f"{local:%H:%M:%S}".removesuffix(":00")
    return Once(at=local.isoformat()), f"Once, on {local:%A} {local.day} {local:%B %Y} at {clock}"


def _expand_shorthand(words: str) -> str:
    """Write out "@daily", "@every 2h" and "2h". Raises BadRequestError for a unit of "M"."""
    words = _CRON_MACROS.get(words.lower()) or re.sub("(?i)^@(?=every )", "", words)
    if amount := re.search(r"\b(\d+)M\b", words):
        alternatives = [words.replace(amount[0], amount[1] + unit) for unit in ("m", " months")]
        raise Phrase(words).ambiguity_error("M could be minutes or months", *alternatives)
    if re.fullmatch(_COMPACT_INTERVAL, words, re.IGNORECASE):
        return f"every {words}"
    return words


def _parse_cron(phrase: Phrase, cron: str, now: datetime) -> tuple[TimingRule, str]:
    """Validate a cron expression. Returns its rule, and its meaning in English."""
    remedy = 'Cron has five fields: minute, hour, day of month, month and day of week, as in "0 9 * * 1-5".'
    fields = cron.split()
    if len(fields) == 6:
        raise phrase.error("six fields are ambiguous, since one could be seconds or years", remedy)
    if len(fields) != 5:
        noun = "fields" if len(fields) > 1 else "field"
        raise phrase.error(f"it has {len(fields)} {noun}", remedy)

    for field, (unit, size) in zip(fields, _CRON_FIELD_SIZES.items(), strict=False):
        step = re.fullmatch("[^,]+/([0-9]+)", field)
        if step and int(step[1]) > size:
            raise phrase.error(f"cron counts no more than {size} {unit}", f'Say "every {step[1]} {unit}".')

    # To cronsim SUN is always 0, so a range that ends on Sunday must end on 7 instead.
    cron = re.sub(r"(?i)(?<!sun)(?<!0)-sun\b", "-7", cron)
    try:
        return Calendar(crons=(cron,)), explain_cron(cron, now)
    except CronSimError as error:
        raise phrase.error(str(error).lower(), remedy) from error


def _parse_iso(phrase: Phrase, text: str, zone: ZoneInfo) -> datetime:
    """Parse an ISO 8601 time. One without an offset is taken to be in `zone`."""
    try:
        moment = datetime.fromisoformat(text).replace(microsecond=0)
    except ValueError as error:
        raise phrase.error(str(error), 'Write it like "2030-03-31 17:30".') from error
    if moment.tzinfo:
        return moment
    return require_unique_local_time(phrase, moment.replace(tzinfo=zone))
