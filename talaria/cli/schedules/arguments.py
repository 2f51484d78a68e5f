"""The arguments of `talaria schedules`."""

from typing import Annotated

import typer

from talaria.cli.options import (
    AsJson,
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
from talaria.terminal.command_runner import with_host

schedules_app = typer.Typer(help="Run prompts at set times.", no_args_is_help=True)

_WHEN_HELP = 'Cron, an interval, a date, or words such as "every weekday at 9am".'

Zone = Annotated[
    str | None,
    typer.Option("--tz", metavar="ZONE", help="A time zone such as Europe/Berlin. By default the local one."),
]
ScheduleIds = Annotated[
    list[str], typer.Argument(metavar="ID...", help="Schedules' ids, or the starts of them.")
]


@schedules_app.command()
def add(
    when: Annotated[str, typer.Argument(metavar="WHEN", help=_WHEN_HELP)],
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="What to do, or - for standard input.")],
    zone: Zone = None,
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
    """Add a schedule, which queues a job at set times. Put WHEN and PROMPT in quotes."""
    from talaria.cli.schedules import commands

    session_options = chosen_options(model, mode, backend, thinking, role)
    job_options = {**session_options, "crew": crew, "skills": skill or (), "deliver": deliver or ()}
    with_host(lambda host: commands.add(host, when, zone, prompt, cwd, job_options, as_json=as_json))


@schedules_app.command("list")
def list_schedules(*, as_json: AsJson = False) -> None:
    """List the schedules, oldest first."""
    from talaria.cli.schedules import commands

    with_host(lambda host: commands.list_schedules(host, as_json=as_json))


@schedules_app.command()
def pause(ids: ScheduleIds, *, as_json: AsJson = False) -> None:
    """Pause schedules, so that they queue no jobs until they are resumed."""
    from talaria.cli.schedules import commands

    with_host(lambda host: commands.pause(host, ids, as_json=as_json))


@schedules_app.command()
def resume(ids: ScheduleIds, *, as_json: AsJson = False) -> None:
    """Resume paused schedules, from their next time."""
    from talaria.cli.schedules import commands

    with_host(lambda host: commands.resume(host, ids, as_json=as_json))


@schedules_app.command()
def remove(ids: ScheduleIds, *, as_json: AsJson = False) -> None:
    """Remove schedules. The jobs that they have made stay."""
    from talaria.cli.schedules import commands

    with_host(lambda host: commands.remove(host, ids, as_json=as_json))


@schedules_app.command()
def preview(
    when: Annotated[list[str], typer.Argument(metavar="WHEN", help=_WHEN_HELP)],
    zone: Zone = None,
    *,
    as_json: AsJson = False,
) -> None:
    """Print the next five times that WHEN means, and store nothing."""
    from talaria.cli.schedules import commands

    with_host(lambda host: commands.preview(host, " ".join(when), zone, as_json=as_json))
