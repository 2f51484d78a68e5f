"""The subcommands for unattended work: jobs, worker and approvals."""

from typing import Annotated

import typer

from talaria.cli.ledger.arguments import AsJson, Limit
from talaria.cli.options import (
    Backend,
    Crew,
    Deliver,
    Folder,
    Mode,
    Model,
    Role,
    Skills,
    Thinking,
    chosen_options,
)
from talaria.terminal.command_runner import given_folder, with_host

unattended_app = typer.Typer()
jobs_app = typer.Typer(help="Queue work for when nobody is watching.", no_args_is_help=True)
approvals_app = typer.Typer(help="Answer what parked jobs ask.", no_args_is_help=True)
unattended_app.add_typer(jobs_app, name="jobs")
unattended_app.add_typer(approvals_app, name="approvals")

JobId = Annotated[str, typer.Argument(metavar="JOB", help="A job's id, or the start of it.")]
ApprovalId = Annotated[
    str,
    typer.Argument(metavar="APPROVAL", help="Its id or the start of it; or its job's, if it has one only."),
]
Parallel = Annotated[int, typer.Option(min=1, max=100, help="How many jobs run at once.")]


@jobs_app.command("add")
def add(
    task: Annotated[list[str] | None, typer.Argument(help="What to do. Piped input is added to it.")] = None,
    cwd: Folder = None,
    model: Model = None,
    mode: Mode = None,
    backend: Backend = None,
    thinking: Thinking = None,
    role: Role = None,
    crew: Crew = None,
    skill: Skills = None,
    deliver: Deliver = None,
    as_json: AsJson = False,
) -> None:
    """Queue a job, and print its id."""
    from talaria.cli.jobs.commands import add_job
    from talaria.frontends.run import read_task

    try:
        text = read_task(task or [], "talaria jobs add")
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error
    chosen = chosen_options(model, mode, backend, thinking, role)
    given = {"crew": crew, "skills": skill or (), "deliver": deliver or (), **chosen}
    with_host(lambda host: add_job(host, given_folder(cwd), text, given, as_json=as_json))


@jobs_app.command("list")
def list_jobs(limit: Limit = None, as_json: AsJson = False) -> None:
    """List the jobs, latest first."""
    from talaria.cli.jobs.commands import list_jobs

    with_host(lambda host: list_jobs(host, limit, as_json=as_json))


@jobs_app.command()
def show(job: JobId, as_json: AsJson = False) -> None:
    """Show how a job stands, and its result."""
    from talaria.cli.jobs.commands import show_job

    with_host(lambda host: show_job(host, job, as_json=as_json))


@jobs_app.command()
def cancel(job: JobId) -> None:
    """Stop a job, wherever it is."""
    from talaria.cli.jobs.commands import cancel_job

    with_host(lambda host: cancel_job(host, job))


@jobs_app.command()
def retry(job: JobId) -> None:
    """Have a failed or cancelled job go on, or a failed delivery tried again."""
    from talaria.cli.jobs.commands import retry_job

    with_host(lambda host: retry_job(host, job))


@jobs_app.command("run-due")
def run_due(parallel: Parallel = 1) -> None:
    """Run the schedules, inbox items and jobs that are due now, and exit."""
    from talaria.cli.jobs.worker import run_due

    with_host(lambda host: run_due(host, parallel))


@unattended_app.command()
def worker(
    parallel: Parallel = 1,
    job: Annotated[
        str | None, typer.Option("--job", metavar="JOB", help="Only this one, until it ends or parks.")
    ] = None,
) -> None:
    """Run schedules, inbox items and jobs as they fall due, until stopped."""
    from talaria.cli.jobs.worker import work

    with_host(lambda host: work(host, parallel, job))


@approvals_app.command("list")
def list_approvals(as_json: AsJson = False) -> None:
    """Show what each parked job wants to do."""
    from talaria.cli.jobs.approvals import list_approvals

    with_host(lambda host: list_approvals(host, as_json=as_json))


@approvals_app.command()
def allow(
    approval: ApprovalId,
    always: Annotated[bool, typer.Option("--always", help="And the like, as the list says.")] = False,
) -> None:
    """Let the call run."""
    from talaria.cli.jobs.approvals import answer

    with_host(lambda host: answer(host, approval, "always" if always else "once"))


@approvals_app.command()
def deny(
    approval: ApprovalId,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Tell the model why, and let it go on.")] = "",
) -> None:
    """Refuse the call. With no reason, that ends the job."""
    from talaria.cli.jobs.approvals import answer

    with_host(lambda host: answer(host, approval, "reject", reason))
