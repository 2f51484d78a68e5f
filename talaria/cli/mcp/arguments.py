"""The arguments of `talaria mcp`."""

from typing import Annotated

import typer

from talaria.cli.options import AsJson
from talaria.terminal.command_runner import current_folder, with_host

mcp_app = typer.Typer(help="Check MCP servers, and log in to them.", no_args_is_help=True)

ServerName = Annotated[str, typer.Argument(help="A server's name, as `talaria mcp list` gives it.")]


@mcp_app.command("list")
def list_servers(*, as_json: AsJson = False) -> None:
    """Connect to each server of this folder, and say how that went."""
    from talaria.cli.mcp import servers

    with_host(lambda host: servers.list_servers(host, current_folder(), as_json=as_json))


@mcp_app.command()
def login(name: ServerName) -> None:
    """Log in to a server, in the browser."""
    from talaria.cli.mcp import servers

    with_host(lambda host: servers.log_in(host, current_folder(), name))


@mcp_app.command()
def logout(name: ServerName) -> None:
    """Revoke and forget a server's tokens."""
    from talaria.cli.mcp import servers

    with_host(lambda host: servers.log_out(host, current_folder(), name))
