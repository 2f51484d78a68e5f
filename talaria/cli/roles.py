"""`talaria roles`."""

import json
import sys
from collections.abc import Collection, Sequence

import typer

from agent.host.host import Host
from agent.transcript.visible_text import visible
from talaria.cli.options import AsJson
from talaria.terminal.command_runner import DONE, FAILED, current_folder, with_host

roles_app = typer.Typer(help="See the roles that subagents can play.", no_args_is_help=True)


@roles_app.command("list")
def list_roles(*, as_json: AsJson = False) -> None:
    """List the roles that are available in this folder, and name the files that cannot be loaded."""
    with_host(lambda host: _list_roles(host, as_json=as_json))


async def _list_roles(host: Host, *, as_json: bool) -> int:
    cwd = str(current_folder())
    library = await host.roles.library(await host.settings(cwd), cwd)
    rows: list[dict[str, object]] = [
        {"name": name, "description": role.description, "path": str(library.paths["role", name])}
        for name, role in sorted(library.roles.items())
    ]
    return print_definitions(rows, library.problems.values(), as_json=as_json)


def print_definitions(rows: Sequence[dict[str, object]], problems: Collection[str], *, as_json: bool) -> int:
    """Print roles or crews, and then why any files were left out. Returns the exit code."""
    if as_json:
        print(json.dumps(rows, indent=2))
    else:
        print(visible("\n".join(f"{row['name']:<16} {row['description']}" for row in rows)))
    for problem in problems:
        print(f"talaria: left out: {visible(problem)}", file=sys.stderr)
    return FAILED if problems else DONE
