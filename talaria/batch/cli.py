"""The subcommands of `talaria batch`."""

import typer

batch_app = typer.Typer(help="Run a file of tasks.", no_args_is_help=True)
