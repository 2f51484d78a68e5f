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
from typing import BinaryIO

log = logging.getLogger(__name__)

_LENGTH = re.compile(rb"(?i)content-length:\s*(\d{1,18})\s*$")
_CHUNK_BYTES = 65_536
_FAREWELL_S = 5


class FrameTransport:
    def __init__(self, input_fd: int, output_fd: int, most_bytes: int) -> None:
        self.most_bytes = most_bytes
        self._loop = asyncio.get_running_loop()
        self._inbox: asyncio.Queue[bytes | int | None] = asyncio.Queue()
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write_all, args=(output_fd,), daemon=True)
        self._writer.start()
        threading.Thread(target=self._read_all, args=(input_fd,), daemon=True).start()

    async def receive(self) -> bytes | int | None:
        """A message, or the size of one that was too long to keep, or None at the end of input."""
        return await self._inbox.get()

    def end_input(self) -> None:
        self._deliver(None)

    def write(self, data: bytes) -> None:
        self._outbox.put(data)

    def close(self) -> None:
        self._outbox.put(b"")

    async def finish(self) -> None:
        self.close()
        await asyncio.to_thread(self._writer.join, _FAREWELL_S)

    def _deliver(self, frame: bytes | int | None) -> None:
        with suppress(RuntimeError):  # the loop has closed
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
                for frame in self._frames(stream):
                    self._deliver(frame)
        except OSError as error:
            log.info("The editor's input failed: %s", error)
        finally:
            self.end_input()

    def _frames(self, stream: BinaryIO) -> Iterator[bytes | int]:
        length = 0
        while header := stream.readline(_CHUNK_BYTES):
            if found := _LENGTH.search(header):
                length = int(found[1])
            elif length and not header.strip():
                if length <= self.most_bytes:
                    yield stream.read(length)
                else:
                    yield length
                    while length and (skipped := stream.read(min(length, _CHUNK_BYTES))):
                        length -= len(skipped)
                length = 0
