"""The subcommands of `talaria serve`."""

import typer

serve_app = typer.Typer()
