import asyncio

import pytest

from agent.features.voice.process_pool import SpeechProcessPool


class Engine:
    """It answers with the number of the start that took the input."""

    def __init__(self):
        self.starts = asyncio.Queue()
        self.count = 0

    async def job(self, feed):
        self.count = number = self.count + 1
        self.starts.put_nowait(asyncio.current_task())
        if (data := await feed.get()) == b"bad":
            raise ValueError("bad")
        if data == b"endless":
            await asyncio.Event().wait()
        return number

    async def spare(self):
        await self.starts.get()
        return await self.starts.get()


async def test_the_next_input_goes_to_a_job_that_has_started_already():
    standby, engine = SpeechProcessPool(), Engine()
    assert await standby.run("a", engine.job, b"") == 1
    await engine.spare()
    assert await asyncio.gather(*(standby.run("a", engine.job, b"") for _ in range(2))) == [2, 3]
    spare = await engine.spare()
    await standby.close()
    assert (spare.cancelled(), engine.count) == (True, 4)


async def test_a_spare_ends_when_idle_and_is_not_used_after():
    standby, engine = SpeechProcessPool(idle_s=0), Engine()
    await standby.run("a", engine.job, b"")
    await asyncio.wait([await engine.spare()])
    assert await standby.run("a", engine.job, b"") == 3
    await standby.close()


async def test_a_failure_or_a_cancel_leaves_nothing_running():
    standby, engine, before = SpeechProcessPool(), Engine(), asyncio.all_tasks()
    with pytest.raises(ValueError, match="bad"):
        await standby.run("a", engine.job, b"bad")
    running = asyncio.create_task(standby.run("a", engine.job, b"endless"))
    await engine.spare()
    running.cancel()
    await asyncio.wait([running])
    assert asyncio.all_tasks() == before
