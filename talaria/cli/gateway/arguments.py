"""The `talaria gateway` commands."""

from typing import Annotated

import typer

from talaria.cli.options import AsJson
from talaria.terminal.command_runner import with_host

gateway_app = typer.Typer()

_APP_HELP = "A chat app's name in config.toml."

AppName = Annotated[str, typer.Argument(metavar="APP", help=_APP_HELP)]


@gateway_app.callback(invoke_without_command=True)
def gateway(context: typer.Context) -> None:
    """Talk to Talaria from Telegram, Discord, Slack, Matrix or email."""
    if context.invoked_subcommand is None:
        from talaria.frontends.gateway.run import run_gateway

        with_host(run_gateway)


@gateway_app.command()
def pair(
    app: Annotated[str | None, typer.Argument(help=f"{_APP_HELP} By default any.")] = None,
    minutes: Annotated[int, typer.Option(min=1, max=1440, help="For how long the code is good.")] = 10,
) -> None:
    """Print a code that admits whoever sends it to the bot first."""
    from talaria.cli.gateway import pairing

    with_host(lambda host: pairing.pair(host, app, minutes))


@gateway_app.command()
def users(as_json: AsJson = False) -> None:
    """List who is admitted."""
    from talaria.cli.gateway import pairing

    with_host(lambda host: pairing.list_users(host, as_json=as_json))


@gateway_app.command()
def revoke(
    app: AppName, user: Annotated[str, typer.Argument(metavar="ID", help="As `users` lists it.")]
) -> None:
    """Shut out a paired user, at once."""
    from talaria.cli.gateway import pairing

    with_host(lambda host: pairing.revoke(host, app, user))


@gateway_app.command()
def conversations(as_json: AsJson = False) -> None:
    """List the conversations, by the names that --deliver takes."""
    from talaria.cli.gateway import pairing

    with_host(lambda host: pairing.list_conversations(host, as_json=as_json))


@gateway_app.command()
def secret(app: AppName) -> None:
    """Store an app's token or password, which you type or pipe in."""
    from talaria.cli.gateway import pairing

    with_host(lambda host: pairing.set_secret(host, app))
