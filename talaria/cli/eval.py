"""The `talaria eval` command."""

import math
from pathlib import Path
from typing import Annotated, Literal

import typer

from sessions.ledger.values import Thinking
from talaria.cli.options import AsJson
from talaria.terminal.command_runner import with_host


def positive(number: float | None) -> float | None:
    if number is not None and not 0 < number < math.inf:
        raise typer.BadParameter("give a number above 0.")
    return number


def evaluate(
    suite: Annotated[
        Path | None,
        typer.Argument(help="A folder of tasks, or `starter` for ten tiny ones. By default Talaria's 20."),
    ] = None,
    task: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Only these tasks. It may be repeated.")
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="PROVIDER/NAME", help="The model to use.")] = None,
    mode: Annotated[
        Literal["auto", "full"], typer.Option(case_sensitive=False, help="What would ask is refused.")
    ] = "auto",
    thinking: Annotated[
        Thinking | None, typer.Option(case_sensitive=False, help="How much the model thinks.")
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option("--jobs", "-j", min=1, help="Attempts at once. By default 4, or 1 with a local model."),
    ] = None,
    repeat: Annotated[int, typer.Option(min=1, help="Attempts at each task.")] = 1,
    max_seconds: Annotated[float, typer.Option(callback=positive, help="For each attempt.")] = 600,
    max_usd: Annotated[
        float | None, typer.Option(callback=positive, help="For each attempt. 1 by default.")
    ] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Keep the folders that were worked in.")] = False,
    prove: Annotated[
        bool, typer.Option("--prove", help="Use no model: see each task fail untouched and pass solved.")
    ] = False,
    lists: Annotated[bool, typer.Option("--list", help="Only name the tasks.")] = False,
    as_json: AsJson = False,
) -> None:
    """Try a model on a suite of coding tasks, and report passes, tokens, cost and time."""
    from talaria.frontends.evals.run import EvalPlan, list_tasks, run_eval

    plan = EvalPlan(
        suite, task or (), model, mode, thinking, jobs, repeat, max_seconds, max_usd, keep, prove, as_json
    )
    with_host(lambda host: list_tasks(plan) if lists else run_eval(host, plan))
