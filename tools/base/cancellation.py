"""Cancelling is task cancellation. These keep it orderly."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


async def uninterrupted(step: Awaitable[T]) -> T:
    """Finish `step`, and only then let a cancellation that came meanwhile take effect."""
    task = asyncio.ensure_future(step)
    cancelled = False
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            cancelled = True
    if cancelled:
        raise asyncio.CancelledError from task.exception()
    return task.result()


async def run_stoppable_in_thread(work: Callable[[Callable[[], bool]], T]) -> T:
    """Run blocking `work`, which is given a way to ask if it should stop. A cancel waits until it has."""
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
    """Run `steps` side by side. If one fails, the others are cancelled and its error is raised as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            for step in steps:
                group.create_task(step)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
