"""`talaria skills update`. A skill's pin records the hub and commit that it was installed from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from agent.base.errors import AgentError, BadRequestError
from agent.features.skills import bundle
from agent.features.skills.bundle import PIN_FILE_NAME, Bundle, SkillError
from agent.features.skills.folders import SkillLocations
from agent.features.skills.hubs import Hub, HubSkill
from agent.features.skills.library import Skill, load_library
from agent.features.skills.pins import Pin, merge_update
from agent.features.skills.versions import VersionStore
from agent.services.review.skills import require_user_for_skills
from talaria.cli.skills.common import confirm, print_lines
from talaria.cli.skills.hubs import HubOpener, hub_opener
from talaria.terminal.command_runner import DONE, FAILED
from talaria.terminal.output import print_status, print_warning

_MAX_LISTED_PROBLEMS = 3


@dataclass(frozen=True)
class UpdateOptions:
    names: Sequence[str]
    ref: str | None
    force: bool
    yes: bool


def update_skills(locations: SkillLocations, options: UpdateOptions) -> int:
    """Update each skill in turn. One that fails is reported, and does not stop the others."""
    require_user_for_skills(locations.environ)
    if options.ref and not options.names:
        raise BadRequestError("With --ref, name the skills to update.")
    skills = _skills_to_update(locations, options.names)
    if not skills:
        print_status("There is nothing to update.")

    code = DONE
    with hub_opener(locations) as open_hub:
        for skill in skills:
            try:
                _update_skill(locations, skill, options, open_hub)
            except (AgentError, OSError) as error:
                print_warning(f"{skill.name}: {error}")
                code = FAILED
    return code


def _skills_to_update(locations: SkillLocations, names: Sequence[str]) -> list[Skill]:
    """The named skills, or else all that came from a hub."""
    library = load_library(locations)
    if names:
        return [library.skill(name) for name in names]

    skills = []
    for skill in library.skills.values():
        if not (skill.folder / PIN_FILE_NAME).exists():
            continue
        if skill.source.scope == "user" or locations.is_trusted:
            skills.append(skill)
        else:  # A cloned project's pins name addresses that the user never chose.
            print_warning(f"{skill.name} is skipped, as the project is not trusted. Name it to update it.")
    return skills


def _update_skill(
    locations: SkillLocations, skill: Skill, options: UpdateOptions, open_hub: HubOpener
) -> None:
    """Merge the hub's changes with the user's edits, show the result, and write it once the user agrees."""
    pin = Pin.read(skill.folder)
    if not pin:
        raise SkillError("It was not installed from a hub.")
    ref = options.ref or pin.ref
    hub = open_hub(pin.hub, ref)
    offer = _find_offer(hub, pin, skill.name)

    hub_files, left_out = hub.files(offer.path)
    local_files = bundle.read_bundle(skill.folder)
    new_pin = Pin.for_install(hub, offer, ref, hub_files)
    get_base = cache(lambda: _files_as_installed(pin, open_hub))
    new_files, conflicts = merge_update(pin, local_files, hub_files, get_base, locations)
    if new_pin.files == pin.files and ref == pin.ref:
        print_lines(f"{skill.name} is up to date.")
        return

    commits = f", {(pin.commit or 'none')[:12]} -> {hub.commit}" if hub.commit else ""
    difference = bundle.describe_difference(local_files, new_files) or "No file changes."
    print_lines(f"{skill.name} from {hub.address}{commits}", difference)
    for name in left_out:
        print_lines(f"Left out: {name}")
    if conflicts and not options.force:
        raise SkillError(
            f"Your edits to {', '.join(conflicts)} clash with the hub's, so nothing was changed. "
            "--force takes the hub's, and keeps yours as a version."
        )
    confirm(f"Update {skill.name}?", yes=options.yes)

    with VersionStore(locations.home, skill.name).replacing(skill.folder, "update") as draft:
        if bundle.read_bundle(draft) != local_files:
            raise SkillError("It was edited meanwhile, so nothing was changed. Update it again.")
        bundle.apply_changes(draft, local_files, new_files)
        new_pin.write(draft)
    print_lines(f"Updated {skill.name}. `talaria skills restore {skill.name}` takes that back.")


def _find_offer(hub: Hub, pin: Pin, name: str) -> HubSkill:
    """Find the skill in its hub: at the path that it was installed from, or else by its name."""
    offers, problems = hub.skills()
    for offer in offers.values():
        if offer.path == pin.path:
            return offer
    if name in offers:
        return offers[name]
    raise SkillError(" ".join([f"{hub.address} no longer has it.", *problems[:_MAX_LISTED_PROBLEMS]]))


def _files_as_installed(pin: Pin, open_hub: HubOpener) -> Bundle:
    """The skill's files at the pinned commit, which a merge starts from. Empty if they cannot be fetched."""
    if not pin.commit:
        return {}
    try:
        files, _ = open_hub(pin.hub, pin.commit).files(pin.path)
    except SkillError as error:
        print_warning(
            f"The pinned commit cannot be fetched, so edits within a file cannot be merged. {error}"
        )
        return {}
    return files
