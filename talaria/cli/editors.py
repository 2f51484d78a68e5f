"""`talaria editors`. These commands need no host, and so leave Talaria's own folder alone."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from agent.base.errors import AgentError
from talaria.terminal.command_runner import exit_code_for, tolerate_unencodable_output

editors_app = typer.Typer(help="Set an editor up to start Talaria.", no_args_is_help=True)


class EditorName(StrEnum):
    ZED = "zed"
    JETBRAINS = "jetbrains"
    VSCODE = "vscode"


Editor = Annotated[EditorName, typer.Argument(case_sensitive=False, help="The editor whose settings change.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print a diff, and change nothing.")]
SettingsFile = Annotated[
    Path | None, typer.Option(dir_okay=False, help="The settings file, if it is not in the usual place.")
]


@contextmanager
def _exit_on_error() -> Iterator[None]:
    """Turn an expected failure into a message and an exit code."""
    tolerate_unencodable_output()
    try:
        yield
    except AgentError as error:
        print(f"talaria: {error}", file=sys.stderr)
        raise typer.Exit(exit_code_for(error)) from error


@editors_app.command()
def install(
    editor: Editor,
    *,
    dry_run: DryRun = False,
    settings: SettingsFile = None,
    vsix: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="For vscode: the extension to install.")
    ] = None,
) -> None:
    """Add this installation to an editor's settings, leaving the rest of them as they are."""
    from talaria.editors import installer

    with _exit_on_error():
        installer.install(editor, settings, vsix, dry_run=dry_run)


@editors_app.command()
def uninstall(editor: Editor, *, dry_run: DryRun = False, settings: SettingsFile = None) -> None:
    """Take Talaria out of an editor. Your sessions are kept."""
    from talaria.editors import installer

    with _exit_on_error():
        installer.uninstall(editor, settings, dry_run=dry_run)
