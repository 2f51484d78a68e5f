"""Joins the chunks of a stream that arrived together, so that a fast reply costs few updates."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator

from tools.base.cancellation import uninterrupted

_MAX_WAITING_BYTES = 65_536  # beyond which a flood waits at the server


async def read_ahead(chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
    """Yields all that has arrived since it last did, and never waits for more. The caller must close it."""
    waiting = bytearray()
    has_news = asyncio.Event()
    has_room = asyncio.Event()

    async def read() -> None:
        async for chunk in chunks:
            waiting.extend(chunk)
            has_news.set()
            if len(waiting) >= _MAX_WAITING_BYTES:
                has_room.clear()
                await has_room.wait()

    reader = asyncio.create_task(read())
    reader.add_done_callback(lambda _: has_news.set())
    try:
        while waiting or not reader.done():
            if waiting:
                data = bytes(waiting)
                waiting.clear()
                has_room.set()
                yield data
            else:
                has_news.clear()
                await has_news.wait()
        reader.result()
    finally:
        reader.cancel()
        await uninterrupted(asyncio.gather(reader, return_exceptions=True))
