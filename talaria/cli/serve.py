"""`talaria serve`, and the subcommands of `talaria inbox`."""

from enum import StrEnum
from importlib.util import find_spec
from typing import Annotated

import typer

from agent.base.errors import ConfigError
from agent.host.host import Host
from talaria.cli.ledger.arguments import AsJson, Limit
from talaria.terminal.command_runner import with_host

serve_app = typer.Typer()
inbox_app = typer.Typer(help="See what webhooks have brought.", no_args_is_help=True)
serve_app.add_typer(inbox_app, name="inbox")

_EXTRA = ("starlette", "uvicorn", "cryptography", "python_multipart")

ItemId = Annotated[str, typer.Argument(metavar="ITEM", help="An item's id, or the start of it.")]


class ItemState(StrEnum):
    NEW = "new"
    TRIAGE = "triage"
    JOB = "job"
    IGNORED = "ignored"
    FAILED = "failed"


@serve_app.command()
def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any that is free.")] = 8787,
    interface: Annotated[str, typer.Option("--host", help="The address to listen on.")] = "127.0.0.1",
    origins: Annotated[
        list[str] | None, typer.Option("--origin", metavar="URL", help="The address of a proxy before it.")
    ] = None,
    new_token: Annotated[bool, typer.Option("--new-token", help="Sign every browser out.")] = False,
) -> None:
    """Host sessions for editors, terminals and a browser, and take signed webhooks."""

    async def run(host: Host) -> None:
        if not all(map(find_spec, _EXTRA)):
            raise ConfigError("Serving needs its extra: pip install 'talaria-acp[serve]'.")
        from talaria.frontends.serve import server

        await server.serve(host, interface, port, origins or (), new_token=new_token)

    with_host(run)


@inbox_app.command("list")
def list_items(
    route: Annotated[str | None, typer.Option(metavar="NAME", help="Only this webhook's.")] = None,
    state: Annotated[ItemState | None, typer.Option(case_sensitive=False, help="Only those in it.")] = None,
    limit: Limit = None,
    as_json: AsJson = False,
) -> None:
    """List items and what became of them, latest first."""
    from talaria.cli import inbox

    with_host(lambda host: inbox.list_items(host, route, state and state.value, limit, as_json=as_json))


@inbox_app.command("show")
def show_item(item: ItemId, as_json: AsJson = False) -> None:
    """Print an item with its payload."""
    from talaria.cli import inbox

    with_host(lambda host: inbox.show_item(host, item, as_json=as_json))


@inbox_app.command("retry")
def retry_item(item: ItemId) -> None:
    """Have a failed or ignored item sorted again."""
    from talaria.cli import inbox

    with_host(lambda host: inbox.retry_item(host, item))


@inbox_app.command("secret")
def set_secret(name: Annotated[str, typer.Argument(help="The webhook's name in config.toml.")]) -> None:
    """Store a webhook's secret, which you type or pipe in."""
    from talaria.cli import inbox

    with_host(lambda host: inbox.set_secret(host, name))
