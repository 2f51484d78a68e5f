"""Judges the paths in a command."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from tools.policy.shell.concerns import Assessment, Kind, Surroundings, quote
from tools.policy.shell.words import UnclearError, Word
from tools.workspace.path_kinds import RUNS_ON_READING, FolderScan, scan_folders

_SINKS = frozenset({"/dev/null", "/dev/stdout", "/dev/stderr"})
_PUBLIC = _SINKS | {
    *("/dev/stdin", "/dev/zero", "/dev/urandom"),
    *("/etc/os-release", "/proc/cpuinfo", "/proc/meminfo", "/proc/version"),
}
_DISK = re.compile(r"/dev/(?:[shv]d[a-z]|xvd|nvme|mmcblk|r?disk|mapper/|md\d)")
_VITAL = re.compile(
    r"/(?:bin|boot|dev|etc|home|lib\w*|opt|root|s?bin|usr(?:/s?bin|/lib\w*)?|var|Users|System)?"
)
_MOST_CONFIG_BYTES = 200_000
_LOOKS_PER_FOLDER = 10


@dataclass
class PathJudge:
    around: Surroundings
    found: Assessment
    _resolved: dict[Path, Path | None] = field(default_factory=dict)
    _walked: dict[tuple[Path, bool], FolderScan] = field(default_factory=dict)

    def resolve(self, text: str, cwd: Path) -> Path | None:
        if (path := cwd / text) not in self._resolved:
            if len(self._resolved) > min(self.around.view.most_folders * _LOOKS_PER_FOLDER, 6_000):
                raise UnclearError("it names too many paths")
            # What these lead to depends on who looks.
            is_personal = (
                str(path).lstrip("/").startswith(("proc/", "dev/fd", "dev/std", "dev/tcp", "dev/udp"))
            )
            self._resolved[path] = (
                Path(os.path.abspath(path)) if is_personal else self.around.view.resolve(path)
            )
            if is_personal and ".." in path.parts:
                self._resolved[path] = None
        return self._resolved[path]

    def exists(self, text: str, cwd: Path) -> bool:
        path = self.resolve(text, cwd) if len(text) < 1_000 else None
        return path is not None and self.around.view.kind(path) is not None

    def read(self, word: Word, cwd: Path, *, opens: bool = True) -> Path | None:
        """Returns the path, if it is known and in the workspace."""
        places = self.around.places
        if word.text in _PUBLIC:
            return None
        path = None if word.kind in ("unknown", "found") else self.resolve(word.text, cwd)
        if path is None:
            self.found.add("changes", f"It cannot be told which file {quote(word.text)} is.")
        elif opens and self.is_secret(word.text, path):
            self.found.add("escapes", f"{quote(word.text)} may hold secrets.")
        elif places.is_inside(path) or places.is_readable_outside(path):
            return path
        else:
            self._outside(word.text, path, "reads")
        return None

    def is_secret(self, text: str, path: Path) -> bool:
        places = self.around.places
        is_named = places.is_secret_name(Path(text).name) or places.is_secret_name(path.name)
        if is_named and self.around.view.kind(path) == "folder":  # such as a virtual environment called .env
            return places.is_secret(path / "file")
        return is_named or places.is_secret(path)

    def read_found(self, word: Word, *, opens: bool) -> None:
        """Whatever `find` or the like comes upon."""
        for path in word.within:
            if word.may_split and (
                odd := [path] * (" " in path.name) + self._look_into(path, True).odd_names
            ):
                self.found.add("changes", f"xargs would take {quote(odd[0].name)} for something else.")
            if opens:
                self.read(Word(str(path)), path)
        self.read_within(word.within * opens, follows_links=True)

    def read_within(self, folders: Sequence[Path], *, follows_links: bool, only: Sequence[str] = ()) -> None:
        name = self.around.places.folders.display_name
        for folder in folders:
            contents = self._look_into(folder, follows_links)
            secrets = [
                path
                for path in contents.secrets
                if follows_links
                or not only
                or self.around.view.kind(path) != "file"
                or any(fnmatchcase(path.name, pattern) for pattern in only)
            ]
            if not contents.is_whole:
                self.found.add("changes", f"{quote(name(folder))} is too large to check for secrets.")
            elif follows_links and contents.ways_out:
                way = quote(name(contents.ways_out[0]))
                self.found.add("changes", f"It may reach outside the workspace by way of {way}.")
            elif secrets:
                self.found.add("exposes", f"It would read {quote(name(secrets[0]))}, which may hold secrets.")

    def write(self, word: Word, cwd: Path) -> Path | None:
        """Returns the path, if it is known and an ordinary part of the workspace."""
        places = self.around.places
        if word.text in _SINKS:
            return None
        path = None if word.kind in ("unknown", "found") else self.resolve(word.text, cwd)
        if path is None:
            self.found.add("changes", f"It writes to {quote(word.text)}, which cannot be told in advance.")
            return None
        self.found.written.append(path)
        if _DISK.match(str(path)):
            self.found.add("forbidden", f"It would overwrite the disk {path}.")
        elif self.is_secret(word.text, path):
            self.found.add("escapes", f"{quote(word.text)} may hold secrets.")
        elif places.is_control_file(path) or places.is_control_file(Path(os.path.abspath(cwd / word.text))):
            self.found.add("escapes", f"{quote(word.text)} can control what runs later.")
        elif places.is_inside(path):
            return path
        else:
            self._outside(word.text, path, "may change")
        return None

    def wipe(self, words: Sequence[Word], cwd: Path, *, deletes: bool) -> None:
        """These are changed with all that is in them."""
        places = self.around.places
        paths = {
            self.resolve(word.text, cwd): word
            for word in words
            if word.text and word.kind in ("plain", "matched")
        }
        emptied = [path.parent for path, word in paths.items() if path and word.kind == "matched"]
        for folder in set(emptied):
            visible = [name for name, _ in self.around.view.entries(folder) if not name.startswith(".")]
            if {Path(word.text).name for word in words} >= set(visible):
                paths[folder] = Word(str(folder))
        for path in filter(None, paths):
            if _VITAL.fullmatch(path.as_posix()) or places.user_home.is_relative_to(path):
                self.found.add("forbidden", f"It would wreck {path}.")
            elif deletes and any(root.is_relative_to(path) for root in places.folders.roots):
                self.found.add("discards", "It would delete the whole workspace.")

    def enter_repository(self, cwd: Path) -> bool:
        """Git runs programs that a repository's settings name, even for a status. False if there is none."""
        view, start = self.around.view, self.resolve(".", cwd) or cwd
        for folder in (start, *start.parents):
            is_bare = view.kind(folder / "HEAD") is not None and view.kind(folder / "objects") is not None
            if not (kind := view.kind(folder / ".git")) and not is_bare:
                continue
            own = folder / (".git" if kind else "")
            own = folder / view.text(own, 4_000).removeprefix("gitdir:").strip() if kind == "file" else own
            common = own / view.text(own / "commondir", 4_000).strip()
            text = "\n".join(
                view.text(path, _MOST_CONFIG_BYTES) for path in (common / "config", own / "config.worktree")
            )
            if is_bare or len(text) >= _MOST_CONFIG_BYTES // 4 or RUNS_ON_READING.search(text):
                self.found.add("exposes", "This repository's settings can make git run other programs.")
            return True
        return False

    def _look_into(self, folder: Path, everywhere: bool) -> FolderScan:
        places, view, key = self.around.places, self.around.view, (folder, everywhere)
        if key not in self._walked:
            is_walked = places.is_inside(folder) and view.kind(folder) == "folder"
            self._walked[key] = scan_folders([folder] * is_walked, places, view, everywhere=everywhere)
        return self._walked[key]

    def _outside(self, text: str, path: Path, verb: str) -> None:
        is_scratch = (
            path.parts[1:2] == ("tmp",)
            and len(path.parts) > 2
            and not self.exists(path.parts[2], Path("/tmp"))
        )
        kind: Kind = "changes" if is_scratch and self.around.has_own_tmp else "escapes"
        where = f" ({path})" if text != str(path) else ""
        self.found.add(kind, f"It {verb} {quote(text)}{where}, outside the workspace.")
