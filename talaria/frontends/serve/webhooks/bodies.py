"""Reads a request's body as JSON, a form or text. The Content-Type is ignored, since it is not signed."""

import json
import math
import re
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from talaria.frontends.serve.webhooks.signatures import WebhookRefusedError
from tools.base.encoding_detection import decode_text

# A URL-encoded form: a field's name, "=", and no whitespace after that.
_FORM = re.compile(r"[\w.%\[\]+-]+=\S*")
_MAX_DEPTH = 64


def read_body(body: bytes) -> Any:
    """Return a body's JSON value, or else its form fields, or else {"text": ...}.

    A form of nothing but JSON in `payload`, as GitHub and Slack send, gives that JSON.
    """
    text = decode_text(body)
    if text is None:
        raise WebhookRefusedError(415, "The body is not text. Send JSON, a form or plain text, uncompressed.")
    with suppress(ValueError):
        return _parse_json(text)
    if not _FORM.fullmatch(text.strip()):
        return {"text": text}

    fields = dict(parse_qsl(text.strip(), keep_blank_values=True))
    if list(fields) == ["payload"]:
        with suppress(ValueError):
            return _parse_json(fields["payload"])
    return fields


def text_at(payload: Any, *path: str) -> str:
    """Return the string or integer at a path of keys as text, or "" if there is anything else."""
    for key in path:
        payload = payload.get(key) if isinstance(payload, dict) else None
    return str(payload) if isinstance(payload, str | int) else ""


def _parse_json(text: str) -> Any:
    """Parse JSON. Raises ValueError, also for what is nested too deeply to be stored and matched."""
    try:
        value = json.loads(text, parse_constant=str, parse_float=_float_or_text)
    except RecursionError as error:
        raise ValueError("nested too deeply") from error
    if _is_too_deep(value):
        raise ValueError("nested too deeply")
    return value


def _is_too_deep(value: Any) -> bool:
    """Walk down a JSON value one level at a time, and return whether anything lies below the last allowed."""
    level = [value]
    for _ in range(_MAX_DEPTH):
        children: list[Any] = []
        for item in level:
            if isinstance(item, dict):
                children.extend(item.values())
            elif isinstance(item, list):
                children.extend(item)
        level = children
    return bool(level)


def _float_or_text(text: str) -> float | str:
    """Parse a JSON number. One that is too large for a float stays text, since JSON has no infinity."""
    number = float(text)
    return number if math.isfinite(number) else text
