"""Reads a body as JSON, a form or text. Its Content-Type is not signed, so it has no say in which."""

import json
import math
import re
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from talaria.frontends.serve.webhooks.signatures import RefusedError
from tools.base.encoding_detection import decode_text

_FORM = re.compile(r"[\w.%\[\]+-]+=\S*")
_MOST_DEPTH = 64


def read_body(body: bytes) -> Any:
    """A form of nothing but JSON in `payload`, as GitHub and Slack send, gives that JSON."""
    if (text := decode_text(body)) is None:
        raise RefusedError(415, "The body is not text. Send JSON, a form or plain text, uncompressed.")
    with suppress(ValueError):
        return _json(text)
    if not _FORM.fullmatch(text.strip()):
        return {"text": text}
    fields = dict(parse_qsl(text.strip(), keep_blank_values=True))
    if list(fields) == ["payload"]:
        with suppress(ValueError):
            return _json(fields["payload"])
    return fields


def field(payload: Any, *path: str) -> str:
    """The text or whole number at `path`, or else nothing."""
    for key in path:
        payload = payload.get(key) if isinstance(payload, dict) else None
    return str(payload) if isinstance(payload, str | int) else ""


def _json(text: str) -> Any:
    """Raises ValueError, also for what is nested too deeply to be stored and matched."""
    try:
        value = json.loads(text, parse_constant=str, parse_float=_finite)
    except RecursionError as error:
        raise ValueError("nested too deeply") from error
    level = [value]
    for _ in range(_MOST_DEPTH):
        groups = (
            each.values() if isinstance(each, dict) else each
            for each in level
            if isinstance(each, dict | list)
        )
        level = [inner for group in groups for inner in group]
    if level:
        raise ValueError("nested too deeply")
    return value


def _finite(text: str) -> float | str:
    return number if math.isfinite(number := float(text)) else text
