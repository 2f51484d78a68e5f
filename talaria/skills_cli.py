"""The `talaria skills` subcommands."""

import typer

skills_app = typer.Typer(no_args_is_help=True)
