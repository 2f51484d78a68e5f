"""`talaria crews` and `talaria roles list`."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Literal

from agent.host.host import Host
from talaria.frontends.run import Task, run_task
from talaria.terminal.command_runner import DONE, FAILED
from talaria.terminal.output import visible


async def list_definitions(host: Host, kind: Literal["role", "crew"], cwd: Path, *, as_json: bool) -> int:
    library = await host.roles.library(await host.settings(str(cwd)), str(cwd))
    rows: list[dict[str, object]] = []
    for name, each in sorted((library.roles if kind == "role" else library.crews).items()):
        rows.append({"name": name, "description": each.description, "path": str(library.paths[kind, name])})
        if kind == "crew":
            crew = library.crews[name]
            rows[-1] |= {key: [step.name for step in getattr(crew, key)] for key in ("steps", "specialists")}
    if as_json:
        print(json.dumps(rows, indent=2))
    else:
        print(*(visible(f"{row['name']:<16} {row['description']}") for row in rows), sep="\n")
    for fault in library.problems.values():
        print(f"talaria: left out: {visible(fault)}", file=sys.stderr)
    return FAILED if library.problems else DONE


async def run_crew(host: Host, name: str, objective: str, task: Task) -> int:
    library = await host.roles.library(await host.settings(str(task.cwd)), str(task.cwd))
    crew = library.crew(name)  # so that a slip leaves no session behind
    return await run_task(host, replace(task, crew=crew.name, objective=objective.strip()))
