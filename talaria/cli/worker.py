"""`talaria worker`."""

from typing import Annotated

import typer

from talaria.cli.options import Parallel
from talaria.terminal.command_runner import with_host


def worker(
    parallel: Parallel = 1,
    job: Annotated[
        str | None, typer.Option("--job", metavar="JOB", help="Run only this job, until it ends or parks.")
    ] = None,
) -> None:
    """Run schedules, inbox items and jobs as they fall due, until stopped."""
    from talaria.cli.jobs.worker import run_worker

    with_host(lambda host: run_worker(host, parallel, job))
