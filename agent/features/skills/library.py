"""Finds the skills and command files at hand. This blocks."""

import asyncio
import os
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from agent.base.errors import BadRequestError, ConfigError
from agent.features.skills.document import (
    MAX_FILE_BYTES,
    SkillDocument,
    is_main_file,
    normalize_name,
    parse_document,
)
from agent.features.skills.folders import (
    GENERATED_NAMES,
    SkillLocations,
    SourceFolder,
    is_secret_name,
    real_path,
    sorted_entries,
)
from tools.workspace.path_kinds import PathClassifier

_MOST_FILES, _MOST_FOLDERS, _MOST_DEPTH = 500, 1_000, 4  # on one shelf


@dataclass(frozen=True)
class Skill:
    """Or a command file, if its shelf is for those."""

    name: str
    path: Path
    source: SourceFolder
    document: SkillDocument
    folder: Path  # with links resolved


@dataclass
class SkillLibrary:
    skills: dict[str, Skill] = field(default_factory=dict)
    commands: dict[str, Skill] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    watched_paths: list[Path] = field(default_factory=list)
    readable_paths: list[Path] = field(
        default_factory=list
    )  # the parts of the skills folders that hold no secrets

    def skill(self, name: str) -> Skill:
        if skill := self.skills.get(normalize_name(name)):
            return skill
        raise BadRequestError(f"There is no skill {name[:80]!r}. `talaria skills list` names them.")

    def for_model(self) -> list[Skill]:
        return [skill for skill in self.skills.values() if skill.document.is_for_model]


def load_library(site: SkillLocations) -> SkillLibrary:
    shelves = site.source_folders()
    library = SkillLibrary(watched_paths=[shelf.folder for shelf in shelves])
    if present := [shelf for shelf in shelves if os.path.isdir(shelf.folder)]:
        loader = _Loader(site, site.path_classifier(), library)
        for shelf in present:
            loader.read(shelf)
    return library


@dataclass
class _Loader:
    site: SkillLocations
    places: PathClassifier
    library: SkillLibrary
    seen: set[Path] = field(default_factory=set)  # people link one agent's folder to another's
    taken: dict[str, tuple[SourceFolder, Path]] = field(default_factory=dict)

    def read(self, shelf: SourceFolder) -> None:
        before = len(self.library.skills)
        for count, path in enumerate(self._files(shelf)):
            if count == _MOST_FILES:
                self._fault(shelf.folder, f"only its first {_MOST_FILES} {shelf.kind}s are read")
                break
            self.library.watched_paths.append(path)
            if self._may_open(path, shelf):
                self._add(path, shelf)
        if len(self.library.skills) > before or (shelf.kind, shelf.scope) == ("skill", "user"):
            self._lend(shelf)

    def _files(self, shelf: SourceFolder) -> Iterator[Path]:
        waiting, count = deque([shelf.folder]), 0
        while waiting:
            if (count := count + 1) > _MOST_FOLDERS:
                self._fault(shelf.folder, f"only its first {_MOST_FOLDERS:,} folders are looked into")
                return
            if not self._may_open(folder := waiting.popleft(), shelf):
                continue
            self.library.watched_paths.append(folder)
            try:
                names = [
                    e.name
                    for e in sorted_entries(folder)
                    if e.name[0] != "." and e.name not in GENERATED_NAMES
                ]
            except OSError as error:
                self._fault(folder, f"it cannot be read: {error.strerror}")
                continue
            main = next(filter(is_main_file, names), None)
            if shelf.kind == "skill" and main and folder != shelf.folder:
                yield folder / main
                continue
            for path in (folder / name for name in names):
                if os.path.isdir(path):
                    waiting += [path] * (len(path.parts) - len(shelf.folder.parts) <= _MOST_DEPTH)
                elif shelf.kind == "command" and path.suffix.lower() == ".md":
                    yield from [path] * (path.stem.lower() != "readme")
                elif is_main_file(path.name):
                    self._fault(path, "a skill needs a folder of its own")
                elif not os.path.exists(path):
                    self._fault(path, "it is a link to nothing")

    def _may_open(self, path: Path, shelf: SourceFolder) -> bool:
        if (target := real_path(path)) in self.seen:
            return False
        places = self.places
        if shelf.scope == "project" and target != places.folders.cwd / path.relative_to(self.site.project):
            if places.is_secret(target):
                self._fault(path, "it links to what may hold secrets")
                return False
            if not self.site.is_trusted and not places.is_inside(target):
                self._fault(path, "it links out of the project, which needs `talaria trust`")
                return False
        self.seen.add(target)
        return True

    def _add(self, path: Path, shelf: SourceFolder) -> None:
        parts = path.relative_to(shelf.folder).with_suffix("").parts
        name = (
            normalize_name(path.parent.name)
            if shelf.kind == "skill"
            else ":".join(map(normalize_name, parts))
        )
        try:
            document = _read(path)
            name = (shelf.kind == "skill" and document.name) or name
            if not all(name.split(":")):
                raise ConfigError("its name needs a letter or a digit")
        except ConfigError as error:
            if not self._is_off(name):
                self._fault(path, str(error))
            self.taken.setdefault(name, (shelf, path))  # a slip must not bring another of its name to life
            return
        if self._is_off(name):
            return
        owner, other = self.taken.setdefault(name, (shelf, path))
        if other == path:
            found = self.library.skills if shelf.kind == "skill" else self.library.commands
            found[name] = Skill(name, path, shelf, document, real_path(path.parent))
        elif (owner.scope, shelf.scope) == ("user", "project"):
            self._fault(path, f"a project may replace your {name} only once you run `talaria trust`")
        elif owner == shelf:
            self._fault(path, f"{other} has the name {name} too")

    def _is_off(self, name: str) -> bool:
        return any(fnmatchcase(name, each.strip().lower()) for each in self.site.settings.skills.off)

    def _lend(self, shelf: SourceFolder) -> None:
        folder, places = real_path(shelf.folder), self.places
        is_too_much = folder in places.usual_secret_paths() or places.holds_secrets(folder)
        is_too_much |= folder == folder.parent or replace(places, readable_outside=(folder,)).is_secret(
            folder / "file"
        )
        if not is_too_much and (shelf.scope == "user" or places.is_inside(folder)):
            self.library.readable_paths += _around_secrets(folder, places, iter(range(10 * _MOST_FOLDERS)))

    def _fault(self, path: Path, why: str) -> None:
        self.library.problems.append(f"{path}: {why}.".encode(errors="backslashreplace").decode())


def _read(path: Path) -> SkillDocument:
    if not os.path.isfile(path):
        raise ConfigError("it is no file, nor a link to one")
    if any("\udc80" <= character <= "\udcff" for character in str(real_path(path))):
        raise ConfigError("its path is not UTF-8")
    try:
        with path.open("rb") as file:
            return parse_document(file.read(MAX_FILE_BYTES + 1))
    except OSError as error:
        raise ConfigError(f"it cannot be read: {error.strerror}") from error


def _around_secrets(folder: Path, places: PathClassifier, budget: Iterator[int]) -> list[Path]:
    """`folder`, or its other parts if it holds a secret: a sandbox shows all that is lent to it."""
    try:
        entries = [entry for entry in sorted_entries(folder) if not entry.is_symlink()]
    except OSError:
        return []
    if next(budget, None) is None or len(folder.parts) > 100:
        return []
    parts = []
    for entry in entries:
        if entry.is_dir() and (entry.name in GENERATED_NAMES or entry.name == ".git"):
            parts.append(Path(entry.path))
        elif not is_secret_name(entry.name, places):
            parts += _around_secrets(Path(entry), places, budget) if entry.is_dir() else [Path(entry)]
    return [folder] if parts == list(map(Path, entries)) else parts


async def check_skill_names(site: SkillLocations, names: Sequence[str]) -> tuple[str, ...]:
    wanted = tuple(dict.fromkeys(name.strip().lower() for name in names))
    known = (await asyncio.to_thread(load_library, site)).skills if wanted else {}
    if missing := [name for name in wanted if name not in known]:
        raise BadRequestError(f"There is no skill {missing[0][:100]!r}. `talaria skills list` shows them.")
    return wanted
