"""The arguments of `talaria inbox`."""

from enum import StrEnum
from typing import Annotated

import typer

from talaria.cli.options import AsJson, Limit
from talaria.terminal.command_runner import with_host

inbox_app = typer.Typer(help="See what webhooks have brought.", no_args_is_help=True)

ItemId = Annotated[str, typer.Argument(metavar="ITEM", help="An item's id, or the start of it.")]


class ItemStateName(StrEnum):
    NEW = "new"
    TRIAGE = "triage"
    JOB = "job"
    IGNORED = "ignored"
    FAILED = "failed"


@inbox_app.command("list")
def list_items(
    route: Annotated[str | None, typer.Option(metavar="NAME", help="List only this webhook's items.")] = None,
    state: Annotated[
        ItemStateName | None, typer.Option(case_sensitive=False, help="List only the items in this state.")
    ] = None,
    limit: Limit = None,
    *,
    as_json: AsJson = False,
) -> None:
    """List items and what became of them, latest first."""
    from talaria.cli.inbox import commands

    state_name = state.value if state else None
    with_host(lambda host: commands.list_items(host, route, state_name, limit, as_json=as_json))


@inbox_app.command("show")
def show_item(item: ItemId, *, as_json: AsJson = False) -> None:
    """Print an item with its payload."""
    from talaria.cli.inbox import commands

    with_host(lambda host: commands.show_item(host, item, as_json=as_json))


@inbox_app.command("retry")
def retry_item(item: ItemId) -> None:
    """Put a failed or ignored item through the webhook's rules again."""
    from talaria.cli.inbox import commands

    with_host(lambda host: commands.retry_item(host, item))


@inbox_app.command("secret")
def set_secret(name: Annotated[str, typer.Argument(help="The webhook's name in config.toml.")]) -> None:
    """Store a webhook's secret, which you type or pipe in."""
    from talaria.cli.inbox import commands

    with_host(lambda host: commands.set_secret(host, name))
