"""Requests as bytes. Each repeats the one before, so a message is encoded once and then kept."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    pass


def body_start(fields: Mapping[str, Any], messages_key: str = "messages") -> bytes:
    """The messages come last, so that each request's bytes begin with those of the one before."""
    return as_json(fields)[:-1] + f',"{messages_key}":['.encode()


def body_bytes(start: bytes, messages: Sequence[bytes]) -> bytes:
    return b"".join([start, b",".join(messages), b"]}"])


def as_json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
