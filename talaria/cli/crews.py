"""`talaria crews`."""

from typing import Annotated

import typer

from agent.host.host import Host
from talaria.cli.options import AsJson, Backend, Mode, Model, chosen_options
from talaria.cli.roles import print_definitions
from talaria.terminal.command_runner import current_folder, with_host

crews_app = typer.Typer(help="List and run crews of subagents.", no_args_is_help=True)


@crews_app.command("list")
def list_crews(*, as_json: AsJson = False) -> None:
    """List the crews that are available in this folder, and name the files that cannot be loaded."""
    with_host(lambda host: _list_crews(host, as_json=as_json))


@crews_app.command("run")
def run_crew(
    name: Annotated[str, typer.Argument(help="The crew's name, as `talaria crews list` gives it.")],
    objective: Annotated[
        list[str] | None, typer.Argument(help="What the crew is to achieve. Not needed with --continue.")
    ] = None,
    model: Model = None,
    mode: Mode = None,
    backend: Backend = None,
    *,
    resume: Annotated[
        bool, typer.Option("--continue", "-c", help="Continue the last session where it is unfinished.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Run a crew in this folder, or with --continue go on from its last finished step."""
    from talaria.frontends.run import RunRequest, run_task

    if not objective and not resume:
        raise typer.BadParameter(f'Give an objective, as in: talaria crews run {name} "the tests fail"')
    words = objective or []

    async def start(host: Host) -> int:
        cwd = current_folder()
        library = await host.roles.library(await host.settings(str(cwd)), str(cwd))
        crew = library.crew(name)  # A mistyped name fails here, before a session is made.
        request = RunRequest(
            text=" ".join(["/crew", name, *words]),
            cwd=cwd,
            options=chosen_options(model, mode, backend),
            continues=resume,
            as_json=as_json,
            crew=crew.name,
            objective=" ".join(words).strip(),
        )
        return await run_task(host, request)

    with_host(start)


async def _list_crews(host: Host, *, as_json: bool) -> int:
    cwd = str(current_folder())
    library = await host.roles.library(await host.settings(cwd), cwd)
    rows: list[dict[str, object]] = [
        {
            "name": name,
            "description": crew.description,
            "path": str(library.paths["crew", name]),
            "steps": [step.name for step in crew.steps],
            "specialists": [specialist.name for specialist in crew.specialists],
        }
        for name, crew in sorted(library.crews.items())
    ]
    return print_definitions(rows, library.problems.values(), as_json=as_json)
