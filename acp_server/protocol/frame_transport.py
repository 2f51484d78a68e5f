"""JSON-RPC messages, one a frame, on anything that carries frames."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from acp_server.protocol.json_rpc import Json, UnreadableError, decode, encode, refusal_of, too_long
from agent.config.settings import Limits

log = logging.getLogger(__name__)

Read = Callable[[], Awaitable[bytes | None]]  # None at the end
Write = Callable[[bytes], Awaitable[None]]  # raises OSError once the other end has gone

_BACKLOG_BYTES = 1024 * 1024
_FAREWELL_S = 5
_STALLED_S = 150  # a ping cannot find this out, since it waits behind what is unread


class FrameTransport:
    """Implements the SDK's `Transport`. It drops a client that stalls, or falls a message's limit behind."""

    def __init__(self, read: Read, write: Write, limits: Limits) -> None:
        self._read, self._write, self._limits = read, write, limits
        self._inbox: asyncio.Queue[Json | None] = asyncio.Queue()
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._backlog = self._unanswered = 0
        self._progress = asyncio.Event()
        self._is_broken = False
        self._ends = [asyncio.create_task(end()) for end in (self._read_all, self._write_all)]

    async def receive(self) -> Json | None:
        message = await self._inbox.get()
        self._unanswered += bool(message and "method" in message and "id" in message)
        return message

    async def send(self, message: Json) -> None:
        self._unanswered -= "method" not in message
        self.post(message)

    def post(self, message: Json) -> None:
        if self._backlog > max(self._limits.message_bytes, 2 * _BACKLOG_BYTES) and not self._is_broken:
            log.warning("A client is dropped, since it has left %s bytes unread", self._backlog)
            self._break()
        if not self._is_broken:
            self._outbox.put_nowait(frame := encode(message))
            self._backlog += len(frame)

    async def caught_up(self) -> None:
        await self._until(lambda: self._backlog < _BACKLOG_BYTES)

    async def finished(self) -> None:
        """Wait a while for every request to be answered and every frame to be written."""
        await self._briefly(lambda: not self._unanswered and not self._backlog)

    async def written(self) -> None:
        await self._briefly(lambda: not self._backlog)

    def end_input(self) -> None:
        self._inbox.put_nowait(None)

    async def close(self) -> None:
        self._break()
        for end in self._ends:
            end.cancel()
        await asyncio.wait(self._ends)

    def _break(self) -> None:
        self._is_broken = True
        self._progress.set()
        self.end_input()

    async def _briefly(self, condition: Callable[[], bool]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_FAREWELL_S):
                await self._until(condition)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not self._is_broken and not condition():
            self._progress.clear()
            await self._progress.wait()

    async def _read_all(self) -> None:
        try:
            while (frame := await self._read()) is not None:
                try:
                    self._inbox.put_nowait(await self._decode(frame))
                except UnreadableError as error:
                    log.warning("Refused a message: %s", error)
                    refusal, is_ours = refusal_of(frame, error)
                    (self._inbox.put_nowait if is_ours else self.post)(refusal)
                await asyncio.sleep(0)  # so that a flood is dealt with as it comes
        finally:
            self.end_input()

    async def _decode(self, frame: bytes) -> Json:
        if len(frame) > self._limits.message_bytes:
            raise too_long(self._limits.message_bytes)
        if len(frame) > _BACKLOG_BYTES:
            return await asyncio.to_thread(decode, frame, self._limits.message_depth)
        return decode(frame, self._limits.message_depth)

    async def _write_all(self) -> None:
        try:
            while True:
                frame = await self._outbox.get()
                async with asyncio.timeout(_STALLED_S):
                    await self._write(frame)
                self._backlog -= len(frame)
                self._progress.set()
        except TimeoutError:
            log.warning("The other end is dropped, since it has read nothing for %s s", _STALLED_S)
            self._break()
        except OSError as error:
            log.info("The other end stopped reading: %s", error)
            self._is_broken = True  # what it has sent is still read
            self._progress.set()
