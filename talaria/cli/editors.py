"""The `talaria editors` subcommands. They need no host, and so leave Talaria's own folder alone."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from agent.base.errors import AgentError, BadRequestError
from talaria.terminal.command_runner import BAD_USAGE, FAILED

editors_app = typer.Typer(help="Set an editor up to start Talaria.", no_args_is_help=True)


class EditorName(StrEnum):
    ZED = "zed"
    JETBRAINS = "jetbrains"
    VSCODE = "vscode"


Editor = Annotated[EditorName, typer.Argument(case_sensitive=False)]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print a diff, and change nothing.")]
Settings = Annotated[
    Path | None, typer.Option(dir_okay=False, help="The settings file, if it is not in the usual place.")
]


@contextmanager
def _reporting() -> Iterator[None]:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")
    try:
        yield
    except AgentError as error:
        print(f"talaria: {error}", file=sys.stderr)
        raise typer.Exit(BAD_USAGE if isinstance(error, BadRequestError) else FAILED) from error


@editors_app.command()
def install(
    editor: Editor,
    dry_run: DryRun = False,
    settings: Settings = None,
    vsix: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="For vscode: the extension to install.")
    ] = None,
) -> None:
    """Add this installation to an editor's settings, and keep all else in them."""
    from talaria.editors import installer

    with _reporting():
        installer.install(editor, settings, vsix, dry_run=dry_run)


@editors_app.command()
def uninstall(editor: Editor, dry_run: DryRun = False, settings: Settings = None) -> None:
    """Take Talaria out of an editor. Your sessions are kept."""
    from talaria.editors import installer

    with _reporting():
        installer.uninstall(editor, settings, dry_run=dry_run)
