"""The folders that a session works in."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path


def is_within(path: Path, folder: Path) -> bool:
    """As `path.is_relative_to(folder)`, which is too slow for the gate."""
    text, start = os.path.normcase(path), os.path.normcase(folder)
    return text == start or text.startswith(start.rstrip(os.sep) + os.sep)


@dataclass(frozen=True)
class Folders:
    """The folders that a session works in, spelled as the user gave them."""

    cwd: Path
    extra: tuple[Path, ...] = ()

    @property
    def roots(self) -> tuple[Path, ...]:
        return (self.cwd, *self.extra)

    def root_of(self, path: Path) -> Path | None:
        """The folder that holds `path`, which must come from `Workspace.locate`."""
        return next((root for root in self.roots if is_within(path, root)), None)

    def to_user_spelling(self, real: Path) -> Path:
        """Editors know a file by the folder that they opened, which may itself lie behind a link."""
        for root, real_root in self._real_roots:
            if is_within(real, real_root):
                return real if root == real_root else root / real.relative_to(real_root)
        return real

    @cached_property
    def _real_roots(self) -> list[tuple[Path, Path]]:
        return [(root, Path(os.path.realpath(root))) for root in self.roots]

    def display_name(self, path: Path) -> str:
        """The short way to write `path` for the model or the user."""
        return path.relative_to(self.cwd).as_posix() if path.is_relative_to(self.cwd) else str(path)
