"""A bundle is all of a skill's files, held in memory to be compared, shown or written. This blocks."""

import hashlib
import os
import re
import stat
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from agent.base.errors import AgentError
from agent.features.skills.folders import GENERATED_NAMES, sorted_entries
from tools.base.diffs import unified_diff
from tools.base.encoding_detection import decode_text
from tools.base.limits import MIB

PIN_FILE_NAME = ".talaria-pin.json"  # It records where an installed skill came from.
MAX_SKILL_FILES = 2_000
MAX_SKILL_BYTES = 50 * MIB

_MAX_PATH_BYTES = 239
# A backslash or a colon, which mean something in a Windows path, and control or invisible characters.
_UNSAFE_CHARACTER = re.compile(
    r"[\\:\x00-\x1f\x7f\u200c-\u200f\u202a-\u202e\u2066-\u206f\ufeff\ud800-\udfff]"
)
_FORBIDDEN_PATH_PARTS = ("", ".git", "git~1", PIN_FILE_NAME)  # On Windows, git~1 is a short name for .git.
_SKIPPED_NAMES = GENERATED_NAMES | {".git", PIN_FILE_NAME}
_SCRIPT_ENDINGS = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".ps1", ".bat", ".cmd")


class SkillError(AgentError):
    """A skill cannot be fetched, changed or published."""


@dataclass(frozen=True)
class BundleFile:
    data: bytes
    is_executable: bool = False

    @property
    def digest(self) -> str:
        """A hash that ignores line endings, since git may change those on the way to a teammate."""
        return hashlib.sha256(self.data.replace(b"\r\n", b"\n")).hexdigest()


Bundle = Mapping[str, BundleFile]  # The keys are paths within the skill, with `/` between their parts.


def is_safe_path(relative_path: str) -> bool:
    """Whether a path stays within its folder on every system, and out of git's files and our own."""
    if len(relative_path.encode(errors="replace")) > _MAX_PATH_BYTES:
        return False
    if _UNSAFE_CHARACTER.search(relative_path):
        return False
    # Windows ignores dots and spaces at the end of a name. Stripping them also turns `.` and `..` into "".
    parts = {part.lower().rstrip(". ") for part in relative_path.split("/")}
    return parts.isdisjoint(_FORBIDDEN_PATH_PARTS)


def is_script(name: str, file: BundleFile) -> bool:
    return file.is_executable or file.data.startswith(b"#!") or name.lower().endswith(_SCRIPT_ENDINGS)


def walk_files(folder: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield the relative path and the entry of all under `folder` that is not itself a folder.

    The least deeply nested come first. No link is followed, and generated files and git's are skipped.
    """
    pending_prefixes = deque([""])
    while pending_prefixes:
        prefix = pending_prefixes.popleft()
        for entry in sorted_entries(folder / prefix):
            if entry.name in _SKIPPED_NAMES:
                continue
            if entry.is_dir(follow_symlinks=False):
                pending_prefixes.append(f"{prefix}{entry.name}/")
            else:
                yield f"{prefix}{entry.name}", entry


def check_size(skill_location: str | Path, file_count: int, total_bytes: int) -> None:
    """Raise SkillError if a skill has too many files or bytes."""
    if file_count > MAX_SKILL_FILES or total_bytes > MAX_SKILL_BYTES:
        raise SkillError(
            f"{skill_location} is too large. A skill may have {MAX_SKILL_FILES:,} files and "
            f"{MAX_SKILL_BYTES // MIB} MiB."
        )


def read_bundle(folder: Path) -> dict[str, BundleFile]:
    """Read the regular files with safe paths under `folder`. A missing folder gives an empty bundle."""
    if not folder.is_dir():
        return {}

    files: dict[str, BundleFile] = {}
    total_bytes = 0
    for name, entry in walk_files(folder):
        if not entry.is_file(follow_symlinks=False) or not is_safe_path(name):
            continue
        status = entry.stat()
        total_bytes += status.st_size
        check_size(folder, len(files) + 1, total_bytes)
        files[name] = BundleFile(Path(entry).read_bytes(), is_executable=bool(status.st_mode & stat.S_IXUSR))
    return files


def apply_changes(folder: Path, old: Bundle, new: Bundle) -> None:
    """Turn the files of `old` into those of `new`, and leave all else in `folder` as it is."""
    for name in old.keys() - new.keys():
        (folder / name).unlink()
        _remove_empty_parents(folder, name)

    for name, file in new.items():
        if file == old.get(name):
            continue
        path = path_without_links(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if name in old:
            path.unlink()
        # Mode "x" fails if two names are the same file, on a disk that ignores letter case.
        with path.open("xb") as stream:
            stream.write(file.data)
        if file.is_executable:
            make_executable(path)


def _remove_empty_parents(folder: Path, relative_path: str) -> None:
    """Remove the empty folders above `relative_path`, up to but not including `folder`."""
    for parent in Path(relative_path).parents[:-1]:
        if not any((folder / parent).iterdir()):
            (folder / parent).rmdir()


def make_executable(path: Path) -> None:
    """Let everyone who may read the file execute it."""
    mode = path.stat().st_mode
    read_bits = mode & 0o444
    path.chmod(mode | (read_bits >> 2))


def path_without_links(folder: Path, relative_path: str) -> Path:
    """Join the two paths. Raises SkillError if any part below `folder` is a symbolic link."""
    path = Path(relative_path)
    if any((folder / step).is_symlink() for step in (path, *path.parents[:-1])):
        raise SkillError(
            f"{relative_path} is a link or lies behind one, and nothing is written through a link."
        )
    return folder / relative_path


def describe_difference(old: Bundle, new: Bundle) -> str:
    """Return a heading and a diff for each file that differs between the bundles."""
    lines = []
    for name in sorted({*old, *new}):
        before = old.get(name)
        after = new.get(name)
        if before != after:
            lines += [_change_heading(name, before, after), _diff_file(before, after)]
    return "\n".join(lines)


def _change_heading(name: str, before: BundleFile | None, after: BundleFile | None) -> str:
    if after is None:
        return f"--- {name} (deleted)"
    state = "new" if before is None else "changed"
    script_note = ", script" if is_script(name, after) else ""
    return f"--- {name} ({state}{script_note})"


def _diff_file(before: BundleFile | None, after: BundleFile | None) -> str:
    """Return the diff of two versions of a file, or a note if there is none to show. None means absent."""
    old_text = decode_text(before.data) if before else ""
    new_text = decode_text(after.data) if after else ""
    if old_text is None or new_text is None:
        size = len(after.data) if after else 0
        return f"Binary, {size:,} bytes."
    return unified_diff(old_text, new_text) or "The text is the same."
