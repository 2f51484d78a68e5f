"""Turns the names of servers, tools and prompts into names that every model provider accepts."""

import hashlib
import re
from collections.abc import Iterable

MAX_NAME_CHARS = 64
MAX_SERVER_NAME_CHARS = 24  # The server's part of a tool's name, which is mcp__SERVER__TOOL.

_HASH_CHARS = 6


def legal_names(names: Iterable[str], max_chars: int) -> dict[str, str]:
    """Map each name to a legal one that is unique in any letter case.

    The order of `names` does not matter. In a clash, a name that is legal as it stands is the one kept.
    """
    legal_by_name = {}
    taken = set()
    for name in sorted(set(names), key=lambda name: (_sanitize(name) != name, name)):
        legal = _sanitize(name)
        seed = name
        while not legal or len(legal) > max_chars or legal.lower() in taken:
            legal = with_hash_suffix(_sanitize(name), seed, max_chars)
            seed += " "  # If that name is taken too, the next try has another hash.
        legal_by_name[name] = legal
        taken.add(legal.lower())
    return legal_by_name


def with_hash_suffix(stem: str, seed: str, max_chars: int) -> str:
    """Append a short hash of `seed` to `stem`, which is shortened as needed to fit in `max_chars`."""
    suffix = "_" + hashlib.sha256(seed.encode(errors="replace")).hexdigest()[:_HASH_CHARS]
    short_stem = stem[: max_chars - len(suffix)].rstrip("_") or "x"
    return short_stem + suffix


def _sanitize(name: str) -> str:
    """Replace each run of illegal characters with one underscore, since two separate server from tool."""
    return re.sub(r"[^A-Za-z0-9-]+", "_", name).strip("_")
