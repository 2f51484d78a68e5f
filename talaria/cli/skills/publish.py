"""`talaria skills publish`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agent.base.errors import BadRequestError
from agent.features.skills import bundle, hub_publish, hubs
from agent.features.skills.folders import SkillLocations
from agent.features.skills.library import load_library
from talaria.cli.skills.common import confirm, show, warn
from talaria.terminal.command_runner import DONE


@dataclass(frozen=True)
class Terms:
    branch: str | None
    message: str | None
    included: Sequence[str]
    yes: bool


def publish(site: SkillLocations, name: str, given: str, terms: Terms) -> int:
    skill, address = load_library(site).skill(name), hubs.resolve_hub_address(given, site)
    if Path(address).is_relative_to(skill.folder):
        raise BadRequestError("That folder is the skill's own. Give a hub.")
    files, left_out = hub_publish.publishable_files(skill, site, terms.included)
    warn(f"reading {address}")
    with hub_publish.open_for_publishing(address, terms.branch, site) as (hub, target):
        place = hub_publish.path_in_hub(skill.name, hub)
        old = hub.files(place)[0]
        new = {**{name: file for name, file in old.items() if name in left_out}, **files}
        for each, why in sorted(left_out.items()):
            show(f"Left out: {each} ({why})")
        if new == old:
            show(f"The hub has {skill.name} as it is here.")
            return DONE
        show(bundle.describe_difference(old, new))
        if hub.git is None:
            confirm(f"Copy this to {Path(address, place)}?", yes=terms.yes)
            hub_publish.copy_to_folder_hub(skill.name, hub, place, old, new, site)
            remark = " Commit it there." * Path(address, ".git").exists()
            show(f"Copied {skill.name} to {Path(address, place)}.{remark}")
            return DONE
        message = terms.message or f"{'Update' if old else 'Add'} the skill {skill.name}"
        commit = hub_publish.commit_skill(hub.git, hub.commit, place, old, new, message)
        branch = target.removeprefix("refs/heads/")
        confirm(f"Push this, as {place or '.'}/, to the branch {branch} of {address}?", yes=terms.yes)
        hub_publish.push(hub.git, address, commit, target)
    show(f"Published {skill.name} as commit {commit}.")
    return DONE
