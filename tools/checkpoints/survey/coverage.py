"""Which folders a checkpoint looks into: all but repositories' own, ignored ones, and tools' caches."""

import os
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tools.backends.search_script import IgnoreRules

REPOSITORY_FOLDERS = frozenset({".git", ".hg", ".svn", ".jj"})
MADE_BY_TOOLS = REPOSITORY_FOLDERS | {"node_modules", "__pycache__"}
_MARKS = ("pyvenv.cfg", "CACHEDIR.TAG", "conda-meta")  # of a folder that a tool can make again
_IGNORE_FILES = (".git/info/exclude", ".gitignore")


def is_marked_as_rebuildable(folder: str) -> bool:
    return any(os.path.exists(os.path.join(folder, mark)) for mark in _MARKS)


@dataclass(frozen=True)
class Coverage:
    """The rules in force in one folder. They are parsed only if a new subfolder has to be judged."""

    excluded: Container[str]
    folder: str = ""
    outer: "Coverage | None" = None
    key: int = 0  # changes when the rules do

    @classmethod
    def above(cls, root: Path, excluded: Container[str]) -> "Coverage":
        """The rules of the repository that `root` is a part of, unless they ignore all of it."""
        coverage = cls(excluded)
        top = next((folder for folder in (root, *root.parents) if os.path.exists(folder / ".git")), root)
        for folder in reversed(root.parents):
            if folder.is_relative_to(top) and os.path.isfile(rules := folder / ".gitignore"):
                coverage = cls(
                    excluded, str(folder), coverage, hash((coverage.key, rules.stat().st_mtime_ns))
                )
        return cls(excluded) if coverage.outer and not coverage.covers(str(root)) else coverage

    def within(self, folder: str, paths: Sequence[str], stamps: Sequence[tuple[int, ...]]) -> "Coverage":
        """The rules in `folder`, which holds `paths`."""
        start = folder.rstrip(os.sep) + os.sep
        if (rules := start + ".gitignore") in paths:
            return Coverage(self.excluded, folder, self, hash((self.key, stamps[paths.index(rules)])))
        if start + ".git" in paths:
            return Coverage(self.excluded, folder, self, hash((self.key, 0)))
        return self

    def covers(self, folder: str) -> bool:
        if (
            os.path.basename(folder).lower() in MADE_BY_TOOLS
            or os.path.realpath(folder) in self.excluded
            or not os.access(folder, os.R_OK | os.X_OK)
            or is_marked_as_rebuildable(folder)
        ):
            return False
        from tools.backends.search_script import is_ignored  # pathspec is slow to import

        return not is_ignored(Path(folder), True, self._rules)

    @cached_property
    def _rules(self) -> "IgnoreRules":
        from tools.backends.search_script import ignore_rules_in

        if self.outer is None:
            return []
        try:
            return self.outer._rules + ignore_rules_in(Path(self.folder), _IGNORE_FILES)
        except OSError:
            return self.outer._rules
