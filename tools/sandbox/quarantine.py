"""Mends what no mount can forbid: a new file that could run code later, and a secret moved out of sight."""

import asyncio
import os
import re
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from tools.sandbox.allowed_paths import AllowedPaths
from tools.workspace.file_view import LocalFileView
from tools.workspace.folder_scan import FolderScan, is_skipped_by_scan, scan_folders
from tools.workspace.git_config import RUNS_LATER
from tools.workspace.interface import Confinement
from tools.workspace.write_observers import RefusedWriteError, WriteAttempt

_SET_ASIDE = ".unapproved"
_BRANCH_RENAME_LOG = "/logs/refs/.tmp-renamed-log"  # the first thing that git makes to rename a branch
_LEAST_PAUSE_S = 1
_PAUSE_PER_SECOND_OF_WORK = 20

Identity = tuple[int, int]  # follows a file that is moved: its inode, and its time, since inodes are reused


class Quarantine:
    """Watches the workspace for one confined command, and tells `confinement` what it finds."""

    def __init__(self, confinement: Confinement, bounds: AllowedPaths) -> None:
        """This blocks, and must come before the command."""
        assert bounds.contents is not None
        self._confinement = confinement
        self._places = confinement.classifier
        self._bounds = bounds
        self._hazards = _hazards(bounds.contents)
        self._secrets = _identities(bounds.contents.secrets)
        self._repositories = set(bounds.contents.repositories)
        self._one_at_a_time = threading.Lock()
        self._is_watched = False
        self._written: set[str] = set()

    def watch_started(self) -> None:
        self._is_watched = True

    def before_write(self, write: WriteAttempt) -> None:
        if self._begins_doomed_rename(write):
            raise RefusedWriteError(
                "A branch cannot be renamed or copied in the sandbox, where git's config is read-only. "
                'Run `git branch` itself, with needs="unconfined".'
            )
        if write.kind != "attributes":
            self._written.add(write.path)

    def _begins_doomed_rename(self, write: WriteAttempt) -> bool:
        """Git would rename the branch, fail to rename its settings, and so leave it without its upstream."""
        if not write.path.endswith(_BRANCH_RENAME_LOG):
            return False
        return Path(write.path.removesuffix(_BRANCH_RENAME_LOG), "config") in self._bounds.frozen

    async def keep_watch(self) -> None:
        """A command that is waited for is left alone until it ends: a test may make and remove such files."""
        took = 0.0
        while self._confinement.is_long_running:
            await asyncio.sleep(max(_LEAST_PAUSE_S, took * _PAUSE_PER_SECOND_OF_WORK))
            start = time.monotonic()
            await asyncio.to_thread(self.make_round)
            took = time.monotonic() - start

    async def ask_about_doubtful_files(self) -> None:
        """Without a watch, a new file of the kinds that people write may be one that the user saved."""
        confinement = self._confinement
        if self._is_watched or confinement.is_long_running or confinement.ask_to_keep is None:
            return
        contents = await asyncio.to_thread(self._look)
        hazards = await asyncio.to_thread(self._new_hazards, contents)
        doubtful = [path for path in hazards if ".git" not in path.parts]
        if doubtful and await confinement.ask_to_keep(doubtful):
            confinement.approved.update(doubtful)

    def make_round(self) -> None:
        with self._one_at_a_time:
            contents = self._look()
            for path in self._new_hazards(contents):
                self._confinement.hazards[path] = self._is_commands_work(path, contents) and _disarm(
                    path, contents
                )
            self._put_back(_identities(contents.secrets))

    def _look(self) -> FolderScan:
        folders = self._places.folders
        return scan_folders(folders.roots, self._places, LocalFileView(folders))

    def _new_hazards(self, contents: FolderScan) -> list[Path]:
        known = set(self._hazards.values())
        frozen = [self._places.folders.to_user_spelling(path) for path in self._bounds.frozen]
        approved = list(self._confinement.approved)

        new = []
        for path, identity in _hazards(contents).items():
            if path in self._hazards or identity in known or any(map(path.is_relative_to, frozen)):
                continue
            if not any(each.is_relative_to(path) or path.is_relative_to(each) for each in approved):
                new.append(path)
        return new

    def _is_commands_work(self, hazard: Path, contents: FolderScan) -> bool:
        if not self._is_watched:
            # Over a long time, a new file of the kinds that people write may well be the user's.
            return not self._confinement.is_long_running or bool(
                {".git", ".talaria"}.intersection(hazard.parts)
            )

        real = hazard.parent.resolve() / hazard.name
        suspects = [real, *real.parents]
        for repository in set(contents.repositories) - self._repositories:
            if hazard.is_relative_to(repository):  # A harmless folder can be turned into a repository.
                suspects += [repository.resolve() / name for name in ("HEAD", "objects", "refs")]
        return any(str(suspect) in self._written for suspect in suspects)

    def _put_back(self, secrets: dict[Path, Identity]) -> None:
        in_sight = set(secrets.values())
        lost = {identity: path for path, identity in self._secrets.items() if identity not in in_sight}
        self._secrets, names = secrets, {path.name for path in lost.values()}
        for root in self._bounds.roots if lost else ():
            for folder, folders, files in os.walk(root):
                found = [Path(folder, name) for name in names.intersection(folders + files)]
                for path, identity in _identities(found).items():
                    if (
                        identity in lost
                        and path != lost[identity]
                        and is_skipped_by_scan(path.relative_to(root).as_posix())
                    ):
                        with suppress(OSError):
                            self._move(path, lost[identity], identity)

    def _move(self, secret: Path, place: Path, identity: Identity) -> None:
        is_diverted = self._places.folders.to_user_spelling(place.resolve()) != place
        if is_diverted or os.path.lexists(place) or any(map(Path.is_file, place.parents)):
            place = Path(tempfile.mkdtemp(prefix="put-back-", dir=self._bounds.cwd), place.name)
        place.parent.mkdir(parents=True, exist_ok=True)
        secret.rename(place)
        self._secrets[place] = identity
        self._confinement.restored_secrets.append(self._places.folders.to_user_spelling(place))


def _disarm(hazard: Path, contents: FolderScan) -> bool:
    """Whether it could be set aside. A repository keeps its harmless settings, such as its remotes."""
    is_git_config = hazard.name == "config" and hazard.parent in contents.repositories
    settings = ""
    if is_git_config and hazard.is_file() and not hazard.is_symlink():
        with suppress(OSError):
            settings = _harmless_settings(hazard.read_text("latin-1"))

    if not _set_aside(hazard):
        return False
    if settings:
        with suppress(OSError), hazard.open("x", encoding="latin-1") as file:
            file.write(settings)
    return True


def _harmless_settings(config: str) -> str:
    kept = []
    for section in re.split(r"(?m)^(?=[ \t]*\[)", config.replace("\\\n", "")):
        header, *lines = section.split("\n")
        if not RUNS_LATER.search(header):
            kept += [header, *(line for line in lines if line and not RUNS_LATER.search(line))]

    settings = "\n".join(kept) + "\n"
    return "" if RUNS_LATER.search(settings) else settings


def _set_aside(path: Path) -> bool:
    """Whether it could be renamed."""
    names = (path.with_name(f"{path.name}{_SET_ASIDE}{number or ''}") for number in range(1_000))
    try:
        path.rename(next(name for name in names if not os.path.lexists(name)))
    except OSError:
        return False
    return True


def _hazards(contents: FolderScan) -> dict[Path, Identity]:
    found = []
    for path in contents.control_files:
        with suppress(OSError):
            is_gits = path.parent in contents.repositories
            if is_gits and path.name == "hooks" and not path.is_symlink():
                found += [hook for hook in path.iterdir() if "." not in hook.name]  # git runs no other
            elif is_gits and path.name.startswith("config") and path.is_file():
                found += [path] if RUNS_LATER.search(path.read_text("latin-1")) else []
            elif not _is_worktrees_way_home(path):
                found.append(path)
    return _identities(found)


def _is_worktrees_way_home(path: Path) -> bool:
    is_placed = path.name == "commondir" and path.parent.parent.name == "worktrees"
    return is_placed and not path.is_symlink() and path.is_file() and path.read_bytes().strip() == b"../.."


def _identities(paths: list[Path]) -> dict[Path, Identity]:
    identities = {}
    for path in paths:
        with suppress(OSError):
            status = path.lstat()
            identities[path] = status.st_ino, status.st_mtime_ns
    return identities
