"""What checkpoints must not copy, above all when the workspace holds the user's home folder."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from tools.workspace.interface import Workspace
from tools.workspace.path_kinds import PathClassifier

_APPLICATION_DATA = ("Library", "AppData", "snap")


class PrivatePaths:
    """`path in private_paths` says that no survey reads the file, or looks into the folder.

    In a home folder that covers every secret, and the settings of all programs, any of which may hold one.
    """

    def __init__(self, workspace: Workspace, talaria_folders: Iterable[Path]) -> None:
        self._workspace = workspace
        self._talaria_folders = tuple(talaria_folders)

    @cached_property
    def never_copied(self) -> frozenset[str]:
        """Credential stores and Talaria's folders, in each way that they may be spelled.

        The other private paths are kept in the trash when a command changes them.
        """
        named = [*self._talaria_folders, *self._path_classifier.usual_secret_paths()]
        real = [Path(os.path.realpath(path)) for path in named]
        as_in_workspace = map(self._workspace.folders.to_user_spelling, [*named, *real])
        return frozenset(map(str, [*real, *as_in_workspace]))

    def __contains__(self, path: object) -> bool:
        assert isinstance(path, str)
        if path in self.never_copied:
            return True
        if not self._workspace_holds_home:
            return False

        entry = self._workspace.folders.to_user_spelling(Path(path))
        is_directly_in_a_home = entry.parent.parent == self._home.parent
        is_program_data = entry.name.startswith(".") or entry.name in _APPLICATION_DATA
        return (is_directly_in_a_home and is_program_data) or self._path_classifier.is_secret(entry)

    @cached_property
    def _workspace_holds_home(self) -> bool:
        return self._workspace.folders.root_of(self._home) is not None

    @cached_property
    def _home(self) -> Path:
        return self._workspace.folders.to_user_spelling(self._workspace.user_home)

    @cached_property
    def _path_classifier(self) -> PathClassifier:
        return PathClassifier(self._workspace.folders, self._home)
