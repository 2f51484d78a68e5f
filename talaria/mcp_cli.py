"""The `talaria mcp` subcommands."""

import typer

mcp_app = typer.Typer(no_args_is_help=True)
