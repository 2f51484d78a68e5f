"""`talaria worker` and `talaria jobs run-due`."""

import sys
from contextlib import redirect_stdout

from agent.base.signals import on_stop_signals
from agent.host.host import Host
from agent.services.inbox.dispatch import dispatch_inbox
from agent.services.jobs.due_schedules import fire_due_schedules
from agent.services.jobs.worker import Worker
from talaria.cli.jobs.display import Progress, find_job
from talaria.terminal.command_runner import DONE, FAILED


async def work(host: Host, at_once: int, only: str | None) -> int:
    only = None if only is None else (await find_job(host, only)).id
    await host.settings()  # so that a service with wrong settings fails at once
    worker = Worker(host, progress := Progress(), at_once=at_once, only=only)
    with on_stop_signals(worker.stop), redirect_stdout(sys.stderr):
        if not only:
            progress.warn("Waiting for jobs.")
        await worker.run(() if only else (fire_due_schedules, dispatch_inbox), waits=True)
    return DONE


async def run_due(host: Host, at_once: int) -> int:
    """Schedules are looked at only once, or a quick one could keep this from ever ending."""
    worker = Worker(host, Progress(), at_once=at_once)
    await fire_due_schedules(host)
    with on_stop_signals(worker.stop), redirect_stdout(sys.stderr):
        await worker.run([dispatch_inbox], waits=False)
    return FAILED if worker.has_errors else DONE
