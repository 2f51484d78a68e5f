"""What the user has decided about each project: whether it is trusted, and what it may always run."""

import os
from collections.abc import Callable, Set
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ConfigDict, RootModel, ValidationError

from agent.base.config_files import read_config_text
from agent.base.errors import ConfigError
from agent.config.credentials import write_privately
from agent.config.home import Home
from tools.policy.permissions import Grant


class ProjectDecisions(BaseModel):
    model_config = ConfigDict(defer_build=True)

    trusted: bool | None = None  # None: not asked yet
    grants: dict[str, list[Grant]] = {}  # by backend, since a container is not this machine
    allowed_secrets: list[str] = []  # the ids of their masks


class _File(RootModel[dict[str, ProjectDecisions]]):
    model_config = ConfigDict(defer_build=True)


@dataclass(frozen=True)
class Project:
    """Its methods block. The file is in Talaria's home, out of the project's reach, and read at every use."""

    home: Home
    folder: str

    def decisions(self) -> ProjectDecisions:
        return self._read().get(os.path.realpath(self.folder)) or ProjectDecisions()

    def grants(self, backend: str) -> list[Grant]:
        return self.decisions().grants.get(backend, [])

    def set_trust(self, trusted: bool) -> None:
        self._change(lambda decisions: setattr(decisions, "trusted", trusted))

    def update_grants(self, backend: str, change: Callable[[list[Grant]], list[Grant]]) -> None:
        def apply(decisions: ProjectDecisions) -> None:
            decisions.grants[backend] = list(dict.fromkeys(change(decisions.grants.get(backend, []))))

        self._change(apply)

    def allow_secrets(self, mask_ids: Set[str]) -> None:
        def apply(decisions: ProjectDecisions) -> None:
            decisions.allowed_secrets = sorted({*decisions.allowed_secrets, *mask_ids})

        self._change(apply)

    def revoke_secrets(self, mask_ids: Set[str]) -> None:
        def apply(decisions: ProjectDecisions) -> None:
            decisions.allowed_secrets = [each for each in decisions.allowed_secrets if each not in mask_ids]

        self._change(apply)

    @property
    def path(self) -> Path:
        return self.home.config_folder / "projects.json"

    def _read(self) -> dict[str, ProjectDecisions]:
        try:
            return (
                _File.model_validate_json(text).root if (text := read_config_text(self.path)).strip() else {}
            )
        except ValidationError as error:
            fault = error.errors()[0]
            raise ConfigError(
                f"{self.path} is damaged ({'.'.join(map(str, fault['loc']))} {fault['msg']}). Mend it, or "
                "delete it to be asked everything again."
            ) from error

    def _change(self, change: Callable[[ProjectDecisions], None]) -> None:
        from filelock import FileLock  # slow to import

        try:
            self.home.config_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(self.path.with_suffix(".lock"), timeout=20):
                projects = self._read()
                change(projects.setdefault(os.path.realpath(self.folder), ProjectDecisions()))
                write_privately(self.path, _File(projects).model_dump_json(indent=2))
        except OSError as error:
            raise ConfigError(f"Cannot write {self.path}: {error}.") from error


def project_plugins_folder(project: str) -> Path:
    return Path(project, ".talaria", "plugins")
