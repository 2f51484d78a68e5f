"""A worker claims the jobs that are due, and runs them. Any number can share one ledger."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Protocol

from agent.base.errors import EXPECTED_ERRORS, ConfigError, unexpected_error
from agent.config.tables.jobs import JobSettings
from agent.host.host import Host
from agent.services.jobs.job_run import JobRun
from sessions.stores.jobs import Job, JobStore, UnknownJobError

log = logging.getLogger(__name__)

Chore = Callable[[Host], Awaitable[None]]

_POLL_S = 0.5
_REST_S = 30  # from a job for which not even a failure could be stored


class WorkerObserver(Protocol):
    def began(self, job: Job) -> None: ...

    def left(self, job: Job) -> None:
        """As it stands now."""

    def warn(self, text: str) -> None: ...


class Worker:
    def __init__(
        self, host: Host, onlooker: WorkerObserver, *, at_once: int = 1, only: str | None = None
    ) -> None:
        self.has_errors = False
        self._host, self._onlooker, self._at_once, self._only = host, onlooker, at_once, only
        self._jobs = JobStore(host.ledger)
        self._running: dict[str, JobRun] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._resting: dict[str, float] = {}  # until when
        self._warned: dict[object, str] = {}  # of what each thing last failed with
        self._is_stopping = False
        self._woken = asyncio.Event()

    def stop(self) -> None:
        """Its jobs go back in line once their steps have ended; or at once, if this is called again."""
        if self._running and not self._is_stopping:
            self._onlooker.warn("Stopping once the current steps have ended. Ask again to stop now.")
        for run in self._running.values():
            run.shift.is_over = True
            if self._is_stopping:
                run.suspend()
        self._is_stopping = True
        self._woken.set()

    async def run(self, chores: Sequence[Chore] = (), *, waits: bool) -> None:
        """`chores` make jobs. Unless it `waits`, it returns once none is due."""
        while not self._is_stopping:
            self._woken.clear()
            was_idle = not self._running
            for step in (*chores, self._fill):
                await self._carefully(step)
            if was_idle and not self._running and not (waits and await self._has_more()):
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), _POLL_S)
        await asyncio.gather(*self._tasks)

    async def _has_more(self) -> bool:
        return self._only is None or any(job.due for job in await self._jobs.where(id=self._only))

    async def _fill(self, host: Host) -> None:
        self._resting = {name: until for name, until in self._resting.items() if until > time.monotonic()}
        while len(self._running) < self._at_once and not self._is_stopping:
            job = await self._jobs.claim(only=self._only, besides={*self._running, *self._resting})
            if job is None:
                return
            run = self._running[job.id] = JobRun(host, job, await self._settings(), self._onlooker.warn)
            if self._is_stopping:
                run.suspend()
            self._tasks.add(task := asyncio.create_task(self._see_to(job, run)))
            task.add_done_callback(self._tasks.discard)

    async def _see_to(self, job: Job, run: JobRun) -> None:
        try:
            self._onlooker.began(job)
            after = await run.run()
            self.has_errors |= after.failures > job.failures or bool(after.owed)
            self._onlooker.left(after)
        except UnknownJobError:
            self._onlooker.warn(f"{job.id}: deleted")
        except Exception as error:  # noqa: BLE001 - the other jobs go on
            self._resting[job.id] = time.monotonic() + _REST_S
            self._complain(f"{job.id}: ", error)
        finally:
            del self._running[job.id]
            self._woken.set()

    async def _settings(self) -> JobSettings:
        try:
            return (await self._host.settings()).settings.jobs
        except ConfigError:  # with which the job itself is about to fail
            return JobSettings()

    async def _carefully(self, step: Chore) -> None:
        try:
            await step(self._host)
        except Exception as error:  # noqa: BLE001 - it is tried again in a moment
            if self._warned.get(step) != str(error):
                self._complain("", error)
            self._warned[step] = str(error)
        else:
            self._warned.pop(step, None)

    def _complain(self, lead: str, error: Exception) -> None:
        self.has_errors, is_expected = True, isinstance(error, EXPECTED_ERRORS)
        log.warning("%s%s", lead, error, exc_info=None if is_expected else error)
        self._onlooker.warn(f"{lead}{error if is_expected else unexpected_error(error)}")
