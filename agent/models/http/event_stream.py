"""Splits a streamed reply into the JSON of its events."""

import json
from collections.abc import AsyncIterator

from agent.base.errors import ModelError
from tools.base.limits import MIB

MAX_EVENT_BYTES = 64 * MIB


async def event_data(chunks: AsyncIterator[bytes], prefix: bytes) -> AsyncIterator[list[bytes]]:
    """For each chunk, yield what follows `prefix` on its lines, and any error that the other lines hold."""
    errors = _UnframedErrorFinder()
    pending = bytearray()
    async for chunk in chunks:
        pending += chunk
        if len(pending) > MAX_EVENT_BYTES:
            raise ModelError("The model server sent a line of over 64 MiB. Check its address.")
        if b"\n" in chunk:
            # Lines are split as bytes: as text, a U+2028 in the JSON would count as a line break.
            *lines, rest = bytes(pending).split(b"\n")
            pending = bytearray(rest)
            yield _events_in(lines, prefix, errors)

    last_line_is_whole = pending.rstrip().endswith((b"}", b"[DONE]"))
    if last_line_is_whole:
        yield _events_in([bytes(pending)], prefix, errors)


class _UnframedErrorFinder:
    """Finds errors outside events. llama.cpp writes `error: …`, and Google bare JSON over several lines."""

    def __init__(self) -> None:
        self._json = bytearray()  # The lines so far of a JSON object that has not ended yet.

    def add(self, line: bytes) -> bytes | None:
        """Take a line that belongs to no event. If an error ends with it, return that as an event's data."""
        if line.startswith(b"error:"):
            message = line.removeprefix(b"error:").decode(errors="replace").strip()
            return json.dumps({"error": message or "error"}).encode()

        if line.startswith(b"{"):
            self._json = bytearray(line)
        elif 0 < len(self._json) < MIB:
            self._json += line
        else:
            return None

        closes_outermost = line.startswith((b"{", b"}")) and line.rstrip().endswith(b"}")
        if not closes_outermost:
            return None
        whole = bytes(self._json)
        self._json.clear()
        return whole if b'"error"' in whole else None


def _events_in(lines: list[bytes], prefix: bytes, errors: _UnframedErrorFinder) -> list[bytes]:
    """The data of each of `lines` that begins with `prefix`, and any error found in the others."""
    events = []
    for line in lines:
        data = line[len(prefix) :].strip() if line.startswith(prefix) else errors.add(line)
        if data:
            events.append(data)
    return events
