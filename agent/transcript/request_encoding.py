"""Builds a request's JSON body from pieces that are encoded already."""

import json
from collections.abc import Mapping, Sequence
from typing import Any


def body_start(fields: Mapping[str, Any], messages_key: str = "messages") -> bytes:
    """The body up to its list of messages. They come last, so each request begins like the one before."""
    return as_json(fields)[:-1] + f',"{messages_key}":['.encode()


def body_bytes(start: bytes, messages: Sequence[bytes]) -> bytes:
    return b"".join([start, b",".join(messages), b"]}"])


def as_json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
