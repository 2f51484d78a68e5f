"""`talaria skills list`, `remove`, `versions` and `restore`, and what all the subcommands share."""

import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

from agent.errors import EXPECTED, BadRequestError
from agent.home import Home
from agent.projects import Project
from agent.settings import load_settings
from agent.skills import bundle
from agent.skills.bundle import SkillError
from agent.skills.document import as_name, is_main, shortened
from agent.skills.library import Skill, listing, load
from agent.skills.pins import Pin, digests
from agent.skills.shelves import Site, real
from agent.skills.versions import Versions
from talaria.hosting import BAD_USAGE, DONE, FAILED, current_folder
from talaria.terminal import visible


def at_site(command: Callable[[Site], int]) -> NoReturn:
    """These need no host, and without an event loop Ctrl-C stops them at once."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    try:
        home, cwd = Home.find(os.environ), current_folder()
        loaded = load_settings(home, os.environ, cwd, trusted=Project(home, str(cwd)).decisions().trusted)
        code = command(Site(home, os.environ, cwd, loaded.is_trusted, loaded.settings))
    except (*EXPECTED, OSError) as error:
        warn(str(error))
        code = BAD_USAGE if isinstance(error, BadRequestError) else FAILED
    sys.exit(code)


def show(*lines: str) -> None:
    print(*map(visible, lines), sep="\n", flush=True)


def warn(text: str) -> None:
    print(f"talaria: {visible(text)}", file=sys.stderr)


def answer_to(question: str) -> str | None:
    """None at the end of the input."""
    print(visible(question), end=" ", file=sys.stderr, flush=True)
    line = sys.stdin.readline() if sys.stdin else ""
    print(end="\n" * (not line or not sys.stdin.isatty()), file=sys.stderr)
    return line.strip().lower() if line else None


def confirm(question: str, *, yes: bool) -> None:
    if not yes and (answer := answer_to(f"{question} [y/N]")) not in ("y", "yes"):
        raise SkillError("Nothing was changed." + " To go ahead unasked, pass --yes." * (answer is None))


def show_rows(
    rows: Sequence[Mapping[str, object]], lines: Sequence[str], none: str, *, as_json: bool
) -> None:
    if as_json:
        print(json.dumps(rows, indent=2))
    elif lines:
        show(*lines)
    else:
        print(none, file=sys.stderr)


def list_skills(site: Site, *, as_json: bool) -> int:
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


def remove(site: Site, name: str, *, yes: bool) -> int:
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


def list_versions(site: Site, name: str, *, as_json: bool) -> int:
    versions = Versions(site.home, as_name(name))
    found = versions.all()
    rows = [{**each.model_dump(mode="json"), "kept_in": str(versions.files_of(each))} for each in found]
    lines = [f"{each.number:>3}  {each.time}  before {each.before:<9} {each.folder}" for each in found]
    show_rows(rows, lines, "No earlier version of it is kept.", as_json=as_json)
    return DONE


def restore(site: Site, name: str, number: int | None, *, yes: bool) -> int:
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
