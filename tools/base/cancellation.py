"""Helpers that keep work in a known state when its asyncio task is cancelled."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


async def uninterrupted(step: Awaitable[T]) -> T:
    """Await `step` to its end. If the caller is cancelled meanwhile, raise CancelledError only then."""
    task = asyncio.ensure_future(step)
    was_cancelled = False
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            was_cancelled = True
    if was_cancelled:
        raise asyncio.CancelledError from task.exception()
    return task.result()


async def run_stoppable_in_thread(work: Callable[[Callable[[], bool]], T]) -> T:
    """Run the blocking `work(should_stop)` in a thread.

    When the caller is cancelled, `should_stop()` turns true, and the cancellation waits for `work` to return.
    """
    stop = threading.Event()
    task = asyncio.ensure_future(asyncio.to_thread(work, stop.is_set))
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        stop.set()
        await uninterrupted(asyncio.gather(task, return_exceptions=True))
        raise
    return task.result()


async def run_all_or_cancel(steps: Sequence[Coroutine[Any, Any, None]]) -> None:
    """Run `steps` concurrently. If one fails, the others are cancelled and its error is raised as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            for step in steps:
                group.create_task(step)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
