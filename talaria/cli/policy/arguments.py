"""The arguments of `talaria policy`."""

import shlex
from typing import Annotated

import typer

from talaria.cli.options import AsJson, Backend, Mode, chosen_options
from talaria.terminal.command_runner import current_folder, with_host

policy_app = typer.Typer(help="See what the gate would allow, ask about or refuse.", no_args_is_help=True)


@policy_app.command()
def check(
    command: Annotated[
        list[str], typer.Argument(help="The command, after --. Give one quoted line, or its words.")
    ],
    mode: Mode = None,
    backend: Backend = None,
    *,
    as_json: AsJson = False,
) -> None:
    """Explain the verdict on a command in this folder, without running it."""
    from talaria.cli.policy.check import check_command

    line = command[0] if len(command) == 1 else shlex.join(command)
    options = chosen_options(None, mode, backend)
    with_host(lambda host: check_command(host, line, current_folder(), options, as_json=as_json))
