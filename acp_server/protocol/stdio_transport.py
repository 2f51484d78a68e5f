"""Carries JSON-RPC messages, one on each line, over a pair of file descriptors.

One thread reads and another writes. That works for pipes, sockets, files and terminals on every system, and
keeps the parsing of a huge message off the event loop.
"""

import asyncio
import logging
import os
import queue
import select
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from acp_server.protocol.json_rpc import (
    EDGE_BYTES,
    Json,
    UnreadableMessageError,
    build_refusal,
    decode,
    encode,
    is_request,
    is_response,
    too_long_error,
)

log = logging.getLogger(__name__)

_READ_BYTES = 1024 * 1024
_CAUGHT_UP_BYTES = 1024 * 1024  # With less than this unwritten, the client counts as caught up.
_STALLED_BYTES = 2 * _CAUGHT_UP_BYTES  # With more than this unwritten, it counts as stalled.
_MAX_REQUESTS_WHILE_STALLED = 32
_MAX_INBOX_MESSAGES = 200
_POLL_S = 0.01


class LineTransport:
    """Implements the SDK's `Transport`. Bad input is refused; only the end of input ends the connection."""

    def __init__(self, input_fd: int, output_fd: int, max_bytes: int, max_depth: int) -> None:
        self._input_fd = input_fd
        self._output_fd = output_fd
        self._max_bytes = max_bytes
        self._max_depth = max_depth
        self._loop = asyncio.get_running_loop()
        self._inbox: asyncio.Queue[Json | None] = asyncio.Queue()
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._unwritten_bytes = 0
        self._requests_while_stalled = 0
        self._unanswered_requests = 0
        self._made_progress = asyncio.Event()
        self._is_broken = False
        self._has_input_ended = False
        for target in (self._read_messages, self._write_messages):
            threading.Thread(target=target, name=target.__name__, daemon=True).start()

    async def receive(self) -> Json | None:
        """The next message, or None at the end of the input."""
        message = await self._inbox.get()
        if message and is_request(message):
            self._unanswered_requests += 1
        return message

    async def send(self, message: Json) -> None:
        if is_response(message):
            self._unanswered_requests -= 1
        self.post(message)

    def post(self, message: Json) -> None:
        """Queue `message` behind all that was sent before it."""
        if not self._is_broken:
            data = encode(message) + b"\n"
            self._unwritten_bytes += len(data)
            self._outbox.put(data)

    async def caught_up(self) -> None:
        """Wait until the client has read most of what was sent, or has closed its output."""
        await self._wait_until(lambda: self._unwritten_bytes < _CAUGHT_UP_BYTES or self._has_input_ended)

    async def finished(self) -> None:
        """Wait until every request is answered and every byte written."""
        await self._wait_until(lambda: not self._unanswered_requests and not self._unwritten_bytes)

    def end_input(self) -> None:
        """Make `receive` report the end, after the messages that have been read already."""
        self._has_input_ended = True
        self._made_progress.set()
        self._inbox.put_nowait(None)

    async def close(self) -> None:
        self._is_broken = True

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        """Wait until `condition` holds or the connection is broken."""
        while not self._is_broken and not condition():
            self._made_progress.clear()
            await self._made_progress.wait()

    def _call_on_loop(self, callback: Callable[..., object], *arguments: object) -> None:
        """Schedule a call on the event loop from one of the two threads, unless the loop has closed."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback, *arguments)

    def _write_messages(self) -> None:
        """The body of the writing thread. It writes all that is queued in one go."""
        while True:
            batch = [self._outbox.get()]
            while not self._outbox.empty():
                batch.append(self._outbox.get())
            data = b"".join(batch)

            try:
                _write_fully(self._output_fd, data)
            except OSError as error:
                log.info("The client stopped reading: %s", error)
                self._is_broken = True
                self._call_on_loop(self.end_input)
                return
            self._call_on_loop(self._count_as_written, len(data))

    def _count_as_written(self, size: int) -> None:
        self._unwritten_bytes -= size
        self._made_progress.set()

    def _read_messages(self) -> None:
        """The body of the reading thread."""
        try:
            for line, is_too_long in self._read_lines():
                if is_too_long:
                    self._refuse(line, too_long_error(self._max_bytes))
                elif line.strip():
                    self._deliver_line(line)
        except OSError as error:
            log.info("The client's input failed: %s", error)
        finally:
            self._call_on_loop(self.end_input)

    def _deliver_line(self, line: bytes) -> None:
        try:
            message = decode(line, self._max_depth)
        except UnreadableMessageError as error:
            self._refuse(line, error)
            return
        if is_request(message):
            self._wait_for_room_to_respond()
        self._call_on_loop(self._inbox.put_nowait, message)

    def _refuse(self, line: bytes, error: UnreadableMessageError) -> None:
        log.warning("Refused a message: %s", error)
        refusal = build_refusal(line, error)
        if refusal.answers_our_request:
            self._call_on_loop(self._inbox.put_nowait, refusal.response)
        else:
            self._wait_for_room_to_respond()
            self._call_on_loop(self.post, refusal.response)

    def _wait_for_room_to_respond(self) -> None:
        """Block the reading thread while the client reads nothing, or responses would pile up without end.

        The first few requests never wait: a client may write before it reads, and a cancel may follow them.
        """
        if self._unwritten_bytes > _STALLED_BYTES:
            self._requests_while_stalled += 1
        else:
            self._requests_while_stalled = 0

        while not self._is_broken and self._is_overloaded():
            time.sleep(_POLL_S)

    def _is_overloaded(self) -> bool:
        is_stalled = self._unwritten_bytes > _STALLED_BYTES
        if is_stalled and self._requests_while_stalled > _MAX_REQUESTS_WHILE_STALLED:
            return True
        return self._inbox.qsize() > _MAX_INBOX_MESSAGES

    def _read_lines(self) -> Iterator[tuple[bytes, bool]]:
        """Yield each line, and whether it is too long. Of one that is, only the two ends are kept."""
        line = bytearray()
        is_too_long = False
        while chunk := _read_some(self._input_fd):
            for index, piece in enumerate(chunk.split(b"\n")):
                starts_new_line = index > 0
                if starts_new_line:
                    yield bytes(line), is_too_long
                    line = bytearray()
                    is_too_long = False

                line += piece
                if is_too_long or len(line) > self._max_bytes:
                    del line[EDGE_BYTES:-EDGE_BYTES]
                    is_too_long = True
        yield bytes(line), is_too_long


def _read_some(descriptor: int) -> bytes:
    """Wait for input, even if the descriptor is non-blocking. Returns b"" at the end."""
    while True:
        try:
            return os.read(descriptor, _READ_BYTES)
        except BlockingIOError:
            select.select([descriptor], [], [])


def _write_fully(descriptor: int, data: bytes) -> None:
    """Write all of `data`, even if the descriptor is non-blocking."""
    remaining = memoryview(data)
    while remaining:
        try:
            written = os.write(descriptor, remaining)
        except BlockingIOError:
            select.select([], [descriptor], [])
        else:
            remaining = remaining[written:]
