"""Finds time zones. A schedule keeps its zone's name, since an offset is right for only part of the year."""

import io
import os
import re
import struct
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import tzlocal

from agent.base.errors import BadRequestError

_REMEDY = "Name one such as Europe/Berlin, America/New_York or UTC."
_MACHINE_ZONE = "/etc/localtime"
_LABEL, _OFFSET = r"(?:[A-Za-z]{3,}|<[\w+-]{3,}>)", r"[+-]?(?:[01]?\d|2[0-3])(?::[0-5]\d){0,2}"
_POSIX_RULE = rf"{_LABEL}{_OFFSET}(?:{_LABEL}(?:{_OFFSET})?,[^,]+,[^,]+)?"


def find_zone(name: str) -> ZoneInfo | None:
    """By its IANA name, in any letter case. This blocks."""
    found = _names().get("_".join(name.lower().split()))
    return ZoneInfo(found) if found else None


def stored_zone(key: str) -> ZoneInfo:
    """By its exact name, or a POSIX rule such as JST-9. Raises ZoneInfoNotFoundError or ValueError."""
    if not re.fullmatch(_POSIX_RULE, key, re.ASCII):
        return ZoneInfo(key)
    # zoneinfo reads a rule only as the last line of a zone file (RFC 8536), so this is one with nothing else.
    block = struct.pack(">5s15x6l6x4s", b"TZif2", 0, 0, 0, 0, 1, 4, b"UTC")
    return ZoneInfo.from_file(io.BytesIO(block * 2 + f"\n{key}\n".encode()), key)


def chosen_zone(name: str) -> ZoneInfo:
    """Not EST and the like, which people say all year but the database holds to winter time."""
    zone = find_zone(name)
    if zone is None or ("/" not in zone.key and zone.key.isupper() and zone.key not in ("UTC", "GMT")):
        raise BadRequestError(f"{name[:100]!r} is not the name of a place's time zone. {_REMEDY}")
    return zone


def local_zone(environ: Mapping[str, str]) -> ZoneInfo:
    """This blocks."""
    name = (environ["TZ"] if "TZ" in environ else _machine_zone()).removeprefix(":")
    with suppress(ValueError, OSError):
        if os.path.isabs(name):
            name = _zone_in_file(name)
        if zone := find_zone("UTC" if name in ("", "UTC0") else name.removeprefix("posix/")):
            return zone
        if re.fullmatch(_POSIX_RULE, name, re.ASCII):
            return stored_zone(name)
    what = f"TZ={environ['TZ'][:100]!r}" if "TZ" in environ else "This machine's setting"
    raise BadRequestError(f"{what} does not name a time zone. {_REMEDY} Give it as --tz, or in TZ.")


def _machine_zone() -> str:
    with suppress(LookupError, ValueError, OSError):
        if name := tzlocal.get_localzone_name():
            return name
    return "UTC" if time.timezone == time.altzone == 0 else _MACHINE_ZONE


def _zone_in_file(path: str) -> str:
    """A copy, such as containers are given, has lost its name but ends in its rule."""
    _, is_named, name = os.path.realpath(path).rpartition("/zoneinfo/")
    if is_named:
        return name
    with open(path, "rb") as file:
        return file.read(65_536).rstrip(b"\n").rpartition(b"\n")[2].decode() or path


@cache
def _names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() - {"localtime", "Factory"}}
