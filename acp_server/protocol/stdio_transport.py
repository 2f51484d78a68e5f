"""JSON-RPC messages, one a line, on a pair of file descriptors.

A thread at each end works for pipes, sockets, files and terminals on every system, and keeps the
parsing of a huge message off the event loop.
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
    UnreadableError,
    decode,
    encode,
    refusal_of,
    too_long,
)

log = logging.getLogger(__name__)

_BACKLOG_BYTES = 1024 * 1024
_STALLED_BYTES, _MOST_WAITING, _SPARE_ANSWERS = 2 * _BACKLOG_BYTES, 200, 32


class LineTransport:
    """Implements the SDK's `Transport`. No input ends the connection, other than the end of input."""

    def __init__(self, input_fd: int, output_fd: int, most_bytes: int, most_depth: int) -> None:
        self._input_fd = input_fd
        self._output_fd = output_fd
        self._most_bytes = most_bytes
        self._most_depth = most_depth
        self._loop = asyncio.get_running_loop()
        self._inbox: asyncio.Queue[Json | None] = asyncio.Queue()
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._backlog = 0
        self._spare = _SPARE_ANSWERS
        self._unanswered = 0
        self._progress = asyncio.Event()
        self._broken = False
        self._input_ended = False
        for end in (self._read_all, self._write_all):
            threading.Thread(target=end, name=end.__name__, daemon=True).start()

    async def receive(self) -> Json | None:
        message = await self._inbox.get()
        if message and "method" in message and "id" in message:
            self._unanswered += 1
        return message

    async def send(self, message: Json) -> None:
        if "method" not in message:
            self._unanswered -= 1
        self.post(message)

    def post(self, message: Json) -> None:
        """Queue `message` behind all that was sent before it."""
        if not self._broken:
            data = encode(message) + b"\n"
            self._backlog += len(data)
            self._outbox.put(data)

    async def caught_up(self) -> None:
        await self._until(lambda: self._backlog < _BACKLOG_BYTES or self._input_ended)

    async def finished(self) -> None:
        """Wait until every request is answered and every byte written."""
        await self._until(lambda: not self._unanswered and not self._backlog)

    def end_input(self) -> None:
        self._input_ended = True
        self._progress.set()
        self._inbox.put_nowait(None)

    async def close(self) -> None:
        self._broken = True

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not self._broken and not condition():
            self._progress.clear()
            await self._progress.wait()

    def _on_loop(self, callback: Callable[..., object], *arguments: object) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(callback, *arguments)

    def _write_all(self) -> None:
        while True:
            batch = [self._outbox.get()]
            while not self._outbox.empty():
                batch.append(self._outbox.get())
            data = memoryview(b"".join(batch))
            size = len(data)
            try:
                while data:
                    try:
                        data = data[os.write(self._output_fd, data) :]
                    except BlockingIOError:
                        select.select([], [self._output_fd], [])
            except OSError as error:
                log.info("The client stopped reading: %s", error)
                self._broken = True
                self._on_loop(self.end_input)
                return
            self._on_loop(self._written, size)

    def _written(self, size: int) -> None:
        self._backlog -= size
        self._progress.set()

    def _read_all(self) -> None:
        try:
            for line, whole in self._lines():
                try:
                    if not whole:
                        raise too_long(self._most_bytes)
                    if line.strip():
                        self._pass_on(decode(line, self._most_depth))
                except UnreadableError as error:
                    self._refuse(line, error)
        except OSError as error:
            log.info("The client's input failed: %s", error)
        finally:
            self._on_loop(self.end_input)

    def _pass_on(self, message: Json) -> None:
        if "method" in message and "id" in message:
            self._wait_for_room()
        self._on_loop(self._inbox.put_nowait, message)

    def _wait_for_room(self) -> None:
        """For an answer, or they would pile up without end while the client is not reading.

        The first few never wait: a client may write before it reads, and a cancel may be behind them.
        """
        self._spare = self._spare - 1 if self._backlog > _STALLED_BYTES else _SPARE_ANSWERS
        while not self._broken and (
            (self._spare < 0 and self._backlog > _STALLED_BYTES) or self._inbox.qsize() > _MOST_WAITING
        ):
            time.sleep(0.01)

    def _lines(self) -> Iterator[tuple[bytes, bool]]:
        """Each line, and whether it is whole. Of one that is too long, only the two ends are kept."""
        line, whole = bytearray(), True
        while chunk := self._read_chunk():
            for index, piece in enumerate(chunk.split(b"\n")):
                if index:
                    yield bytes(line), whole
                    line, whole = bytearray(), True
                line += piece
                if len(line) > self._most_bytes or not whole:
                    line[EDGE_BYTES:-EDGE_BYTES], whole = b"", False
        yield bytes(line), whole

    def _read_chunk(self) -> bytes:
        while True:
            try:
                return os.read(self._input_fd, 1024 * 1024)
            except BlockingIOError:
                select.select([self._input_fd], [], [])

    def _refuse(self, line: bytes, error: UnreadableError) -> None:
        log.warning("Refused a message: %s", error)
        refusal, is_ours = refusal_of(line, error)
        if is_ours:
            self._on_loop(self._inbox.put_nowait, refusal)
        else:
            self._wait_for_room()
            self._on_loop(self.post, refusal)
