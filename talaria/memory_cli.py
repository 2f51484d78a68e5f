"""The `talaria memory` subcommands."""

import typer

memory_app = typer.Typer(no_args_is_help=True)
