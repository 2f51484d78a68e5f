"""The arguments of `talaria memory`."""

from typing import Annotated

import typer

from talaria.cli.options import AsJson, Limit
from talaria.terminal.command_runner import with_host

memory_app = typer.Typer(help="See and decide what the agent remembers.", no_args_is_help=True)

Everywhere = Annotated[bool, typer.Option("--all", help="Include other projects too.")]


@memory_app.command("list")
def list_memories(*, everywhere: Everywhere = False, as_json: AsJson = False) -> None:
    """List your memories and this project's, latest first."""
    from talaria.cli.memory import commands

    with_host(lambda host: commands.list_memories(host, everywhere=everywhere, as_json=as_json))


@memory_app.command()
def review(
    approve: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Approve this proposal without asking.")
    ] = None,
    reject: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Reject this proposal without asking.")
    ] = None,
    *,
    everywhere: Everywhere = False,
    as_json: AsJson = False,
) -> None:
    """Approve or reject what the agent has proposed to remember. Without a terminal, list it."""
    from talaria.cli.memory.review import decide_by_id, review_proposals

    if approve or reject:
        with_host(lambda host: decide_by_id(host, approve or [], reject or [], as_json=as_json))
    with_host(lambda host: review_proposals(host, everywhere=everywhere, as_json=as_json))


@memory_app.command()
def add(
    text: Annotated[list[str], typer.Argument(help="What to remember, or - for standard input.")],
    *,
    user: Annotated[bool, typer.Option("--user", help="Remember it in every project.")] = False,
    crew: Annotated[
        str, typer.Option(metavar="NAME", help="Remember it only for this crew, in this project.")
    ] = "",
    as_json: AsJson = False,
) -> None:
    """Remember something in later sessions."""
    from talaria.cli.memory.commands import add_memory

    if user and crew:
        raise typer.BadParameter("give --user or --crew, not both")
    with_host(lambda host: add_memory(host, " ".join(text), crew, for_all_projects=user, as_json=as_json))


@memory_app.command()
def forget(
    ids: Annotated[
        list[str], typer.Argument(metavar="ID...", help="Memories' ids, as `talaria memory list` gives them.")
    ],
    *,
    as_json: AsJson = False,
) -> None:
    """Stop using these memories. The log keeps what they said."""
    from talaria.cli.memory.commands import forget_memories

    with_host(lambda host: forget_memories(host, ids, as_json=as_json))


@memory_app.command()
def log(
    memory: Annotated[str | None, typer.Argument(metavar="[ID]", help="Show only this memory's log.")] = None,
    *,
    everywhere: Everywhere = False,
    limit: Limit = None,
    as_json: AsJson = False,
) -> None:
    """Show every change, use and rejection, latest last."""
    from talaria.cli.memory.log import show_log

    with_host(lambda host: show_log(host, memory, limit, everywhere=everywhere, as_json=as_json))
