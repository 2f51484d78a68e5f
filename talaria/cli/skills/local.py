"""`talaria skills list`, `remove`, `versions` and `restore`, which need no hub."""

from pathlib import Path

from agent.base.errors import BadRequestError
from agent.features.skills import bundle
from agent.features.skills.bundle import SkillError
from agent.features.skills.document import is_main_file, normalize_name, shorten
from agent.features.skills.folders import SkillLocations, real_path, sorted_entries
from agent.features.skills.library import Skill, load_library
from agent.features.skills.pins import Pin, digests
from agent.features.skills.versions import Version, VersionStore
from agent.services.review.skills import require_user_for_skills
from talaria.cli.skills.common import MAX_DESCRIPTION_CHARS, confirm, print_lines, print_listing
from talaria.terminal.command_runner import DONE, FAILED
from talaria.terminal.output import print_warning


def list_skills(locations: SkillLocations, *, as_json: bool) -> int:
    """List the skills and command files for this folder. The exit code says whether all could be loaded."""
    library = load_library(locations)
    skills = {**library.skills, **library.commands}
    rows = [_skill_row(name, skill) for name, skill in sorted(skills.items())]

    width = max(map(len, skills), default=0)
    lines = []
    for row in rows:
        description = shorten(str(row["description"]), MAX_DESCRIPTION_CHARS)
        lines.append(f"{row['name']:<{width}}  {row['scope']:<8}{row['kind']:<8}{description}")
        if row["hub"] is not None:
            commit = f" at {str(row['commit'])[:12]}" if row["commit"] else ""
            edited = ", edited" if row["edited"] else ""
            lines.append(f"{'':<{width}}  from {row['hub']}{commit}{edited}")

    advice = f"Put one in {locations.folder_for_new_skills('user')}, or run `talaria skills install`."
    print_listing(rows, lines, f"There are no skills. {advice}", as_json=as_json)
    for problem in library.problems:
        print_warning(f"left out: {problem}")
    return FAILED if library.problems else DONE


def _skill_row(name: str, skill: Skill) -> dict[str, object]:
    """The JSON form of a skill. The last three fields are set only if it came from a hub."""
    row: dict[str, object] = {
        "name": name,
        "kind": skill.source.kind,
        "scope": skill.source.scope,
        "description": skill.document.description,
        "path": str(skill.path),
        "hub": None,
        "commit": None,
        "edited": None,
    }
    try:
        pin = Pin.read(skill.folder) if skill.source.kind == "skill" else None
        if pin:
            is_edited = digests(bundle.read_bundle(skill.folder)) != pin.files
            row.update(hub=pin.hub, commit=pin.commit, edited=is_edited)
    except (SkillError, OSError) as error:
        print_warning(str(error))
    return row


def remove_skill(locations: SkillLocations, name: str, *, yes: bool) -> int:
    """Remove a skill, keeping it as a version. If its folder is a link, only the link is removed."""
    require_user_for_skills(locations.environ)
    name = normalize_name(name)
    folder = _find_skill_folder(locations, name)
    confirm(f"Remove {folder}?", yes=yes)

    if folder.is_symlink():
        target = real_path(folder)
        folder.unlink()
        print_lines(f"Removed the link {folder}. The skill itself is still in {target}.")
    else:
        VersionStore(locations.home, name).remove(real_path(folder))
        print_lines(f"Removed {folder}. `talaria skills restore {name}` brings it back.")
    return DONE


def _find_skill_folder(locations: SkillLocations, name: str) -> Path:
    """The folder of the named skill, even if the skill is broken or switched off."""
    library = load_library(locations)
    if name and name not in library.skills:
        for scope in ("user", "project"):
            folder = locations.folder_for_new_skills(scope) / name
            if folder.is_dir() and any(is_main_file(entry.name) for entry in sorted_entries(folder)):
                return folder
    return library.skill(name).path.parent


def list_versions(locations: SkillLocations, name: str, *, as_json: bool) -> int:
    versions = VersionStore(locations.home, normalize_name(name))
    rows = []
    lines = []
    for version in versions.all():
        rows.append({**version.model_dump(mode="json"), "kept_in": str(versions.folder_of(version))})
        lines.append(f"{version.number:>3}  {version.time}  before {version.before:<9} {version.folder}")
    print_listing(rows, lines, "No earlier version of it is kept.", as_json=as_json)
    return DONE


def restore_version(locations: SkillLocations, name: str, number: int | None, *, yes: bool) -> int:
    """Bring back the numbered version of a skill, or else its latest."""
    require_user_for_skills(locations.environ)
    name = normalize_name(name)
    versions = VersionStore(locations.home, name)
    if number is None:
        candidates = _versions_used_here(locations, versions)
    else:
        candidates = [version for version in versions.all() if version.number == number]
    if not candidates:
        raise BadRequestError(f"There is no such version. `talaria skills versions {name}` lists them.")

    version = candidates[-1]
    folder = version.folder
    saved_folder = versions.folder_of(version)
    if real_path(folder) != folder or not saved_folder.is_dir():
        raise SkillError(
            f"{folder} lies behind a link now, or the version's files in {saved_folder} are gone."
        )
    difference = bundle.describe_difference(bundle.read_bundle(folder), bundle.read_bundle(saved_folder))
    print_lines(difference or "Its files are the same.")
    confirm(f"Restore version {version.number} to {folder}?", yes=yes)

    with versions.replacing(folder, "restore", start=saved_folder):
        pass  # The draft starts as the saved version, and needs no change.
    print_lines(f"Restored version {version.number} of {name}.")
    return DONE


def _versions_used_here(locations: SkillLocations, versions: VersionStore) -> list[Version]:
    """A skill's versions, without those of another project's skill of that name, or of a hub's copy."""
    folders = [real_path(source.folder) for source in locations.source_folders()]
    folders += [skill.folder for skill in load_library(locations).skills.values()]
    return [version for version in versions.all() if any(map(version.folder.is_relative_to, folders))]
