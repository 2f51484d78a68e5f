"""`talaria skills install`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agent.base.errors import BadRequestError
from agent.features.skills import bundle
from agent.features.skills.bundle import Bundle, SkillError
from agent.features.skills.document import normalize_name
from agent.features.skills.folders import SkillLocations, real_path
from agent.features.skills.hubs import Hub, HubSkill
from agent.features.skills.library import load_library
from agent.features.skills.pins import Pin
from agent.features.skills.versions import VersionStore
from agent.services.review.skills import require_user_for_skills
from talaria.cli.skills.common import confirm, print_lines
from talaria.cli.skills.hubs import hub_opener, read_offers
from talaria.terminal.command_runner import DONE
from talaria.terminal.output import print_warning


@dataclass(frozen=True)
class InstallOptions:
    names: Sequence[str]
    ref: str | None
    install_all: bool
    in_project: bool
    force: bool
    yes: bool


@dataclass(frozen=True)
class _FetchedSkill:
    offer: HubSkill
    files: Bundle
    left_out: Sequence[str]
    destination: Path


def install_skills(locations: SkillLocations, hub_name: str, options: InstallOptions) -> int:
    """Fetch skills from a hub, show them, and install them once the user agrees."""
    require_user_for_skills(locations.environ)
    parent = _install_folder(locations, in_project=options.in_project)
    skills = []
    with hub_opener(locations) as open_hub:
        hub = open_hub(hub_name, options.ref)
        for offer in _choose_offers(hub, options):
            files, left_out = hub.files(offer.path)
            skills.append(_FetchedSkill(offer, files, left_out, parent / offer.name))
    for skill in skills:
        _check_destination(skill.destination, force=options.force)

    print_lines(f"From {hub.address} at commit {hub.commit}" if hub.commit else f"From {hub.address}")
    for skill in skills:
        _show_skill(skill)
    confirm(f"Install {', '.join(skill.offer.name for skill in skills)}?", yes=options.yes)

    for skill in skills:
        with VersionStore(locations.home, skill.offer.name).replacing(skill.destination, "install") as draft:
            bundle.apply_changes(draft, bundle.read_bundle(draft), skill.files)
            Pin.for_install(hub, skill.offer, options.ref, skill.files).write(draft)
        print_lines(f"Installed {skill.offer.name}.")
    _warn_of_unused(locations, skills)
    return DONE


def _install_folder(locations: SkillLocations, *, in_project: bool) -> Path:
    """The real folder that holds the user's or the project's skills."""
    folder = locations.folder_for_new_skills("project" if in_project else "user")
    resolved = real_path(folder)
    if in_project and not locations.is_trusted and not resolved.is_relative_to(real_path(locations.project)):
        raise SkillError(f"{folder} links out of the project, so nothing is put there.")
    return resolved


def _choose_offers(hub: Hub, options: InstallOptions) -> list[HubSkill]:
    """The hub's skills that the user named, or else all of them, if --all was given or there is only one."""
    offers = read_offers(hub)
    if not offers:
        where = " in that commit" if hub.commit else ""
        raise SkillError(f"{hub.address} has no SKILL.md{where} that loads.")

    available = ", ".join(sorted(offers))
    if not options.names:
        if len(offers) > 1 and not options.install_all:
            raise BadRequestError(f"The hub has {available}. Name those that you want, or pass --all.")
        return list(offers.values())

    for name in options.names:
        if normalize_name(name) not in offers:
            raise BadRequestError(f"The hub has no skill {name!r}. It has {available}.")
    unique_names = dict.fromkeys(normalize_name(name) for name in options.names)
    return [offers[name] for name in unique_names]


def _check_destination(folder: Path, *, force: bool) -> None:
    if folder.is_symlink():
        raise SkillError(f"{folder} is a link. Remove it first.")
    if folder.exists() and not force:
        raise SkillError(f"{folder} is there already. Use `talaria skills update`, or pass --force.")


def _show_skill(skill: _FetchedSkill) -> None:
    """Print a skill's description, where it will go, and its files."""
    destination = f"  Into {skill.destination}"
    if skill.destination.exists():
        destination += ", in place of what is there, which is kept as a version"
    print_lines("", f"{skill.offer.name}: {skill.offer.document.description}", destination)

    for name, file in sorted(skill.files.items()):
        mark = "  (script)" if bundle.is_script(name, file) else ""
        print_lines(f"  {len(file.data):>10,}  {name}{mark}")
    for name in skill.left_out:
        print_lines(f"  Left out: {name}")


def _warn_of_unused(locations: SkillLocations, installed: Sequence[_FetchedSkill]) -> None:
    """Warn of each installed skill that a session in this folder would not load."""
    loaded = load_library(locations).skills
    for skill in installed:
        name = skill.offer.name
        if name not in loaded or loaded[name].folder != skill.destination:
            print_warning(f"{name} is not in use here: another has its name, or skills.off names it.")
