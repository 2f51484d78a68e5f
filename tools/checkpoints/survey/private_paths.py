"""What checkpoints must not copy, above all when the workspace holds the user's home folder."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from tools.workspace.interface import Workspace
from tools.workspace.path_kinds import PathClassifier

_APPLICATION_DATA = ("Library", "AppData", "snap")


class PrivatePaths:
    """`path in` one of these says that no survey reads the file, or looks into the folder.

    In a home folder that covers every secret, and the settings of all programs, any of which may hold one.
    """

    def __init__(self, workspace: Workspace, own_folders: Iterable[Path]) -> None:
        self._workspace = workspace
        self._own_folders = tuple(own_folders)

    @cached_property
    def holds_home(self) -> bool:
        return self._workspace.folders.root_of(self._home) is not None

    @cached_property
    def never_copied(self) -> frozenset[str]:
        """Credential stores and Talaria's folders. The other paths are kept when a command changes them."""
        named = [*self._own_folders, *self._places.usual_secret_paths()]
        real = [Path(os.path.realpath(path)) for path in named]
        spelled = map(self._workspace.folders.to_user_spelling, [*named, *real])
        return frozenset(map(str, [*real, *spelled]))

    def __contains__(self, path: object) -> bool:
        assert isinstance(path, str)
        if path in self.never_copied:
            return True
        if not self.holds_home:
            return False

        found = self._workspace.folders.to_user_spelling(Path(path))
        is_in_a_home = found.parent.parent == self._home.parent
        is_hidden = found.name.startswith(".") or found.name in _APPLICATION_DATA
        return (is_in_a_home and is_hidden) or self._places.is_secret(found)

    @cached_property
    def _home(self) -> Path:
        return self._workspace.folders.to_user_spelling(self._workspace.user_home)

    @cached_property
    def _places(self) -> PathClassifier:
        return PathClassifier(self._workspace.folders, self._home)
