"""`talaria skills list`, `remove`, `versions` and `restore`."""

from agent.base.errors import BadRequestError
from agent.features.skills import bundle
from agent.features.skills.bundle import SkillError
from agent.features.skills.document import is_main_file, normalize_name, shorten
from agent.features.skills.folders import SkillLocations, real_path
from agent.features.skills.library import Skill, load_library, sorted_entries
from agent.features.skills.pins import Pin, digests
from agent.features.skills.versions import VersionStore
from talaria.cli.skills.common import confirm, require_user, show, show_rows, warn
from talaria.terminal.command_runner import DONE, FAILED


def list_skills(site: SkillLocations, *, as_json: bool) -> int:
    library, rows, lines = load_library(site), [], []
    found = {**library.skills, **library.commands}
    width = max(map(len, found), default=0)
    for name, skill in sorted(found.items()):
        document, shelf = skill.document, skill.source
        try:
            origin = _origin(skill)
        except (SkillError, OSError) as error:
            origin = {}
            warn(str(error))
        about = {"name": name, "kind": shelf.kind, "scope": shelf.scope, "description": document.description}
        rows.append({**about, "path": str(skill.path), "hub": None, "commit": None, "edited": None, **origin})
        lines.append(f"{name:<{width}}  {shelf.scope:<8}{shelf.kind:<8}{shorten(document.description, 100)}")
        if origin:
            commit = f" at {str(origin['commit'])[:12]}" * bool(origin["commit"])
            lines.append(f"{'':<{width}}  from {origin['hub']}{commit}{', edited' * bool(origin['edited'])}")
    none = f"There are no skills. Put one in {site.folder_for_new_skills('user')}, or run `talaria skills install`."
    show_rows(rows, lines, none, as_json=as_json)
    for fault in library.problems:
        warn(f"left out: {fault}")
    return FAILED if library.problems else DONE


def _origin(skill: Skill) -> dict[str, object]:
    if skill.source.kind != "skill" or not (pin := Pin.read(skill.folder)):
        return {}
    return {
        "hub": pin.hub,
        "commit": pin.commit,
        "edited": digests(bundle.read_bundle(skill.folder)) != pin.files,
    }


def remove(site: SkillLocations, name: str, *, yes: bool) -> int:
    require_user(site.environ)
    library, name = load_library(site), normalize_name(name)
    unloaded = [site.folder_for_new_skills(scope) / name for scope in ("user", "project") if name]
    unloaded = [
        f for f in unloaded if f.is_dir() and any(is_main_file(entry.name) for entry in sorted_entries(f))
    ]
    folder = unloaded[0] if unloaded and name not in library.skills else library.skill(name).path.parent
    confirm(f"Remove {folder}?", yes=yes)
    if folder.is_symlink():
        target = real_path(folder)
        folder.unlink()
        show(f"Removed the link {folder}. The skill itself is still in {target}.")
    else:
        VersionStore(site.home, name).remove(real_path(folder))
        show(f"Removed {folder}. `talaria skills restore {name}` brings it back.")
    return DONE


def list_versions(site: SkillLocations, name: str, *, as_json: bool) -> int:
    versions = VersionStore(site.home, normalize_name(name))
    found = versions.all()
    rows = [{**each.model_dump(mode="json"), "kept_in": str(versions.folder_of(each))} for each in found]
    lines = [f"{each.number:>3}  {each.time}  before {each.before:<9} {each.folder}" for each in found]
    show_rows(rows, lines, "No earlier version of it is kept.", as_json=as_json)
    return DONE


def restore(site: SkillLocations, name: str, number: int | None, *, yes: bool) -> int:
    require_user(site.environ)
    versions = VersionStore(site.home, name := normalize_name(name))
    if number is None:  # and not one of another project's skill, or of a hub's copy
        folders = [real_path(shelf.folder) for shelf in site.source_folders()]
        folders += [skill.folder for skill in load_library(site).skills.values()]
        fitting = [each for each in versions.all() if any(map(each.folder.is_relative_to, folders))]
    else:
        fitting = [each for each in versions.all() if each.number == number]
    if not fitting:
        raise BadRequestError(f"There is no such version. `talaria skills versions {name}` lists them.")
    version = fitting[-1]
    folder, kept = version.folder, versions.folder_of(version)
    if real_path(folder) != folder or not kept.is_dir():
        raise SkillError(f"{folder} lies behind a link now, or the version's files in {kept} are gone.")
    show(
        bundle.describe_difference(bundle.read_bundle(folder), bundle.read_bundle(kept))
        or "Its files are the same."
    )
    confirm(f"Restore version {version.number} to {folder}?", yes=yes)
    with versions.replacing(folder, "restore", start=kept):
        pass
    show(f"Restored version {version.number} of {name}.")
    return DONE
