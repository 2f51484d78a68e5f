"""Requests as bytes. Each repeats the one before, so a message is encoded once and then kept."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from sessions.ledger.entries import Reply

if TYPE_CHECKING:
    from agent.transcript.messages import Message


class Encoded:
    """A conversation's messages up to its last reply, as one wire format has them."""

    def __init__(self) -> None:
        self._form: object = None
        self._messages: list[Message] = []
        self._pieces: list[bytes] = []
        self._start: tuple[object, bytes] = (None, b"")

    def start(self, basis: object, make: Callable[[], bytes]) -> bytes:
        """All that comes before the messages, which is made again only if its `basis` has changed."""
        if basis != self._start[0]:
            self._start = basis, make()
        return self._start[1]

    def of(
        self,
        messages: Sequence["Message"],
        form: object,
        convert: Callable[[Sequence["Message"]], Iterable[object]],
    ) -> list[bytes]:
        """`form` stands for all that `convert` goes by. It is given runs that begin after a reply."""
        if form != self._form or list(messages[: len(self._messages)]) != self._messages:
            self._form, self._messages, self._pieces = form, [], []
        new = messages[len(self._messages) :]
        settled = max((place + 1 for place, each in enumerate(new) if isinstance(each, Reply)), default=0)
        self._pieces += list(map(as_json, convert(new[:settled])))
        self._messages += new[:settled]
        return [*self._pieces, *map(as_json, convert(new[settled:]))]


def opening(fields: Mapping[str, Any], messages_key: str = "messages") -> bytes:
    """The messages come last, so that each request's bytes begin with those of the one before."""
    return as_json(fields)[:-1] + f',"{messages_key}":['.encode()


def body_bytes(start: bytes, messages: Sequence[bytes]) -> bytes:
    return b"".join([start, b",".join(messages), b"]}"])


def as_json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
