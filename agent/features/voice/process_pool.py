"""Keeps a speech process waiting, with its model loaded, for the next recording or reply."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from tools.base.cancellation import uninterrupted
from tools.workspace.interface import Input

# Runs a process that loads a model, and only then reads its input. It returns the process's output.
SpeechJob = Callable[[Input], Coroutine[Any, Any, bytes]]


@dataclass(frozen=True)
class _WaitingProcess:
    stdin: Input
    task: asyncio.Task[bytes]
    idle_timer: asyncio.TimerHandle


class SpeechProcessPool:
    """Each host has one. A process takes a single input, so a cancel or a crash harms no other request."""

    def __init__(self, idle_s: float = 300) -> None:
        self._idle_s = idle_s
        self._waiting: dict[str, _WaitingProcess] = {}
        self._tasks: set[asyncio.Task[bytes]] = set()

    async def run(self, name: str, job: SpeechJob, data: bytes) -> bytes:
        """Give `data` to the waiting process called `name`, or to a new one, and return its output.

        After a success, `job` is started again so that it is ready for the next call.
        """
        process = self._pop_waiting(name) or self._start(job)
        process.idle_timer.cancel()
        process.stdin.put_nowait(data)
        process.stdin.put_nowait(None)
        output = await process.task

        # A concurrent call may have started one already.
        self._waiting[name] = self._pop_waiting(name) or self._start(job)
        return output

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await uninterrupted(asyncio.gather(*self._tasks, return_exceptions=True))

    def _pop_waiting(self, name: str) -> _WaitingProcess | None:
        """Remove and return the waiting process of that name, unless it has ended or is ending."""
        process = self._waiting.pop(name, None)
        if process is None or process.task.done() or process.task.cancelling():
            return None
        return process

    def _start(self, job: SpeechJob) -> _WaitingProcess:
        """Start a process, which is ended if it gets no input within the idle time."""
        stdin = Input()
        task = asyncio.create_task(job(stdin))
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        idle_timer = asyncio.get_running_loop().call_later(self._idle_s, task.cancel)
        return _WaitingProcess(stdin, task, idle_timer)

    def _on_task_done(self, task: asyncio.Task[bytes]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # This keeps asyncio from logging the failure of a process that nobody used.
