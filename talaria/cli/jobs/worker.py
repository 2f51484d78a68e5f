"""Runs a worker in this process, for `talaria worker` and `talaria jobs run-due`."""

import sys
from contextlib import redirect_stdout

from agent.base.signals import on_stop_signals
from agent.host.host import Host
from agent.services.inbox.dispatch import dispatch_inbox
from agent.services.jobs.due_schedules import fire_due_schedules
from agent.services.jobs.worker import Worker
from talaria.cli.jobs.display import WorkerLog, find_job
from talaria.terminal.command_runner import DONE, FAILED


async def run_worker(host: Host, parallel: int, job_prefix: str | None) -> int:
    """Run what falls due until stopped. With `job_prefix`, run only that job."""
    job_id = None if job_prefix is None else (await find_job(host, job_prefix)).id
    await host.settings()  # A service with wrong settings should fail at once.

    log = WorkerLog()
    worker = Worker(host, log, at_once=parallel, only=job_id)
    job_sources = () if job_id else (fire_due_schedules, dispatch_inbox)
    with on_stop_signals(worker.stop), redirect_stdout(sys.stderr):
        if not job_id:
            log.warn("Waiting for jobs.")
        await worker.run(job_sources, waits=True)
    return DONE


async def run_due(host: Host, parallel: int) -> int:
    """Run what is due now, and return the exit code."""
    worker = Worker(host, WorkerLog(), at_once=parallel)
    # Schedules fire only once here, or a frequent one could keep the command running for ever.
    await fire_due_schedules(host)
    with on_stop_signals(worker.stop), redirect_stdout(sys.stderr):
        await worker.run([dispatch_inbox], waits=False)
    return FAILED if worker.has_errors else DONE
