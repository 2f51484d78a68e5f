"""`talaria skills publish`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agent.base.errors import BadRequestError
from agent.features.skills import bundle, hub_publish, hubs
from agent.features.skills.folders import SkillLocations
from agent.features.skills.library import load_library
from talaria.cli.skills.common import confirm, print_lines
from talaria.terminal.command_runner import DONE
from talaria.terminal.output import print_warning


@dataclass(frozen=True)
class PublishOptions:
    branch: str | None
    message: str | None
    included: Sequence[str]  # These files are published even though they look secret.
    yes: bool


def publish_skill(locations: SkillLocations, name: str, hub_name: str, options: PublishOptions) -> int:
    """Show how a skill differs from the hub's copy, and once the user agrees, copy or push it there."""
    skill = load_library(locations).skill(name)
    address = hubs.resolve_hub_address(hub_name, locations)
    if Path(address).is_relative_to(skill.folder):
        raise BadRequestError("That folder is the skill's own. Give a hub.")
    files, left_out = hub_publish.publishable_files(skill, locations, options.included)

    print_warning(f"reading {address}")
    with hub_publish.open_for_publishing(address, options.branch, locations) as (hub, target_ref):
        path_in_hub = hub_publish.path_in_hub(skill.name, hub)
        old, _ = hub.files(path_in_hub)
        # A file that is left out stays as the hub has it.
        new = {path: file for path, file in old.items() if path in left_out} | files
        for path, reason in sorted(left_out.items()):
            print_lines(f"Left out: {path} ({reason})")
        if new == old:
            print_lines(f"The hub has {skill.name} as it is here.")
            return DONE
        print_lines(bundle.describe_difference(old, new))

        if hub.git is None:
            destination = Path(address, path_in_hub)
            confirm(f"Copy this to {destination}?", yes=options.yes)
            hub_publish.copy_to_folder_hub(skill.name, hub, path_in_hub, old, new, locations)
            reminder = " Commit it there." if Path(address, ".git").exists() else ""
            print_lines(f"Copied {skill.name} to {destination}.{reminder}")
            return DONE

        verb = "Update" if old else "Add"
        message = options.message or f"{verb} the skill {skill.name}"
        commit = hub_publish.commit_skill(hub.git, hub.commit, path_in_hub, old, new, message)
        branch = target_ref.removeprefix("refs/heads/")
        confirm(f"Push this, as {path_in_hub or '.'}/, to the branch {branch} of {address}?", yes=options.yes)
        hub_publish.push(hub.git, address, commit, target_ref)
    print_lines(f"Published {skill.name} as commit {commit}.")
    return DONE
