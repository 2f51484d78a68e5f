"""The subcommands of `talaria schedules`."""

import typer

schedules_app = typer.Typer(help="Run prompts at set times.", no_args_is_help=True)
