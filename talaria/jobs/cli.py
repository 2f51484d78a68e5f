"""The subcommands of `talaria jobs`."""

import typer

unattended_app = typer.Typer()
