"""Finds the instruction files that apply: the user's own, the project's, and those of nested folders."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tools.base.encoding_detection import decode_text

_IMPORT_DEPTH = 5
_MOST_FILES = 50
_NAMES = ("agents.md", "claude.md", ".claude", ".cursorrules", ".cursor")
_CODE = re.compile(r"^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)|`[^`\n]*`", re.MULTILINE | re.DOTALL)
_IMPORT = re.compile(r"(?<![^\s(])@((?:\\ |[^\s)])+)")
_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)^---[ \t]*$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Instruction:
    path: Path
    text: str

    def __str__(self) -> str:
        return f"Instructions from {self.path}:\n{self.text}"


class InstructionReader:
    """Reads each file at most once. Its methods block."""

    def __init__(self, known: Iterable[str], most_bytes: int, is_secret: Callable[[Path], bool]) -> None:
        self._is_secret = is_secret
        self.found: list[Instruction] = []
        self.warnings: list[str] = []
        self._known = set(known)
        self._most_bytes = most_bytes

    def read_home(self, folder: Path) -> None:
        if path := _named(folder, "agents.md"):
            self._read(path, None, _IMPORT_DEPTH)

    def read_down_to(self, folder: Path, root: Path) -> None:
        """Read each folder's instructions from the top of `root`'s repository down to `folder`."""
        root, folder = root.resolve(), folder.resolve()
        top = next((parent for parent in (root, *root.parents) if os.path.exists(parent / ".git")), root)
        if top == Path.home().resolve():  # dotfiles kept in git do not make the whole home a project
            top = root
        for step in reversed((folder, *folder.parents)):
            if step.is_relative_to(top):
                for path in _files_of(step):
                    self._read(path, top, _IMPORT_DEPTH)

    def _read(self, path: Path, boundary: Path | None, depth: int) -> None:
        path = Path(os.path.realpath(path))
        if str(path) in self._known or not os.path.isfile(path):
            return
        self._known.add(str(path))
        if boundary is not None and not path.is_relative_to(boundary):
            # A cloned project must not be able to send the user's other files to the model.
            self.warnings.append(
                f"{path} is named by the project's instructions, but lies outside the project."
            )
            return
        if boundary is not None and self._is_secret(path):
            self.warnings.append(f"{path} is named by the project's instructions, but may hold secrets.")
            return
        if len(self.found) >= _MOST_FILES:
            self.warnings.append(f"{path} is past the limit of {_MOST_FILES} instruction files.")
            return
        text = self._text_of(path)
        if path.suffix.lower() == ".mdc":
            text = _cursor_rule(text)
        if text:
            self.found.append(Instruction(path, text))
        for target in _IMPORT.findall(_CODE.sub("", text)) if depth else ():
            name = os.path.expanduser(target.replace("\\ ", " ").replace("\\", "/").rstrip(".,;:!?"))
            self._read(path.parent / name, boundary, depth - 1)

    def _text_of(self, path: Path) -> str:
        try:
            with path.open("rb") as file:
                text = decode_text(file.read(4 * self._most_bytes + 8))
        except OSError as error:
            self.warnings.append(f"{path} cannot be read: {error.strerror}.")
            return ""
        if text is None:
            self.warnings.append(f"{path} is not a text file.")
        data = (text or "").strip().encode(errors="replace")
        if len(data) <= self._most_bytes:
            return data.decode()
        self.warnings.append(f"{path} was cut at {self._most_bytes:,} bytes (limits.instruction_bytes).")
        return data[: self._most_bytes].decode(errors="ignore") + "\n[cut: read the file for the rest]"


def _named(folder: Path, name: str) -> Path | None:
    """The entry of `folder` called `name` in any letter case."""
    return next((folder / each for each in _listing(folder) if each.lower() == name), None)


def _listing(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _files_of(folder: Path) -> Iterator[Path]:
    present = {name.lower(): folder / name for name in _listing(folder)[::-1] if name.lower() in _NAMES}
    if (main := present.get("agents.md") or present.get("claude.md")) or (
        ".claude" in present and (main := _named(present[".claude"], "claude.md"))
    ):
        yield main
    else:
        if ".cursorrules" in present:
            yield present[".cursorrules"]
        if ".cursor" in present:
            rules = sorted((present[".cursor"] / "rules").rglob("*"))
            yield from (path for path in rules if path.suffix.lower() in (".mdc", ".md"))


def _cursor_rule(text: str) -> str:
    """A rule that always applies is given whole. Any other is described, to be read when it fits."""
    match = _FRONT_MATTER.match(text)
    if not match:
        return text
    fields = {
        key.lower(): value.strip(" \t\"'")
        for key, value in re.findall(r"(?m)^(\w+)[ \t]*:(.*(?:\n[ \t-].*)*)", match[1])
    }
    if fields.get("alwaysapply", "").lower() == "true":
        return text[match.end() :].strip()
    conditions = [" ".join(fields[key].split()) for key in ("description", "globs") if fields.get(key)]
    return f"Read this file when your work concerns: {'; '.join(conditions)}" if conditions else ""
