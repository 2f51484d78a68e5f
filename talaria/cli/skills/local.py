"""`talaria skills list`, `remove`, `versions` and `restore`."""

from agent.base.errors import BadRequestError
from agent.features.skills import bundle
from agent.features.skills.bundle import SkillError
from agent.features.skills.document import as_name, is_main, shortened
from agent.features.skills.folders import SkillLocations, real
from agent.features.skills.library import Skill, listing, load
from agent.features.skills.pins import Pin, digests
from agent.features.skills.versions import Versions
from talaria.cli.skills.common import confirm, require_user, show, show_rows, warn
from talaria.terminal.command_runner import DONE, FAILED


def list_skills(site: SkillLocations, *, as_json: bool) -> int:
    library, rows, lines = load(site), [], []
    found = {**library.skills, **library.commands}
    width = max(map(len, found), default=0)
    for name, skill in sorted(found.items()):
        document, shelf = skill.document, skill.shelf
        try:
            origin = _origin(skill)
        except (SkillError, OSError) as error:
            origin = {}
            warn(str(error))
        about = {"name": name, "kind": shelf.kind, "scope": shelf.scope, "description": document.description}
        rows.append({**about, "path": str(skill.path), "hub": None, "commit": None, "edited": None, **origin})
        lines.append(
            f"{name:<{width}}  {shelf.scope:<8}{shelf.kind:<8}{shortened(document.description, 100)}"
        )
        if origin:
            commit = f" at {str(origin['commit'])[:12]}" * bool(origin["commit"])
            lines.append(f"{'':<{width}}  from {origin['hub']}{commit}{', edited' * bool(origin['edited'])}")
    none = f"There are no skills. Put one in {site.own_folder('user')}, or run `talaria skills install`."
    show_rows(rows, lines, none, as_json=as_json)
    for fault in library.faults:
        warn(f"left out: {fault}")
    return FAILED if library.faults else DONE


def _origin(skill: Skill) -> dict[str, object]:
    if skill.shelf.kind != "skill" or not (pin := Pin.read(skill.folder)):
        return {}
    return {"hub": pin.hub, "commit": pin.commit, "edited": digests(bundle.read(skill.folder)) != pin.files}


def remove(site: SkillLocations, name: str, *, yes: bool) -> int:
    require_user(site.environ)
    library, name = load(site), as_name(name)
    unloaded = [site.own_folder(scope) / name for scope in ("user", "project") if name]
    unloaded = [f for f in unloaded if f.is_dir() and any(is_main(entry.name) for entry in listing(f))]
    folder = unloaded[0] if unloaded and name not in library.skills else library.skill(name).path.parent
    confirm(f"Remove {folder}?", yes=yes)
    if folder.is_symlink():
        target = real(folder)
        folder.unlink()
        show(f"Removed the link {folder}. The skill itself is still in {target}.")
    else:
        Versions(site.home, name).remove(real(folder))
        show(f"Removed {folder}. `talaria skills restore {name}` brings it back.")
    return DONE


def list_versions(site: SkillLocations, name: str, *, as_json: bool) -> int:
    versions = Versions(site.home, as_name(name))
    found = versions.all()
    rows = [{**each.model_dump(mode="json"), "kept_in": str(versions.files_of(each))} for each in found]
    lines = [f"{each.number:>3}  {each.time}  before {each.before:<9} {each.folder}" for each in found]
    show_rows(rows, lines, "No earlier version of it is kept.", as_json=as_json)
    return DONE


def restore(site: SkillLocations, name: str, number: int | None, *, yes: bool) -> int:
    require_user(site.environ)
    versions = Versions(site.home, name := as_name(name))
    if number is None:  # and not one of another project's skill, or of a hub's copy
        folders = [real(shelf.folder) for shelf in site.shelves()]
        folders += [skill.folder for skill in load(site).skills.values()]
        fitting = [each for each in versions.all() if any(map(each.folder.is_relative_to, folders))]
    else:
        fitting = [each for each in versions.all() if each.number == number]
    if not fitting:
        raise BadRequestError(f"There is no such version. `talaria skills versions {name}` lists them.")
    version = fitting[-1]
    folder, kept = version.folder, versions.files_of(version)
    if real(folder) != folder or not kept.is_dir():
        raise SkillError(f"{folder} lies behind a link now, or the version's files in {kept} are gone.")
    show(bundle.describe_difference(bundle.read(folder), bundle.read(kept)) or "Its files are the same.")
    confirm(f"Restore version {version.number} to {folder}?", yes=yes)
    with versions.replacing(folder, "restore", start=kept):
        pass
    show(f"Restored version {version.number} of {name}.")
    return DONE
