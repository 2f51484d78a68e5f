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
_SYSTEM_ZONE_FILE = "/etc/localtime"
_MAX_ZONE_FILE_BYTES = 65_536
# A POSIX rule is a label and an offset, as in "JST-9". Summer time may follow, with its start and its end,
# as in "CET-1CEST,M3.5.0,M10.5.0/3".
_POSIX_LABEL = r"(?:[A-Za-z]{3,}|<[\w+-]{3,}>)"
_POSIX_OFFSET = r"[+-]?(?:[01]?\d|2[0-3])(?::[0-5]\d){0,2}"
_POSIX_RULE = rf"{_POSIX_LABEL}{_POSIX_OFFSET}(?:{_POSIX_LABEL}(?:{_POSIX_OFFSET})?,[^,]+,[^,]+)?"


def find_zone(name: str) -> ZoneInfo | None:
    """Look up a zone by its IANA name, in any letter case. This blocks."""
    key = _zone_keys_by_lower_case().get("_".join(name.lower().split()))
    return ZoneInfo(key) if key else None


def stored_zone(key: str) -> ZoneInfo:
    """The zone for an exact IANA name or a POSIX rule. Raises ZoneInfoNotFoundError or ValueError."""
    if not re.fullmatch(_POSIX_RULE, key, re.ASCII):
        return ZoneInfo(key)

    # zoneinfo reads a rule only as the last line of a zone file (RFC 8536), so this builds a file that has
    # nothing else. The format repeats its header and data, for old and new readers.
    empty_block = struct.pack(">5s15x6l6x4s", b"TZif2", 0, 0, 0, 0, 1, 4, b"UTC")
    zone_file = empty_block + empty_block + f"\n{key}\n".encode()
    return ZoneInfo.from_file(io.BytesIO(zone_file), key)


def chosen_zone(name: str) -> ZoneInfo:
    """The zone that the user named. Raises BadRequestError if it is unknown, or an abbreviation.

    People say "EST" all year round, but the database holds such zones to winter time.
    """
    zone = find_zone(name)
    if zone is None or _is_abbreviation(zone.key):
        raise BadRequestError(f"{name[:100]!r} is not the name of a place's time zone. {_REMEDY}")
    return zone


def _is_abbreviation(key: str) -> bool:
    return "/" not in key and key.isupper() and key not in ("UTC", "GMT")


def local_zone(environ: Mapping[str, str]) -> ZoneInfo:
    """The zone that the variable TZ names, or else this machine's. This blocks. Raises BadRequestError."""
    name = environ["TZ"] if "TZ" in environ else _system_zone_name()
    name = name.removeprefix(":")
    with suppress(ValueError, OSError):
        if os.path.isabs(name):
            name = _zone_name_from_file(name)
        iana_name = "UTC" if name in ("", "UTC0") else name.removeprefix("posix/")
        if zone := find_zone(iana_name):
            return zone
        if re.fullmatch(_POSIX_RULE, name, re.ASCII):
            return stored_zone(name)

    source = f"TZ={environ['TZ'][:100]!r}" if "TZ" in environ else "This machine's setting"
    raise BadRequestError(f"{source} does not name a time zone. {_REMEDY} Give it as --tz, or in TZ.")


def _system_zone_name() -> str:
    """The name of this machine's zone, or the path of its zone file if the name is not known."""
    with suppress(LookupError, ValueError, OSError):
        if name := tzlocal.get_localzone_name():
            return name
    return "UTC" if time.timezone == time.altzone == 0 else _SYSTEM_ZONE_FILE


def _zone_name_from_file(path: str) -> str:
    """The IANA name of a zone file, or else the POSIX rule on its last line.

    A copy of a zone file, such as containers are given, has lost its name.
    """
    _, in_database, name = os.path.realpath(path).rpartition("/zoneinfo/")
    if in_database:
        return name

    with open(path, "rb") as file:
        content = file.read(_MAX_ZONE_FILE_BYTES)
    last_line = content.rstrip(b"\n").rpartition(b"\n")[2]
    return last_line.decode() or path


@cache
def _zone_keys_by_lower_case() -> dict[str, str]:
    return {key.lower(): key for key in available_timezones() - {"localtime", "Factory"}}
