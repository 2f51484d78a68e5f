"""`talaria skills install` and `update`, and the listing of a hub."""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from agent.base.errors import AgentError, BadRequestError
from agent.features.skills import bundle, hubs
from agent.features.skills.bundle import PIN_FILE_NAME, Bundle, SkillError
from agent.features.skills.document import normalize_name, shorten
from agent.features.skills.folders import SkillLocations, real_path
from agent.features.skills.hubs import Hub, HubSkill
from agent.features.skills.library import Skill, load_library
from agent.features.skills.pins import Pin, merge_update
from agent.features.skills.versions import VersionStore
from talaria.cli.skills.common import confirm, require_user, show, show_rows, warn
from talaria.terminal.command_runner import DONE, FAILED

Opener = Callable[[str, str | None], Hub]


@dataclass(frozen=True)
class Wish:
    names: Sequence[str]
    ref: str | None
    force: bool
    yes: bool


def list_hub(site: SkillLocations, given: str, ref: str | None, *, as_json: bool) -> int:
    with ExitStack() as stack:
        hub = _opener(site, stack)(given, ref)
        offers = sorted(_offers(hub).items())
    rows = [
        {"name": name, "description": offer.document.description, "path": offer.path, "commit": hub.commit}
        for name, offer in offers
    ]
    width = max((len(name) for name, _ in offers), default=0)
    lines = [f"{name:<{width}}  {shorten(offer.document.description, 100)}" for name, offer in offers]
    show_rows(rows, lines, "The hub has no skills.", as_json=as_json)
    return DONE


def install(site: SkillLocations, given: str, wish: Wish, *, every: bool, in_project: bool) -> int:
    require_user(site.environ)
    shelf = real_path(site.folder_for_new_skills("project" if in_project else "user"))
    if in_project and not site.is_trusted and not shelf.is_relative_to(real_path(site.project)):
        raise SkillError(
            f"{site.folder_for_new_skills('project')} links out of the project, so nothing is put there."
        )
    with ExitStack() as stack:
        hub = _opener(site, stack)(given, wish.ref)
        chosen = [(offer, *hub.files(offer.path)) for offer in _choose(hub, wish.names, every)]
    for folder in (shelf / offer.name for offer, _, _ in chosen):
        if folder.is_symlink():
            raise SkillError(f"{folder} is a link. Remove it first.")
        if folder.exists() and not wish.force:
            raise SkillError(f"{folder} is there already. Use `talaria skills update`, or pass --force.")
    show(f"From {hub.address}" + (f" at commit {hub.commit}" if hub.commit else ""))
    for offer, files, left_out in chosen:
        _show_offer(offer, files, left_out, shelf / offer.name)
    confirm(f"Install {', '.join(offer.name for offer, _, _ in chosen)}?", yes=wish.yes)
    for offer, files, _ in chosen:
        with VersionStore(site.home, offer.name).replacing(shelf / offer.name, "install") as draft:
            bundle.apply_changes(draft, bundle.read_bundle(draft), files)
            Pin.for_install(hub, offer, wish.ref, files).write(draft)
        show(f"Installed {offer.name}.")
    skills = load_library(site).skills
    for name in (offer.name for offer, _, _ in chosen):
        if name not in skills or skills[name].folder != shelf / name:
            warn(f"{name} is not in use here: another has its name, or skills.off names it.")
    return DONE


def update(site: SkillLocations, wish: Wish) -> int:
    require_user(site.environ)
    library, code = load_library(site), DONE
    if wish.ref and not wish.names:
        raise BadRequestError("With --ref, name the skills to update.")
    # A cloned project's pins name addresses that the user never chose.
    usual = [s for s in library.skills.values() if s.source.scope == "user" or site.is_trusted]
    skills = [*map(library.skill, wish.names)] or [s for s in usual if (s.folder / PIN_FILE_NAME).exists()]
    for skill in library.skills.values() if not wish.names else ():
        if skill not in usual and (skill.folder / PIN_FILE_NAME).exists():
            warn(f"{skill.name} is skipped, as the project is not trusted. Name it to update it.")
    if not skills:
        print("There is nothing to update.", file=sys.stderr)
    with ExitStack() as stack:
        opener = _opener(site, stack)
        for skill in skills:
            try:
                _update(site, skill, wish, opener)
            except (AgentError, OSError) as error:
                warn(f"{skill.name}: {error}")
                code = FAILED
    return code


def _update(site: SkillLocations, skill: Skill, wish: Wish, opener: Opener) -> None:
    if not (pin := Pin.read(skill.folder)):
        raise SkillError("It was not installed from a hub.")
    hub = opener(pin.hub, ref := wish.ref or pin.ref)
    offers, faults = hub.skills()
    if not (offer := next((o for o in offers.values() if o.path == pin.path), offers.get(skill.name))):
        raise SkillError(" ".join([f"{hub.address} no longer has it.", *faults[:3]]))
    (theirs, left_out), ours = hub.files(offer.path), bundle.read_bundle(skill.folder)
    new_pin = Pin.for_install(hub, offer, ref, theirs)
    files, clashes = merge_update(pin, ours, theirs, cache(lambda: _as_pinned(pin, opener)), site)
    if new_pin.files == pin.files and ref == pin.ref:
        show(f"{skill.name} is up to date.")
        return
    commits = f", {(pin.commit or 'none')[:12]} -> {hub.commit}" * bool(hub.commit)
    difference = bundle.describe_difference(ours, files) or "No file changes."
    show(f"{skill.name} from {hub.address}{commits}", difference, *(f"Left out: {each}" for each in left_out))
    if clashes and not wish.force:
        raise SkillError(
            f"Your edits to {', '.join(clashes)} clash with the hub's, so nothing was changed. "
            "--force takes the hub's, and keeps yours as a version."
        )
    confirm(f"Update {skill.name}?", yes=wish.yes)
    with VersionStore(site.home, skill.name).replacing(skill.folder, "update") as draft:
        if bundle.read_bundle(draft) != ours:
            raise SkillError("It was edited meanwhile, so nothing was changed. Update it again.")
        bundle.apply_changes(draft, ours, files)
        new_pin.write(draft)
    show(f"Updated {skill.name}. `talaria skills restore {skill.name}` takes that back.")


def _as_pinned(pin: Pin, opener: Opener) -> Bundle:
    try:
        return opener(pin.hub, pin.commit).files(pin.path)[0] if pin.commit else {}
    except SkillError as error:
        warn(f"The pinned commit is not to be had, so edits within a file cannot be merged. {error}")
        return {}


def _opener(site: SkillLocations, stack: ExitStack) -> Opener:
    @cache
    def open_hub(given: str, ref: str | None) -> Hub:
        address = hubs.resolve_hub_address(given, site)
        warn(f"reading {address}")
        return stack.enter_context(hubs.open_hub(address, ref, site))

    return open_hub


def _offers(hub: Hub) -> dict[str, HubSkill]:
    offers, faults = hub.skills()
    for fault in faults:
        warn(f"left out: {fault}")
    return offers


def _choose(hub: Hub, names: Sequence[str], every: bool) -> list[HubSkill]:
    if not (offers := _offers(hub)):
        raise SkillError(f"{hub.address} has no SKILL.md{' in that commit' * bool(hub.commit)} that loads.")
    there_are = ", ".join(sorted(offers))
    if missing := [name for name in names if normalize_name(name) not in offers]:
        raise BadRequestError(f"The hub has no skill {missing[0]!r}. It has {there_are}.")
    if not names and not every and len(offers) > 1:
        raise BadRequestError(f"The hub has {there_are}. Name those that you want, or pass --all.")
    return [offers[name] for name in dict.fromkeys(map(normalize_name, names))] or list(offers.values())


def _show_offer(offer: HubSkill, files: Bundle, left_out: Sequence[str], folder: Path) -> None:
    replaces = ", in place of what is there, which is kept as a version" * folder.exists()
    show("", f"{offer.name}: {offer.document.description}", f"  Into {folder}{replaces}")
    for name, file in sorted(files.items()):
        show(f"  {len(file.data):>10,}  {name}{'  (script)' * bundle.is_script(name, file)}")
    for each in left_out:
        show(f"  Left out: {each}")
