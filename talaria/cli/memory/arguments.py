"""The `talaria memory` subcommands."""

from typing import Annotated

import typer

from talaria.cli.ledger.arguments import AsJson, Limit
from talaria.terminal.command_runner import with_host

memory_app = typer.Typer(help="See and decide what the agent remembers.", no_args_is_help=True)

Everywhere = Annotated[bool, typer.Option("--all", help="Other projects' too.")]


@memory_app.command("list")
def list_memories(everywhere: Everywhere = False, as_json: AsJson = False) -> None:
    """List your memories and this project's, latest first."""
    from talaria.cli.memory import commands

    with_host(lambda host: commands.list_memories(host, everywhere=everywhere, as_json=as_json))


@memory_app.command()
def review(
    approve: Annotated[list[str] | None, typer.Option(metavar="ID", help="Approve this one unasked.")] = None,
    reject: Annotated[list[str] | None, typer.Option(metavar="ID", help="Reject this one unasked.")] = None,
    everywhere: Everywhere = False,
    as_json: AsJson = False,
) -> None:
    """Decide the proposals that wait. Without a terminal, list them."""
    from talaria.cli.memory import commands

    if approve or reject:
        with_host(lambda host: commands.decide(host, approve or [], reject or [], as_json=as_json))
    with_host(lambda host: commands.review(host, everywhere=everywhere, as_json=as_json))


@memory_app.command()
def add(
    text: Annotated[list[str], typer.Argument(help="What to remember, or - for standard input.")],
    user: Annotated[bool, typer.Option("--user", help="For every project, not only this one.")] = False,
    crew: Annotated[str, typer.Option(metavar="NAME", help="Only for this crew, in this project.")] = "",
    as_json: AsJson = False,
) -> None:
    """Remember something in later sessions."""
    from talaria.cli.memory import commands

    if user and crew:
        raise typer.BadParameter("give --user or --crew, not both")
    with_host(lambda host: commands.add(host, " ".join(text), crew, is_users=user, as_json=as_json))


@memory_app.command()
def forget(ids: Annotated[list[str], typer.Argument(metavar="ID...")], as_json: AsJson = False) -> None:
    """Stop using these memories. The log keeps what they said."""
    from talaria.cli.memory import commands

    with_host(lambda host: commands.forget(host, ids, as_json=as_json))


@memory_app.command()
def log(
    memory: Annotated[str | None, typer.Argument(metavar="[ID]", help="Only this memory's.")] = None,
    everywhere: Everywhere = False,
    limit: Limit = None,
    as_json: AsJson = False,
) -> None:
    """Show every change, use and rejection, latest last."""
    from talaria.cli.memory import commands

    with_host(lambda host: commands.log(host, memory, limit, everywhere=everywhere, as_json=as_json))
