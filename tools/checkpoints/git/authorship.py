"""Tells a command's changes to a repository from those that the user made while it ran."""

import os
import re
import time
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from tools.checkpoints.git.repository import Repository
from tools.checkpoints.git.state import GitState, changed_keys, changed_refs
from tools.writes import Write

Author = Literal["command", "user", "unknown", "nobody"]

_GIT_VERB = re.compile(r"(?<![\w.-])git(?:\.exe)?(?![\w./-])(?:\s+(?:-[cC]\s+\S+|-\S+))*\s*([\w-]*)")
_GH_CHECKOUT = re.compile(r"(?<![\w.-])gh(\.exe)?\s+(co|pr\s+(co|checkout|merge|close)|repo\s+sync)\b")
_READING_VERBS = {"blame", "describe", "diff", "grep", "log", "ls-files", "rev-parse", "show", "status"}
_VERBS_THAT_LEAVE_FILES = _READING_VERBS | {"add", "branch", "commit", "fetch", "push", "tag"}


def may_change_repository(command: str) -> bool:
    return _has_verb_besides(command, _READING_VERBS)


def may_check_out_files(command: str) -> bool:
    return _has_verb_besides(command, _VERBS_THAT_LEAVE_FILES)


def _has_verb_besides(command: str, verbs: set[str]) -> bool:
    return bool(_GH_CHECKOUT.search(command)) or not verbs.issuperset(_GIT_VERB.findall(command))


class GitWrites:
    """A WriteObserver that notes when one command last wrote to each file of a repository's own."""

    def __init__(self, command: str, repositories: Collection[Repository], roots: Collection[Path]) -> None:
        self.command = command
        self._roots = roots
        self._prefixes = tuple(f"{each.common_dir}{os.sep}" for each in repositories)
        self.is_watched = False
        self._written_ns: dict[str, int] = {}

    def watch_started(self) -> None:
        self.is_watched = True

    def before_write(self, write: Write) -> None:
        if write.path.startswith(self._prefixes):
            self._written_ns[write.path.removesuffix(".lock")] = time.time_ns()

    def sees(self, repository: Repository) -> bool:
        """Only writes inside the workspace are reported, and only on some systems."""
        return self.is_watched and any(repository.common_dir.is_relative_to(root) for root in self._roots)

    def forget(self, repository: Repository) -> None:
        for path in self._written_in(repository.common_dir):
            del self._written_ns[path]

    def author_of(self, repository: Repository, before: GitState, after: GitState) -> Author:
        files = _changed_files(repository, before, after)
        if not files:
            return "nobody"
        if not self.sees(repository):
            return "command" if may_change_repository(self.command) else "unknown"
        if (repository.common_dir / "reftable").is_dir():  # where refs have no files of their own
            return "command" if self._written_in(repository.common_dir) else "user"

        authors = {self._author_of_file(repository, path) for path in files}
        return authors.pop() if len(authors) == 1 else "unknown"

    def _written_in(self, folder: Path) -> list[str]:
        return [path for path in list(self._written_ns) if Path(path).is_relative_to(folder)]

    def _author_of_file(self, repository: Repository, path: Path) -> Author:
        if str(path) not in self._written_ns:
            return "user"
        # Git writes a lock file and then renames it, so a file that is newer than the rename is another's.
        is_renamed = path.name in ("HEAD", "index") or path.is_relative_to(repository.common_dir / "refs")
        try:
            is_newer = path.is_file() and path.lstat().st_mtime_ns > self._written_ns[str(path)]
        except OSError:
            is_newer = False
        return "unknown" if is_renamed and is_newer else "command"


def _changed_files(repository: Repository, before: GitState, after: GitState) -> list[Path]:
    """The files in which git keeps whatever differs between the two states."""
    own, common = repository.git_dir, repository.common_dir
    files = [common / name for name in changed_refs(before, after)]
    files += [own / name for name in changed_keys(before.operation, after.operation) if "/" not in name]
    if before.head != after.head:
        files.append(own / "HEAD")
    if before.stash != after.stash:
        files.append(common / "refs/stash")
    if before.upstreams != after.upstreams:
        files.append(common / "config")
    if not files and (before.index, before.operation) != (after.index, after.operation):
        files.append(own / "index")  # editors rewrite it all the time, so it says little if anything else can
    return files
