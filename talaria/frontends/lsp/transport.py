"""Reads and writes LSP's frames.

pygls routes the messages. Its own reader leaves a malformed request unanswered, cannot be stopped while it
waits, and writes on the event loop.
"""

import asyncio
import logging
import queue
import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO

log = logging.getLogger(__name__)

_CONTENT_LENGTH_HEADER = re.compile(rb"(?i)content-length:\s*(\d{1,18})\s*$")
_CHUNK_BYTES = 65_536
_FLUSH_TIMEOUT_S = 5


@dataclass(frozen=True)
class OversizedFrame:
    """Stands for a message that was too long to keep."""

    size: int


class LspTransport:
    """One thread reads and another writes, so that a slow editor never blocks the event loop."""

    def __init__(self, input_fd: int, output_fd: int, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._loop = asyncio.get_running_loop()
        self._inbox: asyncio.Queue[bytes | OversizedFrame | None] = asyncio.Queue()
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write_all, args=(output_fd,), daemon=True)
        self._writer.start()
        threading.Thread(target=self._read_all, args=(input_fd,), daemon=True).start()

    async def receive(self) -> bytes | OversizedFrame | None:
        """Wait for the body of the next message. Returns None at the end of input."""
        return await self._inbox.get()

    def end_input(self) -> None:
        self._deliver(None)

    def write(self, data: bytes) -> None:
        self._outbox.put(data)

    def close(self) -> None:
        """Have the writer stop once it has written all that is queued."""
        self._outbox.put(b"")

    async def finish(self) -> None:
        """Close the output, and wait a few seconds at most for the last messages to be written."""
        self.close()
        await asyncio.to_thread(self._writer.join, _FLUSH_TIMEOUT_S)

    def _deliver(self, frame: bytes | OversizedFrame | None) -> None:
        """Hand a frame to `receive`, from any thread."""
        with suppress(RuntimeError):  # The event loop has closed.
            self._loop.call_soon_threadsafe(self._inbox.put_nowait, frame)

    def _write_all(self, descriptor: int) -> None:
        try:
            with open(descriptor, "wb") as stream:
                while data := self._outbox.get():
                    stream.write(data)
                    stream.flush()
        except OSError as error:
            log.info("The editor stopped reading: %s", error)
            self.end_input()

    def _read_all(self, descriptor: int) -> None:
        try:
            with open(descriptor, "rb") as stream:
                for frame in self._read_frames(stream):
                    self._deliver(frame)
        except OSError as error:
            log.info("The editor's input failed: %s", error)
        finally:
            self.end_input()

    def _read_frames(self, stream: BinaryIO) -> Iterator[bytes | OversizedFrame]:
        """Yield the body of each message. Its headers give its length, and end with a blank line."""
        length = 0
        while header := stream.readline(_CHUNK_BYTES):
            if match := _CONTENT_LENGTH_HEADER.search(header):
                length = int(match[1])
                continue
            if not length or header.strip():
                continue

            if length <= self.max_bytes:
                yield stream.read(length)
            else:
                yield OversizedFrame(length)
                _skip_bytes(stream, length)
            length = 0


def _skip_bytes(stream: BinaryIO, count: int) -> None:
    """Read and drop `count` bytes, or all up to the end of the stream."""
    while count > 0:
        skipped = stream.read(min(count, _CHUNK_BYTES))
        if not skipped:
            return
        count -= len(skipped)
