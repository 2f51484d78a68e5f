"""The arguments of `talaria receipts`."""

from pathlib import Path
from typing import Annotated

import typer

from talaria.cli.options import AsJson, Limit
from talaria.cli.sessions.arguments import SessionPrefix
from talaria.terminal.command_runner import with_host

receipts_app = typer.Typer(help="See and prove what each turn did.", no_args_is_help=True)


@receipts_app.command("list")
def list_receipts(
    session: Annotated[str | None, typer.Argument(help="List only this session's turns.")] = None,
    limit: Limit = None,
    *,
    as_json: AsJson = False,
) -> None:
    """List turns, latest last."""
    from talaria.cli.receipts import commands

    with_host(lambda host: commands.list_receipts(host, session, limit, as_json=as_json))


@receipts_app.command("show")
def show_receipts(
    session: SessionPrefix,
    turn: Annotated[int | None, typer.Argument(min=1, help="Show only the turn with this number.")] = None,
    *,
    as_json: AsJson = False,
) -> None:
    """Print a session's receipts. Keep the JSON form to verify against later."""
    from talaria.cli.receipts import commands

    with_host(lambda host: commands.show_receipts(host, session, turn, as_json=as_json))


@receipts_app.command("verify")
def verify_receipts(
    session: SessionPrefix,
    against: Annotated[
        list[Path] | None,
        typer.Option(help="Also compare with a file that `talaria receipts show --json` wrote earlier."),
    ] = None,
    *,
    as_json: AsJson = False,
) -> None:
    """Check that no entry was altered, removed or reordered."""
    from talaria.cli.receipts import commands

    with_host(lambda host: commands.verify_receipts(host, session, against or [], as_json=as_json))
