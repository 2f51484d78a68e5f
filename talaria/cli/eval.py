"""`talaria eval`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from sessions.ledger.values import Thinking
from talaria.cli.options import AsJson, Model, require_positive
from talaria.terminal.command_runner import with_host


def evaluate(
    suite: Annotated[
        Path | None,
        typer.Argument(help="A folder of tasks, or `starter` for ten tiny ones. By default Talaria's 20."),
    ] = None,
    task: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Run only the matching tasks. It may be repeated."),
    ] = None,
    model: Model = None,
    mode: Annotated[
        Literal["auto", "full"],
        typer.Option(case_sensitive=False, help="The mode. A call that would need approval is refused."),
    ] = "auto",
    thinking: Annotated[
        Thinking | None, typer.Option(case_sensitive=False, help="How much the model thinks.")
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(
            "--jobs",
            "-j",
            min=1,
            help="How many attempts run at once. By default 4, or 1 with a local model.",
        ),
    ] = None,
    repeat: Annotated[int, typer.Option(min=1, help="How many times each task is attempted.")] = 1,
    max_seconds: Annotated[
        float, typer.Option(callback=require_positive, help="The time limit of each attempt.")
    ] = 600,
    max_usd: Annotated[
        float | None,
        typer.Option(callback=require_positive, help="The budget of each attempt. By default 1."),
    ] = None,
    *,
    keep: Annotated[bool, typer.Option("--keep", help="Keep the folders that were worked in.")] = False,
    prove: Annotated[
        bool,
        typer.Option(
            "--prove", help="Use no model, and check that each task fails untouched and passes solved."
        ),
    ] = False,
    list_only: Annotated[bool, typer.Option("--list", help="List the tasks, and run nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Try a model on a suite of coding tasks, and report passes, tokens, cost and time."""
    from talaria.frontends.evals.run import EvalPlan, list_tasks, run_eval

    plan = EvalPlan(
        suite, task or (), model, mode, thinking, jobs, repeat, max_seconds, max_usd, keep, prove, as_json
    )
    with_host(lambda host: list_tasks(plan) if list_only else run_eval(host, plan))
