"""`talaria skills install` and `update`, and the listing of a hub."""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from agent.base.errors import AgentError, BadRequestError
from agent.features.skills import bundle, hubs
from agent.features.skills.bundle import PIN, Bundle, SkillError
from agent.features.skills.document import as_name, shortened
from agent.features.skills.folders import SkillLocations, real
from agent.features.skills.hubs import Hub, Offer
from agent.features.skills.library import Skill, load
from agent.features.skills.pins import Pin, merged
from agent.features.skills.versions import Versions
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
    lines = [f"{name:<{width}}  {shortened(offer.document.description, 100)}" for name, offer in offers]
    show_rows(rows, lines, "The hub has no skills.", as_json=as_json)
    return DONE


def install(site: SkillLocations, given: str, wish: Wish, *, every: bool, in_project: bool) -> int:
    require_user(site.environ)
    shelf = real(site.own_folder("project" if in_project else "user"))
    if in_project and not site.is_trusted and not shelf.is_relative_to(real(site.project)):
        raise SkillError(f"{site.own_folder('project')} links out of the project, so nothing is put there.")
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
        with Versions(site.home, offer.name).replacing(shelf / offer.name, "install") as draft:
            bundle.change(draft, bundle.read(draft), files)
            Pin.of(hub, offer, wish.ref, files).write(draft)
        show(f"Installed {offer.name}.")
    skills = load(site).skills
    for name in (offer.name for offer, _, _ in chosen):
        if name not in skills or skills[name].folder != shelf / name:
            warn(f"{name} is not in use here: another has its name, or skills.off names it.")
    return DONE


def update(site: SkillLocations, wish: Wish) -> int:
    require_user(site.environ)
    library, code = load(site), DONE
    if wish.ref and not wish.names:
        raise BadRequestError("With --ref, name the skills to update.")
    # A cloned project's pins name addresses that the user never chose.
    usual = [s for s in library.skills.values() if s.shelf.scope == "user" or site.is_trusted]
    skills = [*map(library.skill, wish.names)] or [s for s in usual if (s.folder / PIN).exists()]
    for skill in library.skills.values() if not wish.names else ():
        if skill not in usual and (skill.folder / PIN).exists():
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
    offers, faults = hub.offers()
    if not (offer := next((o for o in offers.values() if o.path == pin.path), offers.get(skill.name))):
        raise SkillError(" ".join([f"{hub.address} no longer has it.", *faults[:3]]))
    (theirs, left_out), ours = hub.files(offer.path), bundle.read(skill.folder)
    new_pin = Pin.of(hub, offer, ref, theirs)
    files, clashes = merged(pin, ours, theirs, cache(lambda: _as_pinned(pin, opener)), site)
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
    with Versions(site.home, skill.name).replacing(skill.folder, "update") as draft:
        if bundle.read(draft) != ours:
            raise SkillError("It was edited meanwhile, so nothing was changed. Update it again.")
        bundle.change(draft, ours, files)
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
        address = hubs.address_of(given, site)
        warn(f"reading {address}")
        return stack.enter_context(hubs.opened(address, ref, site))

    return open_hub


def _offers(hub: Hub) -> dict[str, Offer]:
    offers, faults = hub.offers()
    for fault in faults:
        warn(f"left out: {fault}")
    return offers


def _choose(hub: Hub, names: Sequence[str], every: bool) -> list[Offer]:
    if not (offers := _offers(hub)):
        raise SkillError(f"{hub.address} has no SKILL.md{' in that commit' * bool(hub.commit)} that loads.")
    there_are = ", ".join(sorted(offers))
    if missing := [name for name in names if as_name(name) not in offers]:
        raise BadRequestError(f"The hub has no skill {missing[0]!r}. It has {there_are}.")
    if not names and not every and len(offers) > 1:
        raise BadRequestError(f"The hub has {there_are}. Name those that you want, or pass --all.")
    return [offers[name] for name in dict.fromkeys(map(as_name, names))] or list(offers.values())


def _show_offer(offer: Offer, files: Bundle, left_out: Sequence[str], folder: Path) -> None:
    replaces = ", in place of what is there, which is kept as a version" * folder.exists()
    show("", f"{offer.name}: {offer.document.description}", f"  Into {folder}{replaces}")
    for name, file in sorted(files.items()):
        show(f"  {len(file.data):>10,}  {name}{'  (script)' * bundle.is_script(name, file)}")
    for each in left_out:
        show(f"  Left out: {each}")
