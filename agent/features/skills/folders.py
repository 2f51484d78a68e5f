"""The folders that skills and command files are read from."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from agent.config.home import Home
from agent.config.settings import Settings
from tools.workspace.folders import Folders
from tools.workspace.path_kinds import PathClassifier

Kind = Literal["skill", "command"]
Scope = Literal["user", "project"]


@dataclass(frozen=True)
class SourceFolder:
    folder: Path
    kind: Kind
    scope: Scope


@dataclass(frozen=True)
class SkillLocations:
    """All that decides which skills there are. Its paths are this machine's, whatever the backend."""

    home: Home
    environ: Mapping[str, str]
    project: Path
    is_trusted: bool
    settings: Settings

    @property
    def user_home(self) -> Path:
        return Path(self.environ.get("HOME") or Path.home())

    def folder_for_new_skills(self, scope: Scope) -> Path:
        """Where a new skill goes."""
        return (self.home.config_folder if scope == "user" else self.project / ".talaria") / "skills"

    def source_folders(self) -> list[SourceFolder]:
        """The strongest first."""
        users = self._shelves("user", self.user_home)
        projects = self._shelves("project", self.project)
        projects = [shelf for shelf in projects if all(shelf.folder != own.folder for own in users)]
        return [*projects, *users] if self.is_trusted else [*users, *projects]

    def path_classifier(self) -> PathClassifier:
        """This blocks."""
        secrets = self.settings.permissions.secrets
        return PathClassifier(
            Folders(real_path(self.project)),
            real_path(self.user_home),
            self.home.roots,
            secret_patterns=secrets,
        )

    def _shelves(self, scope: Scope, root: Path) -> list[SourceFolder]:
        own = self.folder_for_new_skills(scope)
        skills = (own, root / ".agents" / "skills", root / ".claude" / "skills")
        commands = (own.with_name("commands"), root / ".claude" / "commands")
        return [
            *(SourceFolder(f, "skill", scope) for f in skills),
            *(SourceFolder(f, "command", scope) for f in commands),
        ]


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))


GENERATED_NAMES = frozenset({"node_modules", "__pycache__", ".venv", "venv", ".DS_Store"})


def sorted_entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted(entries, key=lambda entry: entry.name)


def is_secret_name(name: str, places: PathClassifier) -> bool:
    """Of a file or a folder, wherever that lies."""
    anywhere = Path(os.sep, name)
    return replace(places, readable_outside=(anywhere,)).is_secret(anywhere)
