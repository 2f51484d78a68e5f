import asyncio
from contextlib import aclosing

import pytest

from agent.models.http.read_ahead import read_ahead


async def test_chunks_that_arrive_together_are_joined_and_come_before_a_failure():
    was_read = asyncio.Event()

    async def source():
        yield b"a"
        yield b"b"
        await was_read.wait()
        yield b"c"
        raise ConnectionError

    async with aclosing(read_ahead(source())) as chunks:
        assert await anext(chunks) == b"ab"
        was_read.set()
        assert await anext(chunks) == b"c"
        with pytest.raises(ConnectionError):
            await anext(chunks)


async def test_a_flood_waits_until_it_is_read_and_closing_ends_the_reading():
    sent = []

    async def flood():
        for _ in range(1_000):
            sent.append(bytes(65_536))
            yield sent[-1]

    tasks = asyncio.all_tasks()
    async with aclosing(read_ahead(flood())) as chunks:
        await anext(chunks)
        await asyncio.sleep(0.01)

    assert len(sent) == 2
    assert asyncio.all_tasks() == tasks
