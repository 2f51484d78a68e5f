"""Makes a server's names and words fit for a request."""

import hashlib
import re
from collections.abc import Iterable

LONGEST_NAME = 64
LONGEST_LABEL = 24  # a server's part of a name


def legal_names(names: Iterable[str], longest: int) -> dict[str, str]:
    """A legal name for each, unique in any letter case, whatever order they come in."""
    found, taken = dict[str, str](), set[str]()
    for name in sorted(set(names), key=lambda name: (_cleaned(name) != name, name)):
        legal, salt = _cleaned(name), name
        while not legal or len(legal) > longest or legal.lower() in taken:
            legal, salt = marked(_cleaned(name), salt, longest), f"{salt} "
        found[name] = legal
        taken.add(legal.lower())
    return found


def marked(stem: str, original: str, longest: int) -> str:
    digest = hashlib.sha256(original.encode(errors="replace")).hexdigest()[:6]
    return f"{stem[: longest - 7].rstrip('_') or 'x'}_{digest}"


def clipped(text: object, most_bytes: int) -> str:
    """What is not text counts as none."""
    if not isinstance(text, str):
        return ""
    data = re.sub(r"[\x00-\x08\x0b-\x1f\x7f]", "", text[: most_bytes * 2]).strip().encode(errors="replace")
    return data[:most_bytes].decode(errors="ignore") + "…" * (len(data) > most_bytes)


def one_line(text: object, most_bytes: int) -> str:
    return " ".join(clipped(text, most_bytes).split())


def _cleaned(name: str) -> str:
    """Two underscores in a row are kept for parting server and tool."""
    return re.sub(r"[^A-Za-z0-9-]+", "_", name).strip("_")
