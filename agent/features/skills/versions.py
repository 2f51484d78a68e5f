"""Keeps what a skill was before each change, and replaces a skill's folder in one step. This blocks."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError

from agent.config.home import Home
from agent.features.skills.bundle import SkillError
from agent.features.skills.folders import GENERATED_NAMES
from tools.base import durable_writes


class Version(BaseModel):
    """Describes one saved copy of a skill."""

    number: int
    time: str
    before: str  # The operation that the copy was made before, such as "update" or "remove".
    folder: Path  # Where the skill was.


@dataclass(frozen=True)
class VersionStore:
    """The saved copies of the skill `name`. Version N is the folder N, and is described by N.json."""

    home: Home
    name: str

    def all(self) -> list[Version]:
        """List the versions, the oldest first."""
        versions = []
        for path in self._folder.glob("*.json"):
            try:
                versions.append(Version.model_validate_json(path.read_bytes()))
            except ValidationError as error:
                raise SkillError(f"{path} is damaged. Delete it; the files are beside it.") from error
        return sorted(versions, key=lambda version: version.number)

    def folder_of(self, version: Version) -> Path:
        """Return the folder that holds the version's files."""
        return self._folder / str(version.number)

    def save_copy(self, folder: Path, operation: str) -> Version | None:
        """Save `folder` as a new version before `operation` changes it. Returns None if it does not exist."""
        if not folder.is_dir():
            return None
        durable_writes.make_folder(self.home.data_folder, mode=0o700)
        durable_writes.make_folder(self._folder, mode=0o700)

        number = self._reserve_number()
        time = datetime.now(UTC).isoformat(timespec="seconds")
        version = Version(number=number, time=time, before=operation, folder=folder)

        # The description is written last, so that a version is listed only once its copy is complete.
        _copy_folder(folder, self.folder_of(version), skipped_names=GENERATED_NAMES)
        durable_writes.sync_tree(self.folder_of(version))
        durable_writes.write_file(self._folder / f"{number}.json", version.model_dump_json().encode())
        return version

    @contextmanager
    def replacing(self, folder: Path, operation: str, start: Path | None = None) -> Iterator[Path]:
        """Yield a draft folder to edit. If no error is raised, save a version and put the draft in its place.

        The draft begins as a copy of `start`, or else of `folder`.
        """
        original = start or folder
        durable_writes.make_folder(folder.parent)
        with tempfile.TemporaryDirectory(prefix=".talaria-", dir=folder.parent) as temporary:
            draft = Path(temporary, "new")
            draft.mkdir()
            if original.is_dir():
                _copy_folder(original, draft)
            yield draft
            durable_writes.sync_tree(draft)

            set_aside = Path(temporary, "old")
            try:
                if self.save_copy(folder, operation):
                    folder.rename(set_aside)
                durable_writes.replace(draft, folder)
            finally:
                # If the draft did not get into place, bring the old folder back.
                if set_aside.exists() and not folder.exists():
                    set_aside.rename(folder)

    def remove(self, folder: Path) -> Version | None:
        """Save a version of `folder`, and then remove it in one step."""
        version = self.save_copy(folder, "remove")
        with tempfile.TemporaryDirectory(prefix=".talaria-", dir=folder.parent) as temporary:
            durable_writes.replace(folder, Path(temporary, "old"))
        return version

    @property
    def _folder(self) -> Path:
        return self.home.data_folder / "skill-versions" / self.name

    def _reserve_number(self) -> int:
        """Create the folder with the lowest free number, so that no other process can take that number."""
        number = 1
        while True:
            try:
                (self._folder / str(number)).mkdir()
            except FileExistsError:
                number += 1
            else:
                return number


def _copy_folder(source: Path, target: Path, skipped_names: frozenset[str] = frozenset()) -> None:
    """Copy files, folders and links. Anything else is skipped, since reading a pipe would never end."""

    def names_to_skip(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if name in skipped_names or _is_special_file(Path(folder, name))]

    shutil.copytree(source, target, symlinks=True, ignore=names_to_skip, dirs_exist_ok=True)


def _is_special_file(path: Path) -> bool:
    return not (os.path.islink(path) or os.path.isfile(path) or os.path.isdir(path))
