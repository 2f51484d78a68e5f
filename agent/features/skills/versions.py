"""Keeps what a skill was before each change, and replaces a skill's folder in one step. This blocks."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from pydantic import BaseModel, ValidationError

from agent.config.home import Home
from agent.features.skills.bundle import SkillError
from agent.features.skills.folders import GENERATED_NAMES
from tools.base import durable_writes


class Version(BaseModel):
    number: int
    time: str
    before: str  # what was then done to it
    folder: Path  # where it was


@dataclass(frozen=True)
class VersionStore:
    home: Home
    name: str

    def all(self) -> list[Version]:
        found = []
        for path in self._folder.glob("*.json"):
            try:
                found.append(Version.model_validate_json(path.read_bytes()))
            except ValidationError as error:
                raise SkillError(f"{path} is damaged. Delete it; the files are beside it.") from error
        return sorted(found, key=lambda version: version.number)

    def folder_of(self, version: Version) -> Path:
        return self._folder / str(version.number)

    def save_copy(self, folder: Path, before: str) -> Version | None:
        """None if there is no such folder yet."""
        if not folder.is_dir():
            return None
        durable_writes.make_folder(self.home.data_folder, mode=0o700)
        durable_writes.make_folder(self._folder, mode=0o700)
        number = next(number for number in count(1) if _claim(self._folder / str(number)))
        time = datetime.now(UTC).isoformat(timespec="seconds")
        version = Version(number=number, time=time, before=before, folder=folder)
        _copy(folder, self.folder_of(version), leaving=GENERATED_NAMES)
        durable_writes.sync_tree(self.folder_of(version))
        durable_writes.write_file(self._folder / f"{number}.json", version.model_dump_json().encode())
        return version

    @contextmanager
    def replacing(self, folder: Path, before: str, start: Path | None = None) -> Iterator[Path]:
        """Gives a copy of `start` or of `folder` to change, which then takes the folder's place."""
        durable_writes.make_folder(folder.parent)
        with tempfile.TemporaryDirectory(prefix=".talaria-", dir=folder.parent) as hidden:
            draft, earlier = Path(hidden, "new"), Path(hidden, "old")
            draft.mkdir()
            if (start or folder).is_dir():
                _copy(start or folder, draft)
            yield draft
            durable_writes.sync_tree(draft)
            try:
                if self.save_copy(folder, before):
                    folder.rename(earlier)
                durable_writes.replace(draft, folder)
            finally:
                if earlier.exists() and not folder.exists():
                    earlier.rename(folder)

    def remove(self, folder: Path) -> Version | None:
        version = self.save_copy(folder, "remove")
        with tempfile.TemporaryDirectory(prefix=".talaria-", dir=folder.parent) as hidden:
            durable_writes.replace(folder, Path(hidden, "old"))
        return version

    @property
    def _folder(self) -> Path:
        return self.home.data_folder / "skill-versions" / self.name


def _claim(folder: Path) -> bool:
    try:
        folder.mkdir()
    except FileExistsError:
        return False
    return True


def _copy(source: Path, target: Path, leaving: frozenset[str] = frozenset()) -> None:
    def skipped(folder: str, names: list[str]) -> list[str]:
        kinds = (os.path.islink, os.path.isfile, os.path.isdir)  # a pipe would never end
        return [n for n in names if n in leaving or not any(kind(Path(folder, n)) for kind in kinds)]

    shutil.copytree(source, target, symlinks=True, ignore=skipped, dirs_exist_ok=True)
