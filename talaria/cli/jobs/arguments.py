"""The arguments of `talaria jobs`."""

from typing import Annotated

import typer

from talaria.cli.options import (
    AsJson,
    Backend,
    Crew,
    Deliver,
    Folder,
    Limit,
    Mode,
    Model,
    Parallel,
    Role,
    Skills,
    TaskWords,
    Thinking,
    chosen_options,
)
from talaria.terminal.command_runner import given_folder, with_host

jobs_app = typer.Typer(help="Queue work for when nobody is watching.", no_args_is_help=True)

JobId = Annotated[str, typer.Argument(metavar="JOB", help="A job's id, or the start of it.")]


@jobs_app.command()
def add(
    task: TaskWords = None,
    cwd: Folder = None,
    model: Model = None,
    mode: Mode = None,
    backend: Backend = None,
    thinking: Thinking = None,
    role: Role = None,
    crew: Crew = None,
    skill: Skills = None,
    deliver: Deliver = None,
    *,
    as_json: AsJson = False,
) -> None:
    """Queue a job, and print its id."""
    from talaria.cli.jobs import commands
    from talaria.frontends.run import read_task

    try:
        text = read_task(task or [], "talaria jobs add")
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error
    session_options = chosen_options(model, mode, backend, thinking, role)
    job_options = {"crew": crew, "skills": skill or (), "deliver": deliver or (), **session_options}
    with_host(lambda host: commands.add_job(host, given_folder(cwd), text, job_options, as_json=as_json))


@jobs_app.command("list")
def list_jobs(limit: Limit = None, *, as_json: AsJson = False) -> None:
    """List the jobs, latest first."""
    from talaria.cli.jobs import commands

    with_host(lambda host: commands.list_jobs(host, limit, as_json=as_json))


@jobs_app.command()
def show(job: JobId, *, as_json: AsJson = False) -> None:
    """Show a job's state and its result."""
    from talaria.cli.jobs import commands

    with_host(lambda host: commands.show_job(host, job, as_json=as_json))


@jobs_app.command()
def cancel(job: JobId) -> None:
    """Stop a job, whether it is queued, running or parked."""
    from talaria.cli.jobs import commands

    with_host(lambda host: commands.cancel_job(host, job))


@jobs_app.command()
def retry(job: JobId) -> None:
    """Continue a failed or cancelled job, or try a failed delivery again."""
    from talaria.cli.jobs import commands

    with_host(lambda host: commands.retry_job(host, job))


@jobs_app.command("run-due")
def run_due(parallel: Parallel = 1) -> None:
    """Run the schedules, inbox items and jobs that are due now, and exit."""
    from talaria.cli.jobs import worker

    with_host(lambda host: worker.run_due(host, parallel))
