"""`talaria demo`: fixes a failing test in a copy of the sample project."""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from agent.base.errors import NoModelError
from agent.host.host import Host
from talaria.terminal.command_runner import with_host

SAMPLE = Path(__file__).parents[1] / "sample"

_TASK = "A test fails in this project. Find out why, fix the code, and run the tests again."
_SCRIPTED_MODEL = "the scripted model: its replies are fixed, and the tools are real."


def demo(
    *,
    scripted: Annotated[
        bool, typer.Option("--scripted", help="Use the scripted model even if you have set up a real one.")
    ] = False,
) -> None:
    """Watch Talaria fix a failing test in a copy of a sample project."""
    with_host(lambda host: _run_demo(host, scripted=scripted))


async def _run_demo(host: Host, *, scripted: bool) -> int:
    from talaria.frontends.run import RunRequest, run_task
    from talaria.terminal.approver import TerminalApprover
    from talaria.terminal.output import Printer

    printer = Printer(sys.stderr)
    real_model = None if scripted else await _find_real_model(host)
    if real_model:
        printer.line(f"Using your model, {real_model}.", "cyan")
    elif scripted:
        printer.line(f"Using {_SCRIPTED_MODEL}", "cyan")
    else:
        advice = "`talaria setup` connects a real one."
        printer.line(f"No model was found, so this uses {_SCRIPTED_MODEL} {advice}", "cyan")

    project = _copy_sample_project()
    printer.line(f"Working on a copy of the sample project in {project}", "cyan")

    mode = "ask"
    if not TerminalApprover(printer).can_ask:
        mode = "auto" if real_model else "full"  # A real model is never given full mode unasked.
        printer.line(f"There is no terminal to ask on, so the mode is {mode}.", "cyan")

    printer.line(f"\n> {_TASK}", "bold magenta")
    model = real_model or f"script/{SAMPLE / 'replies.json'}"
    return await run_task(host, RunRequest(_TASK, project, {"model": model, "mode": mode}))


async def _find_real_model(host: Host) -> str | None:
    """The name of the user's default model, or None if they have not set one up."""
    loaded = await host.settings()
    try:
        return await host.find_model(loaded.settings)
    except NoModelError:
        return None


def _copy_sample_project() -> Path:
    copy = Path(tempfile.mkdtemp(prefix="talaria-demo-"))
    shutil.copytree(
        SAMPLE / "project", copy, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True
    )
    return copy
