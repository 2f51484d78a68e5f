"""Finds time zones. A schedule keeps its zone's name, since an offset is right for only part of the year."""

import os
import time
from collections.abc import Mapping
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import tzlocal

from agent.errors import BadRequestError

_REMEDY = "Name one such as Europe/Berlin, America/New_York or UTC."


def find_zone(name: str) -> ZoneInfo | None:
    """By its IANA name, in any letter case. This blocks."""
    found = _names().get("_".join(name.lower().split()))
    return ZoneInfo(found) if found else None


def chosen_zone(name: str) -> ZoneInfo:
    """Not EST and the like, which people say all year but the database holds to winter time."""
    zone = find_zone(name)
    if zone is None or ("/" not in zone.key and zone.key.isupper() and zone.key not in ("UTC", "GMT")):
        raise BadRequestError(f"{name[:100]!r} is not the name of a place's time zone. {_REMEDY}")
    return zone


def local_zone(environ: Mapping[str, str]) -> ZoneInfo:
    name = environ.get("TZ")
    if name is None:
        try:
            name = tzlocal.get_localzone_name() or ("UTC" if time.timezone == time.altzone == 0 else "?")
        except (LookupError, ValueError, OSError):
            name = "?"
    name = name.removeprefix(":")
    if os.path.isabs(name):
        name = os.path.realpath(name).rpartition("/zoneinfo/")[2]
    if zone := find_zone("UTC" if name in ("", "UTC0") else name):
        return zone
    what = f"TZ={environ['TZ'][:100]!r}" if "TZ" in environ else "This machine's setting"
    raise BadRequestError(f"{what} does not name a time zone. {_REMEDY} Give it as --tz, or in TZ.")


@cache
def _names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() - {"localtime", "Factory"}}
