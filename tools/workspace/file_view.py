"""The workspace's files as the gate looks at them. It judges in a thread, so these block and never raise."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tools.backends import local_files
from tools.workspace.folders import Folders


class FileView(Protocol):
    @property
    def most_folders(self) -> int:
        """How many it is reasonable to list for one command."""

    def resolve(self, path: Path) -> Path | None:
        """As `Workspace.locate`, or None if that cannot be told."""

    def kind(self, path: Path) -> str | None:
        """As in `FileInfo`, or None if nothing is there."""

    def entries(self, folder: Path) -> list[tuple[str, str]]:
        """The name and kind of all that `folder` holds."""

    def text(self, path: Path, most_bytes: int) -> str: ...


@dataclass(frozen=True)
class LocalFileView:
    folders: Folders
    most_folders: int = 100_000

    def resolve(self, path: Path) -> Path | None:
        try:
            return self.folders.to_user_spelling(Path(os.path.realpath(path)))
        except (OSError, ValueError, RecursionError):
            return None

    def kind(self, path: Path) -> str | None:
        try:
            info = local_files.file_info(path)
        except (OSError, ValueError):
            return None
        return info.kind if info else None

    def entries(self, folder: Path) -> list[tuple[str, str]]:
        try:
            with os.scandir(folder) as listing:
                return [(entry.name, _kind_of(entry)) for entry in listing]
        except (OSError, ValueError):
            return []

    def text(self, path: Path, most_bytes: int) -> str:
        try:
            return local_files.read(path, 0, most_bytes).decode(errors="replace") if path.is_file() else ""
        except (OSError, ValueError):
            return ""


def _kind_of(entry: os.DirEntry[str]) -> str:
    if entry.is_file(follow_symlinks=False):
        return "file"
    return "link" if entry.is_symlink() else "folder" if entry.is_dir() else "special"
