"""Keeps a speech process waiting, with its model loaded, for the next recording or reply."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from tools.base.cancellation import uninterrupted
from tools.workspace.interface import Input

Job = Callable[[Input], Coroutine[Any, Any, bytes]]  # it loads a model, and only then reads its input


@dataclass(frozen=True)
class _Spare:
    feed: Input
    task: asyncio.Task[bytes]
    timer: asyncio.TimerHandle


class SpeechProcessPool:
    """One for a host. Each process still takes one input, so a cancel or a crash harms no other."""

    def __init__(self, idle_s: float = 300) -> None:
        self._idle_s = idle_s
        self._spares: dict[str, _Spare] = {}
        self._tasks: set[asyncio.Task[bytes]] = set()

    async def run(self, name: str, job: Job, data: bytes) -> bytes:
        """Jobs of one `name` stand in for each other. One that succeeds is started again for the next."""
        spare = self._take(name) or self._start(job)
        spare.timer.cancel()
        spare.feed.put_nowait(data)
        spare.feed.put_nowait(None)
        output = await spare.task
        self._spares[name] = self._take(name) or self._start(job)
        return output

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await uninterrupted(asyncio.gather(*self._tasks, return_exceptions=True))

    def _take(self, name: str) -> _Spare | None:
        spare = self._spares.pop(name, None)
        return None if spare is None or spare.task.done() or spare.task.cancelling() else spare

    def _start(self, job: Job) -> _Spare:
        task = asyncio.create_task(job(feed := Input()))
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return _Spare(feed, task, asyncio.get_running_loop().call_later(self._idle_s, task.cancel))

    def _forget(self, task: asyncio.Task[bytes]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # a spare's failure is nobody's concern
