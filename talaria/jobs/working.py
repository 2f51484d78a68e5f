"""`talaria worker` and `talaria jobs run-due`."""

import sys
from contextlib import redirect_stdout

from agent.host import Host
from agent.inbox.sorting import sort_inbox
from agent.jobs.worker import Worker
from agent.schedules.firing import fire_due
from agent.signals import on_stop_signals
from talaria.hosting import DONE, FAILED
from talaria.jobs.showing import Progress, find_job


async def work(host: Host, at_once: int, only: str | None) -> int:
    only = None if only is None else (await find_job(host, only)).id
    await host.settings()  # so that a service with wrong settings fails at once
    worker = Worker(host, progress := Progress(), at_once=at_once, only=only)
    with on_stop_signals(worker.stop), redirect_stdout(sys.stderr):
        if not only:
            progress.warn("Waiting for jobs.")
        await worker.run(() if only else (fire_due, sort_inbox), waits=True)
    return DONE


async def run_due(host: Host, at_once: int) -> int:
    """Schedules are looked at only once, or a quick one could keep this from ever ending."""
    worker = Worker(host, Progress(), at_once=at_once)
    await fire_due(host)
    with on_stop_signals(worker.stop), redirect_stdout(sys.stderr):
        await worker.run([sort_inbox], waits=False)
    return FAILED if worker.has_faults else DONE
