"""A skill's files in memory, as they are compared, shown and written. This blocks."""

import hashlib
import os
import re
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from agent.base.errors import AgentError
from agent.features.skills.folders import GENERATED_NAMES, sorted_entries
from tools.base.diffs import unified_diff
from tools.base.encoding_detection import decode_text
from tools.base.limits import MIB

PIN_FILE_NAME = ".talaria-pin.json"
MOST_FILES, MOST_BYTES = 2_000, 50 * MIB

_ODD = re.compile(r"[\\:\x00-\x1f\x7f\u200c-\u200f\u202a-\u202e\u2066-\u206f\ufeff\ud800-\udfff]")
_SCRIPT_ENDINGS = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".ps1", ".bat", ".cmd")


class SkillError(AgentError):
    """A skill cannot be fetched, changed or published."""


@dataclass(frozen=True)
class BundleFile:
    data: bytes
    is_executable: bool = False

    @property
    def digest(self) -> str:
        """Git may change line endings on the way to a teammate, which is no edit."""
        return hashlib.sha256(self.data.replace(b"\r\n", b"\n")).hexdigest()


Bundle = Mapping[str, BundleFile]  # by path within the skill


def is_safe_path(name: str) -> bool:
    """Whether the path `name` stays within a folder on every system, and out of git's and our own files."""
    parts = {part.lower().rstrip(". ") for part in name.split("/")}
    is_short = len(name.encode(errors="replace")) < 240
    return is_short and not _ODD.search(name) and parts.isdisjoint(("", ".git", "git~1", PIN_FILE_NAME))


def is_script(name: str, file: BundleFile) -> bool:
    return file.is_executable or file.data.startswith(b"#!") or name.lower().endswith(_SCRIPT_ENDINGS)


def walk_files(folder: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """All that is no folder, the nearest first. No link is followed."""
    waiting = deque([""])
    while waiting:
        for entry in sorted_entries(folder / (start := waiting.popleft())):
            if entry.name in (*GENERATED_NAMES, ".git", PIN_FILE_NAME):
                continue
            if entry.is_dir(follow_symlinks=False):
                waiting.append(f"{start}{entry.name}/")
            else:
                yield f"{start}{entry.name}", entry


def check_size(what: object, count: int, size: int) -> None:
    if count > MOST_FILES or size > MOST_BYTES:
        raise SkillError(f"{what} is too large. A skill may have {MOST_FILES:,} files and 50 MiB.")


def read_bundle(folder: Path) -> dict[str, BundleFile]:
    """Its regular files, if it exists."""
    files, size = dict[str, BundleFile](), 0
    for name, entry in walk_files(folder) if folder.is_dir() else ():
        if entry.is_file(follow_symlinks=False) and is_safe_path(name):
            check_size(folder, len(files) + 1, size := size + entry.stat().st_size)
            files[name] = BundleFile(Path(entry).read_bytes(), bool(entry.stat().st_mode & 0o100))
    return files


def apply_changes(folder: Path, old: Bundle, new: Bundle) -> None:
    """Turn the files of `old` into those of `new`, and leave all else in `folder`."""
    for name in old.keys() - new.keys():
        (folder / name).unlink()
        for parent in Path(name).parents[:-1]:
            if not any((folder / parent).iterdir()):
                (folder / parent).rmdir()
    for name, file in new.items():
        if file != old.get(name):
            path = path_without_links(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            if name in old:
                path.unlink()
            with path.open("xb") as stream:  # two names may be one, where letter case does not count
                stream.write(file.data)
            if file.is_executable:
                make_executable(path)


def make_executable(path: Path) -> None:
    mode = path.stat().st_mode
    path.chmod(mode | (mode & 0o444) >> 2)


def path_without_links(folder: Path, name: str) -> Path:
    if any((folder / step).is_symlink() for step in (Path(name), *Path(name).parents[:-1])):
        raise SkillError(f"{name} is a link or lies behind one, and nothing is written through a link.")
    return folder / name


def describe_difference(old: Bundle, new: Bundle) -> str:
    lines = []
    for name in sorted({*old, *new}):
        if (before := old.get(name)) == (after := new.get(name)):
            continue
        state = "new" if before is None else "deleted" if after is None else "changed"
        lines.append(f"--- {name} ({state}{', script' * bool(after and is_script(name, after))})")
        was, now = (decode_text(file.data) if file else "" for file in (before, after))
        if was is None or now is None:
            lines.append(f"Binary, {len(after.data) if after else 0:,} bytes.")
        else:
            lines.append(unified_diff(was, now) or "The text is the same.")
    return "\n".join(lines)
