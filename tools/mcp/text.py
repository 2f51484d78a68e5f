"""Cleans and shortens the text that a server sends, before it goes into a request or a message."""

import re

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")  # All of them but tab and newline.


def clip_text(text: object, max_bytes: int) -> str:
    """Remove control characters, and cut to `max_bytes` with an ellipsis. A non-string gives ""."""
    if not isinstance(text, str):
        return ""
    data = _CONTROL_CHARACTERS.sub("", text[: max_bytes * 2]).strip().encode(errors="replace")
    clipped = data[:max_bytes].decode(errors="ignore")
    return f"{clipped}…" if len(data) > max_bytes else clipped


def clip_to_line(text: object, max_bytes: int) -> str:
    """Do as `clip_text` does, and turn each run of white space into one space."""
    return " ".join(clip_text(text, max_bytes).split())
