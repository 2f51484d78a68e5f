"""The arguments of `talaria skills`."""

from typing import Annotated

import typer

from talaria.cli.options import AsJson
from talaria.terminal.command_runner import with_host

skills_app = typer.Typer(help="List, install, publish and review skills.", no_args_is_help=True)

_HUB_HELP = "A git URL, a folder, or a name from skills.hubs."

SkillName = Annotated[str, typer.Argument(metavar="NAME", help="The skill's name.")]
HubName = Annotated[str, typer.Argument(metavar="HUB", help=_HUB_HELP)]
Ref = Annotated[str | None, typer.Option(help="Read the hub at this branch, tag or full commit id.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do it without asking.")]


@skills_app.command("list")
def list_skills(
    hub: Annotated[str | None, typer.Argument(metavar="[HUB]", help=_HUB_HELP)] = None,
    ref: Ref = None,
    *,
    as_json: AsJson = False,
) -> None:
    """List the skills and command files for this folder, or the skills in a hub."""
    from talaria.cli.skills import hubs, local
    from talaria.cli.skills.common import with_skill_locations

    if hub is None:
        with_skill_locations(lambda locations: local.list_skills(locations, as_json=as_json))
    with_skill_locations(lambda locations: hubs.list_hub(locations, hub, ref, as_json=as_json))


@skills_app.command()
def install(
    hub: HubName,
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="The skills to install, if the hub has more than one."),
    ] = None,
    *,
    install_all: Annotated[bool, typer.Option("--all", help="Install every skill in the hub.")] = False,
    ref: Ref = None,
    project: Annotated[bool, typer.Option("--project", help="Install for this project only.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace a skill that is there already.")] = False,
    yes: Yes = False,
) -> None:
    """Show skills from a hub, and install them at its present commit."""
    from talaria.cli.skills.common import with_skill_locations
    from talaria.cli.skills.install import InstallOptions, install_skills

    options = InstallOptions(
        names or [], ref, install_all=install_all, in_project=project, force=force, yes=yes
    )
    with_skill_locations(lambda locations: install_skills(locations, hub, options))


@skills_app.command()
def update(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="The skills to update. By default all that came from hubs."),
    ] = None,
    ref: Ref = None,
    *,
    force: Annotated[
        bool, typer.Option("--force", help="Where your edits conflict with the hub's, take the hub's.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Show what has changed in the hubs of installed skills, and take it. Your edits are kept."""
    from talaria.cli.skills.common import with_skill_locations
    from talaria.cli.skills.update import UpdateOptions, update_skills

    options = UpdateOptions(names or [], ref, force=force, yes=yes)
    with_skill_locations(lambda locations: update_skills(locations, options))


@skills_app.command()
def remove(name: SkillName, *, yes: Yes = False) -> None:
    """Remove a skill. It is kept as a version."""
    from talaria.cli.skills.common import with_skill_locations
    from talaria.cli.skills.local import remove_skill

    with_skill_locations(lambda locations: remove_skill(locations, name, yes=yes))


@skills_app.command()
def publish(
    name: SkillName,
    hub: HubName,
    branch: Annotated[str | None, typer.Option(help="Push to this branch, not the default one.")] = None,
    message: Annotated[str | None, typer.Option("--message", "-m", help="The commit's message.")] = None,
    include: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Publish this file even though it looks secret.")
    ] = None,
    *,
    yes: Yes = False,
) -> None:
    """Show a skill's files, and copy them into a hub folder or push them to a hub repository."""
    from talaria.cli.skills.common import with_skill_locations
    from talaria.cli.skills.publish import PublishOptions, publish_skill

    options = PublishOptions(branch, message, include or [], yes=yes)
    with_skill_locations(lambda locations: publish_skill(locations, name, hub, options))


@skills_app.command()
def versions(name: SkillName, *, as_json: AsJson = False) -> None:
    """List the earlier versions of a skill."""
    from talaria.cli.skills.common import with_skill_locations
    from talaria.cli.skills.local import list_versions

    with_skill_locations(lambda locations: list_versions(locations, name, as_json=as_json))


@skills_app.command()
def restore(
    name: SkillName,
    version: Annotated[
        int | None, typer.Argument(help="The version's number. By default the latest.")
    ] = None,
    *,
    yes: Yes = False,
) -> None:
    """Bring back an earlier version of a skill. The present one is kept."""
    from talaria.cli.skills.common import with_skill_locations
    from talaria.cli.skills.local import restore_version

    with_skill_locations(lambda locations: restore_version(locations, name, version, yes=yes))


@skills_app.command()
def review(
    approve: Annotated[list[str] | None, typer.Option(metavar="ID", help="Approve this proposal.")] = None,
    reject: Annotated[list[str] | None, typer.Option(metavar="ID", help="Reject this proposal.")] = None,
    *,
    as_json: AsJson = False,
) -> None:
    """Approve or reject the changes to skills that the agent proposed while nobody could be asked."""
    from talaria.cli.skills.review import review

    with_host(lambda host: review(host, approve or [], reject or [], as_json=as_json))
