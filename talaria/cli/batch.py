"""`talaria batch`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from talaria.cli.options import AsJson, Thinking, require_positive
from talaria.terminal.command_runner import with_host

batch_app = typer.Typer(help="Run a file of tasks.", no_args_is_help=True)


@batch_app.command()
def run(
    tasks: Annotated[Path, typer.Argument(help="A JSONL or CSV file with a prompt in each row.")],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for the results. Give it again to resume.")
    ],
    model: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PROVIDER/NAME", help="The model to use. Repeat it to give each task to several."
        ),
    ] = None,
    toolsets: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="Offer only these toolsets, such as `files,shell`, or `none`."),
    ] = None,
    files: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Start each task in a copy of this folder.")
    ] = None,
    mode: Annotated[
        Literal["plan", "auto", "full"],
        typer.Option(case_sensitive=False, help="The mode. A call that would need approval is refused."),
    ] = "auto",
    thinking: Thinking = None,
    jobs: Annotated[
        int | None,
        typer.Option("--jobs", "-j", min=1, help="How many tasks run at once. By default 4 a machine."),
    ] = None,
    max_usd: Annotated[
        float | None,
        typer.Option(callback=require_positive, help="The budget of the whole batch, earlier runs included."),
    ] = None,
    max_seconds: Annotated[
        float | None, typer.Option(callback=require_positive, help="The time limit of each task.")
    ] = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster.")] = None,
    *,
    as_json: AsJson = False,
) -> None:
    """Run each task in a workspace of its own, and write its trajectory."""
    from talaria.frontends.batch.local_runner import TaskOptions
    from talaria.frontends.batch.plan import BatchOptions
    from talaria.frontends.batch.run import run_batch

    task_options = TaskOptions(mode, thinking.value if thinking else None, max_seconds)
    options = BatchOptions(
        tasks, out, model or (), toolsets or (), files, task_options, jobs, max_usd, ray, as_json
    )
    with_host(lambda host: run_batch(host, options))
