"""Joins the chunks of a stream that arrived together, so that a fast reply costs few updates."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator

from tools.base.cancellation import uninterrupted

_MAX_BUFFERED_BYTES = 65_536  # Beyond this, reading pauses, so that a flood waits at the server.


async def read_ahead(chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
    """Read `chunks` in a task, and yield all that has arrived since the last yield as one chunk.

    It never waits for more while it has something. The caller must close it.
    """
    buffer = bytearray()
    has_data_or_ended = asyncio.Event()
    has_room = asyncio.Event()

    async def read() -> None:
        async for chunk in chunks:
            buffer.extend(chunk)
            has_data_or_ended.set()
            if len(buffer) >= _MAX_BUFFERED_BYTES:
                has_room.clear()
                await has_room.wait()

    reader = asyncio.create_task(read())
    reader.add_done_callback(lambda _: has_data_or_ended.set())
    try:
        while buffer or not reader.done():
            if buffer:
                data = bytes(buffer)
                buffer.clear()
                has_room.set()
                yield data
            else:
                has_data_or_ended.clear()
                await has_data_or_ended.wait()
        reader.result()  # This raises the reader's error, if it had one.
    finally:
        reader.cancel()
        await uninterrupted(asyncio.gather(reader, return_exceptions=True))
