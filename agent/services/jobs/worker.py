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

# Something that the worker does on each poll, such as turning due schedules into jobs.
PollStep = Callable[[Host], Awaitable[None]]

_POLL_S = 0.5
# A job for which not even a failure could be stored is left alone for this long.
_COOLDOWN_S = 30


class WorkerObserver(Protocol):
    def job_started(self, job: Job) -> None:
        """The worker has begun to run the job."""

    def job_released(self, job: Job) -> None:
        """The worker has let go of the job, which is now finished, parked or queued again."""

    def warn(self, text: str) -> None: ...


class Worker:
    def __init__(
        self, host: Host, observer: WorkerObserver, *, at_once: int = 1, only: str | None = None
    ) -> None:
        """It runs up to `at_once` jobs at a time. With `only`, it runs just the job that has that id."""
        self.has_errors = False
        self._host = host
        self._observer = observer
        self._max_running = at_once
        self._only_job_id = only
        self._jobs = JobStore(host.ledger)
        self._running: dict[str, JobRun] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._cooldown_ends: dict[str, float] = {}  # By job id.
        self._last_step_errors: dict[PollStep, str] = {}
        self._is_stopping = False
        self._wake_up = asyncio.Event()

    def stop(self) -> None:
        """Put the running jobs back in the queue after their current steps, or at once on a second call."""
        if self._running and not self._is_stopping:
            self._observer.warn("Stopping once the current steps have ended. Ask again to stop now.")
        for run in self._running.values():
            if self._is_stopping:
                run.suspend()
            else:
                run.stop_after_step()
        self._is_stopping = True
        self._wake_up.set()

    async def run(self, job_sources: Sequence[PollStep] = (), *, waits: bool) -> None:
        """Poll `job_sources`, which add jobs, and run what is due. Unless it `waits`, return when idle."""
        while not self._is_stopping:
            self._wake_up.clear()
            was_idle = not self._running
            for step in (*job_sources, self._start_due_jobs):
                await self._run_poll_step(step)

            is_idle = was_idle and not self._running
            if is_idle and not (waits and await self._may_get_more_work()):
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake_up.wait(), _POLL_S)
        await asyncio.gather(*self._tasks)

    async def _may_get_more_work(self) -> bool:
        """A worker for a single job has more to do only if that job will be due again."""
        if self._only_job_id is None:
            return True
        return any(job.due for job in await self._jobs.where(id=self._only_job_id))

    async def _start_due_jobs(self, host: Host) -> None:
        """Claim and start jobs until none is due, or the worker is full."""
        now = time.monotonic()
        self._cooldown_ends = {job_id: end for job_id, end in self._cooldown_ends.items() if end > now}

        while len(self._running) < self._max_running and not self._is_stopping:
            job = await self._jobs.claim(
                only=self._only_job_id, besides={*self._running, *self._cooldown_ends}
            )
            if job is None:
                return

            run = JobRun(host, job, await self._job_settings(), self._observer.warn)
            self._running[job.id] = run
            if self._is_stopping:  # The stop came while the job was being claimed.
                run.suspend()
            task = asyncio.create_task(self._run_job(job, run))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _run_job(self, job: Job, run: JobRun) -> None:
        """Run a claimed job, and tell the observer what became of it. No error escapes."""
        try:
            self._observer.job_started(job)
            updated = await run.run()
            if updated.failures > job.failures or updated.owed:
                self.has_errors = True
            self._observer.job_released(updated)
        except UnknownJobError:
            self._observer.warn(f"{job.id}: deleted")
        except Exception as error:  # noqa: BLE001 - the other jobs go on
            self._cooldown_ends[job.id] = time.monotonic() + _COOLDOWN_S
            self._report_error(error, prefix=f"{job.id}: ")
        finally:
            del self._running[job.id]
            self._wake_up.set()

    async def _job_settings(self) -> JobSettings:
        try:
            return (await self._host.settings()).settings.jobs
        except ConfigError:  # The job itself is about to fail with this error, and will report it.
            return JobSettings()

    async def _run_poll_step(self, step: PollStep) -> None:
        """Run a step, and report its error unless it failed in the same way on the last poll."""
        try:
            await step(self._host)
        except Exception as error:  # noqa: BLE001 - it is tried again in a moment
            if self._last_step_errors.get(step) != str(error):
                self._report_error(error)
            self._last_step_errors[step] = str(error)
        else:
            self._last_step_errors.pop(step, None)

    def _report_error(self, error: Exception, prefix: str = "") -> None:
        self.has_errors = True
        is_expected = isinstance(error, EXPECTED_ERRORS)
        log.warning("%s%s", prefix, error, exc_info=None if is_expected else error)
        self._observer.warn(f"{prefix}{error if is_expected else unexpected_error(error)}")
