"""What each folder of a workspace holds, which decides how hard Talaria tries to keep its files."""

import os
import re
import stat
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Literal

from tools.checkpoints.survey.coverage import REPOSITORY_FOLDERS, is_marked_as_rebuildable
from tools.workspace.folders import Folders

_CACHE = re.compile(
    r"""(?ix) node_modules | bower_components | __pycache__ | site-packages | \..*cache
    | \.(next|nuxt|svelte-kit|angular|turbo|vite|tox|nox|gradle|dart_tool|pnpm-store)"""
)
_OUTPUT = re.compile(
    r"""(?ix) [._]build | htmlcov | _site | cmake-build-.+ | .+\.egg-info
    | \.(output|yarn|bundle|terraform|nyc_output|hypothesis)"""
)
# Data goes by these names too, so they count only at the top of the workspace or beside a project's file.
_OUTPUT_OF_PROJECT = re.compile(r"(?ix) dist | build | target | coverage | obj | vendor | deps | Pods")
_PROJECT_FILE = re.compile(
    r"""(?x) (package|composer|deno)\.json | (Cargo|pyproject)\.toml | setup\.py | conf\.py | go\.mod
    | build\.(gradle|gradle\.kts|sbt|xml) | CMakeLists\.txt | meson\.build | Makefile | Gemfile | Podfile
    | pom\.xml | mix\.exs | pubspec\.yaml | project\.clj | .+\.(cs|fs|vb|vcx|xcode)proj"""
)


@dataclass(frozen=True)
class Area:
    """A folder with all that is below it.

    data: kept, or else the command may not change it.
    output: named like build output. It is kept where that is cheap, since the name is only a guess.
    cache: dependencies and caches, which are never kept.
    repository: a version control system's own folder.
    private: credential stores and Talaria's own folders, which are never copied.
    """

    kind: Literal["data", "output", "cache", "repository", "private"]
    top: str = ""

    @property
    def is_skipped(self) -> bool:
        return self.kind in ("cache", "private")

    @property
    def is_undoable(self) -> bool:
        """Whether a watched command's writes here are told from the user's, and undone file by file."""
        return self.kind in ("data", "output")


_DATA = Area("data")


class AreaClassifier:
    """Each folder is judged once, so a virtual environment is still one while it is being deleted."""

    def __init__(self, folders: Folders, private: Container[str] = ()) -> None:
        self._roots = tuple(os.path.join(root, "") for root in folders.roots)
        self._private = private
        self._known = {str(root): _DATA for root in folders.roots}

    def classify_folder(self, folder: str) -> Area:
        if folder not in self._known:
            self._known[folder] = self._judge(folder)
        return self._known[folder]

    def classify_path(self, path: str, *, is_folder: bool = False) -> Area:
        if is_folder:
            return self.classify_folder(path)
        if path in self._private:
            return Area("private", path)
        return self.classify_folder(os.path.dirname(path))

    def walk(self, path: str) -> Iterator[tuple[str, os.stat_result, Area]]:
        """`path` and all below it, outer ones first, without the areas that are skipped. This blocks."""
        waiting = [path]
        while waiting:
            current = waiting.pop()
            try:
                status = os.lstat(current)
            except OSError:
                continue
            is_folder = stat.S_ISDIR(status.st_mode)
            area = self.classify_path(current, is_folder=is_folder)
            if area.is_skipped:
                continue

            yield current, status, area
            if is_folder and os.access(current, os.R_OK):
                waiting += [os.path.join(current, name) for name in os.listdir(current)]

    def _judge(self, folder: str) -> Area:
        if not folder.startswith(self._roots):
            return _DATA
        outer = self.classify_folder(os.path.dirname(folder))
        if not outer.is_undoable:
            return outer

        name = os.path.basename(folder)
        if folder in self._private:
            return Area("private", folder)
        if name.lower() in REPOSITORY_FOLDERS:
            return Area("repository", folder)
        if _CACHE.fullmatch(name) or is_marked_as_rebuildable(folder):
            return Area("cache", folder)
        if outer.kind == "data" and self._is_output(folder):
            return Area("output", folder)
        return outer

    def _is_output(self, folder: str) -> bool:
        parent, name = os.path.split(folder)
        if not _OUTPUT_OF_PROJECT.fullmatch(name):
            return bool(_OUTPUT.fullmatch(name))
        try:
            return os.path.join(parent, "") in self._roots or any(
                map(_PROJECT_FILE.fullmatch, os.listdir(parent))
            )
        except OSError:
            return False
