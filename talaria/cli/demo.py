"""`talaria demo`: the main job, on a copy of the sample project."""

import shutil
import sys
import tempfile
from pathlib import Path

from agent.base.errors import NoModelError
from agent.host.host import Host
from talaria.frontends.run import Task, run_task
from talaria.terminal.output import Keyboard, Printer

SAMPLE = Path(__file__).parents[1] / "sample"

_TASK = "A test fails in this project. Find out why, fix the code, and run the tests again."


async def run_demo(host: Host, *, scripted: bool) -> int:
    printer = Printer(sys.stderr)
    model = f"script/{SAMPLE / 'replies.json'}"
    try:
        if scripted:
            printer.line("Using the scripted model: its replies are fixed, and the tools are real.", "cyan")
        else:
            model = await host.find_model((await host.settings()).settings)
            printer.line(f"Using your model, {model}.", "cyan")
    except NoModelError:
        scripted = True
        printer.line(
            "No model was found, so this uses the scripted model: its replies are fixed, and the tools are "
            "real. `talaria setup` connects a real one.",
            "cyan",
        )

    project = Path(tempfile.mkdtemp(prefix="talaria-demo-"))
    shutil.copytree(
        SAMPLE / "project", project, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True
    )
    printer.line(f"Working on a copy of the sample project in {project}", "cyan")
    mode = "ask"
    if not Keyboard(printer).present:
        mode = "full" if scripted else "auto"  # a real model's commands are never run unasked
        printer.line(f"There is no terminal to ask on, so the mode is {mode}.", "cyan")
    printer.line(f"\n> {_TASK}", "bold magenta")
    return await run_task(host, Task(_TASK, project, {"model": model, "mode": mode}))
