"""Carries JSON-RPC messages, one in each frame, over a WebSocket or anything else that has frames."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from acp_server.protocol.json_rpc import (
    Json,
    UnreadableMessageError,
    build_refusal,
    decode,
    encode,
    is_request,
    is_response,
    too_long_error,
)
from agent.config.tables.limits import Limits

log = logging.getLogger(__name__)

ReadFrame = Callable[[], Awaitable[bytes | None]]  # Returns None at the end of the input.
WriteFrame = Callable[[bytes], Awaitable[None]]  # Raises OSError once the other end has gone.

_CAUGHT_UP_BYTES = 1024 * 1024  # With less than this unwritten, the other end counts as caught up.
_LARGE_FRAME_BYTES = 1024 * 1024  # A larger frame is parsed off the event loop.
_CLOSING_TIMEOUT_S = 5
_WRITE_TIMEOUT_S = 150  # A ping cannot detect a stalled reader, since it waits behind what is unread.


class FrameTransport:
    """Implements the SDK's `Transport`.

    It drops a peer that reads nothing for a long time, or leaves too many bytes unread.
    """

    def __init__(self, read: ReadFrame, write: WriteFrame, limits: Limits) -> None:
        self._read = read
        self._write = write
        self._limits = limits
        self._inbox: asyncio.Queue[Json | None] = asyncio.Queue()
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._unwritten_bytes = 0
        self._unanswered_requests = 0
        self._made_progress = asyncio.Event()
        self._is_broken = False
        self._tasks = [asyncio.create_task(self._read_frames()), asyncio.create_task(self._write_frames())]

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
        """Queue `message` behind all that was sent before it, or drop the peer if it is too far behind."""
        if self._is_broken:
            return
        if self._unwritten_bytes > max(self._limits.message_bytes, 2 * _CAUGHT_UP_BYTES):
            log.warning("A client is dropped, since it has left %s bytes unread", self._unwritten_bytes)
            self._drop_peer()
            return

        frame = encode(message)
        self._outbox.put_nowait(frame)
        self._unwritten_bytes += len(frame)

    async def caught_up(self) -> None:
        """Wait until the peer has read most of what was sent."""
        await self._wait_until(lambda: self._unwritten_bytes < _CAUGHT_UP_BYTES)

    async def finished(self) -> None:
        """Wait a few seconds at most for every request to be answered and every frame to be written."""
        await self._wait_briefly_until(lambda: not self._unanswered_requests and not self._unwritten_bytes)

    async def flush(self) -> None:
        """Wait a few seconds at most for every frame to be written."""
        await self._wait_briefly_until(lambda: not self._unwritten_bytes)

    def end_input(self) -> None:
        """Make `receive` report the end, after the messages that have been read already."""
        self._inbox.put_nowait(None)

    async def close(self) -> None:
        self._drop_peer()
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)

    def _drop_peer(self) -> None:
        self._stop_sending()
        self.end_input()

    def _stop_sending(self) -> None:
        self._is_broken = True
        self._made_progress.set()

    async def _wait_briefly_until(self, condition: Callable[[], bool]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_TIMEOUT_S):
                await self._wait_until(condition)

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        """Wait until `condition` holds or the connection is broken."""
        while not self._is_broken and not condition():
            self._made_progress.clear()
            await self._made_progress.wait()

    async def _read_frames(self) -> None:
        try:
            while (frame := await self._read()) is not None:
                try:
                    self._inbox.put_nowait(await self._decode(frame))
                except UnreadableMessageError as error:
                    self._refuse(frame, error)
                await asyncio.sleep(0)  # Let a flood of messages be handled as it comes, and not pile up.
        finally:
            self.end_input()

    def _refuse(self, frame: bytes, error: UnreadableMessageError) -> None:
        log.warning("Refused a message: %s", error)
        refusal = build_refusal(frame, error)
        if refusal.answers_our_request:
            self._inbox.put_nowait(refusal.response)
        else:
            self.post(refusal.response)

    async def _decode(self, frame: bytes) -> Json:
        if len(frame) > self._limits.message_bytes:
            raise too_long_error(self._limits.message_bytes)
        if len(frame) > _LARGE_FRAME_BYTES:
            return await asyncio.to_thread(decode, frame, self._limits.message_depth)
        return decode(frame, self._limits.message_depth)

    async def _write_frames(self) -> None:
        try:
            while True:
                frame = await self._outbox.get()
                async with asyncio.timeout(_WRITE_TIMEOUT_S):
                    await self._write(frame)
                self._unwritten_bytes -= len(frame)
                self._made_progress.set()
        except TimeoutError:
            log.warning("The other end is dropped, since it has read nothing for %s s", _WRITE_TIMEOUT_S)
            self._drop_peer()
        except OSError as error:
            log.info("The other end stopped reading: %s", error)
            self._stop_sending()  # What it has sent is still read.
