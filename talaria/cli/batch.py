"""The subcommands of `talaria batch`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from talaria.cli.eval import positive
from talaria.cli.options import AsJson, Thinking
from talaria.terminal.command_runner import with_host

batch_app = typer.Typer(help="Run a file of tasks.", no_args_is_help=True)


@batch_app.command()
def run(
    tasks: Annotated[Path, typer.Argument(help="A JSONL or CSV file with a prompt in each row.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the results. Give it again to resume.")],
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="PROVIDER/NAME", help="Repeat it to give each task to several."),
    ] = None,
    toolsets: Annotated[
        list[str] | None, typer.Option(metavar="NAMES", help="Only these, as in files,shell; or none.")
    ] = None,
    files: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Each task starts with a copy.")
    ] = None,
    mode: Annotated[
        Literal["plan", "auto", "full"], typer.Option(case_sensitive=False, help="What would ask is refused.")
    ] = "auto",
    thinking: Thinking = None,
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", min=1, help="Tasks at once. By default 4 for each machine.")
    ] = None,
    max_usd: Annotated[
        float | None, typer.Option(callback=positive, help="For the whole batch, earlier runs included.")
    ] = None,
    max_seconds: Annotated[float | None, typer.Option(callback=positive, help="For each task.")] = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run each task in a workspace of its own, and write its trajectory."""
    from talaria.frontends.batch.local_runner import TaskOptions
    from talaria.frontends.batch.plan import BatchOptions
    from talaria.frontends.batch.run import run_batch

    terms = TaskOptions(mode, thinking and thinking.value, max_seconds)
    plan = BatchOptions(tasks, out, model or (), toolsets or (), files, terms, jobs, max_usd, ray, as_json)
    with_host(lambda host: run_batch(host, plan))
