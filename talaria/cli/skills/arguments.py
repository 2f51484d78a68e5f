"""The `talaria skills` subcommands."""

from typing import Annotated

import typer

from talaria.cli.ledger.arguments import AsJson
from talaria.terminal.command_runner import with_host

skills_app = typer.Typer(help="List, install, publish and review skills.", no_args_is_help=True)

_HUB = "A git URL, a folder, or a name from skills.hubs."
Name = Annotated[str, typer.Argument(metavar="NAME")]
Names = Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", show_default=False)]
Hub = Annotated[str, typer.Argument(metavar="HUB", help=_HUB)]
Ref = Annotated[str | None, typer.Option(help="A branch, a tag or a full commit id.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do it without asking.")]


@skills_app.command("list")
def list_skills(
    hub: Annotated[str | None, typer.Argument(metavar="[HUB]", help=_HUB)] = None,
    ref: Ref = None,
    as_json: AsJson = False,
) -> None:
    """List the skills and command files for this folder, or the skills in a hub."""
    from talaria.cli.skills import common, hubs, local

    if hub is None:
        common.at_site(lambda site: local.list_skills(site, as_json=as_json))
    common.at_site(lambda site: hubs.list_hub(site, hub, ref, as_json=as_json))


@skills_app.command()
def install(
    hub: Hub,
    names: Names = None,
    every: Annotated[bool, typer.Option("--all", help="Install every skill in the hub.")] = False,
    ref: Ref = None,
    project: Annotated[bool, typer.Option("--project", help="Install for this project only.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace one that is there already.")] = False,
    yes: Yes = False,
) -> None:
    """Show skills from a hub, and install them at its present commit."""
    from talaria.cli.skills import common, hubs

    wish = hubs.Wish(names or [], ref, force=force, yes=yes)
    common.at_site(lambda site: hubs.install(site, hub, wish, every=every, in_project=project))


@skills_app.command()
def update(
    names: Names = None,
    ref: Ref = None,
    force: Annotated[bool, typer.Option("--force", help="Where your edits clash, take the hub's.")] = False,
    yes: Yes = False,
) -> None:
    """Show what has changed in the hubs of installed skills, and take it. Your edits are kept."""
    from talaria.cli.skills import common, hubs

    wish = hubs.Wish(names or [], ref, force=force, yes=yes)
    common.at_site(lambda site: hubs.update(site, wish))


@skills_app.command()
def remove(name: Name, yes: Yes = False) -> None:
    """Remove a skill. It is kept as a version."""
    from talaria.cli.skills import common, local

    common.at_site(lambda site: local.remove(site, name, yes=yes))


@skills_app.command()
def publish(
    name: Name,
    hub: Hub,
    branch: Annotated[str | None, typer.Option(help="Push to this branch, not the default one.")] = None,
    message: Annotated[str | None, typer.Option("--message", "-m", help="For the commit.")] = None,
    include: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Publish it, though it looks secret.")
    ] = None,
    yes: Yes = False,
) -> None:
    """Show a skill's files, and copy them into a hub folder or push them to a hub repository."""
    from talaria.cli.skills import common
    from talaria.cli.skills.publish import Terms, publish

    terms = Terms(branch, message, include or [], yes=yes)
    common.at_site(lambda site: publish(site, name, hub, terms))


@skills_app.command()
def versions(name: Name, as_json: AsJson = False) -> None:
    """List the earlier versions of a skill."""
    from talaria.cli.skills import common, local

    common.at_site(lambda site: local.list_versions(site, name, as_json=as_json))


@skills_app.command()
def restore(
    name: Name,
    version: Annotated[int | None, typer.Argument(help="The latest, if none is given.")] = None,
    yes: Yes = False,
) -> None:
    """Bring back an earlier version of a skill. The present one is kept."""
    from talaria.cli.skills import common, local

    common.at_site(lambda site: local.restore(site, name, version, yes=yes))


@skills_app.command()
def review(
    approve: Annotated[list[str] | None, typer.Option(metavar="ID", help="Approve this one.")] = None,
    reject: Annotated[list[str] | None, typer.Option(metavar="ID", help="Reject this one.")] = None,
    as_json: AsJson = False,
) -> None:
    """Go through the agent's proposals that nobody could be asked about."""
    from talaria.cli.skills.review import review

    with_host(lambda host: review(host, approve or [], reject or [], as_json=as_json))
