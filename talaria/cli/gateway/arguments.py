"""The arguments of `talaria gateway`."""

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
    minutes: Annotated[int, typer.Option(min=1, max=1440, help="How long the code is valid.")] = 10,
) -> None:
    """Print a code that admits whoever sends it to the bot first."""
    from talaria.cli.gateway import pairing

    with_host(lambda host: pairing.pair(host, app, minutes))


@gateway_app.command()
def users(*, as_json: AsJson = False) -> None:
    """List the users who may talk to the bot."""
    from talaria.cli.gateway import pairing

    with_host(lambda host: pairing.list_users(host, as_json=as_json))


@gateway_app.command()
def revoke(
    app: AppName,
    user: Annotated[
        str, typer.Argument(metavar="ID", help="The user's id, as `talaria gateway users` gives it.")
    ],
) -> None:
    """Take away a paired user's access, at once."""
    from talaria.cli.gateway import pairing

    with_host(lambda host: pairing.revoke(host, app, user))


@gateway_app.command()
def conversations(*, as_json: AsJson = False) -> None:
    """List the conversations, by the names that --deliver takes."""
    from talaria.cli.gateway import pairing

    with_host(lambda host: pairing.list_conversations(host, as_json=as_json))


@gateway_app.command()
def secret(app: AppName) -> None:
    """Store an app's token or password, which you type or pipe in."""
    from talaria.cli.gateway import pairing

    with_host(lambda host: pairing.set_secret(host, app))
