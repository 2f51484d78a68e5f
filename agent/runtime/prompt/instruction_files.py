"""Finds the instruction files (AGENTS.md and its like) of the user, the project and nested folders."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from agent.base.front_matter import lenient
from agent.base.front_matter.block import split_front_matter
from tools.base.encoding_detection import decode_text

_MAX_IMPORT_DEPTH = 5
_MAX_FILES = 50
_MAX_BYTES_PER_CHAR = 4
_BYTE_ORDER_MARK_ALLOWANCE = 8
_RELEVANT_NAMES = ("agents.md", "claude.md", ".claude", ".cursorrules", ".cursor")

# Markdown code: a fenced block, which may be left open, or an inline span.
_MARKDOWN_CODE = re.compile(r"^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)|`[^`\n]*`", re.MULTILINE | re.DOTALL)
# An import such as `@docs/style.md`, at the start of a word. A space in the path has a backslash before it.
_IMPORT = re.compile(r"(?<![^\s(])@((?:\\ |[^\s)])+)")


@dataclass(frozen=True)
class Instruction:
    path: Path
    text: str

    def __str__(self) -> str:
        return f"Instructions from {self.path}:\n{self.text}"


class InstructionReader:
    """Collects instruction files in `found`, each at most once, and problems in `warnings`. It blocks."""

    def __init__(self, known_paths: Iterable[str], max_bytes: int, is_secret: Callable[[Path], bool]) -> None:
        """The files in `known_paths` are skipped. Each of the others is cut at `max_bytes`."""
        self.found: list[Instruction] = []
        self.warnings: list[str] = []
        self._known_paths = set(known_paths)
        self._max_bytes = max_bytes
        self._is_secret = is_secret

    def read_user_file(self, config_folder: Path) -> None:
        """Read the user's own AGENTS.md, which may import files from anywhere."""
        if path := _find_ignoring_case(config_folder, "agents.md"):
            self._read_with_imports(path, None, _MAX_IMPORT_DEPTH)

    def read_down_to(self, folder: Path, root: Path) -> None:
        """Read the instructions of each folder, from the top of the repository of `root` down to `folder`."""
        top = _project_top(root.resolve())
        folder = folder.resolve()
        for ancestor in reversed((folder, *folder.parents)):
            if ancestor.is_relative_to(top):
                for path in _instruction_files_in(ancestor):
                    self._read_with_imports(path, top, _MAX_IMPORT_DEPTH)

    def _read_with_imports(self, path: Path, boundary: Path | None, depth_left: int) -> None:
        """Read a file and then those that it imports. If `boundary` is set, all must lie in that folder."""
        path = Path(os.path.realpath(path))
        if str(path) in self._known_paths or not os.path.isfile(path):
            return
        self._known_paths.add(str(path))
        if warning := self._reason_to_skip(path, boundary):
            self.warnings.append(warning)
            return

        text = self._read_text(path)
        if path.suffix.lower() == ".mdc":
            text = _cursor_rule_text(text)
        if text:
            self.found.append(Instruction(path, text))

        if depth_left:
            for name in _imported_paths(text):
                self._read_with_imports(path.parent / name, boundary, depth_left - 1)

    def _reason_to_skip(self, path: Path, boundary: Path | None) -> str:
        """A warning that says why this file must not be read, or ""."""
        # A cloned project must not be able to send the user's other files, or secrets, to the model.
        if boundary is not None and not path.is_relative_to(boundary):
            return f"{path} is named by the project's instructions, but lies outside the project."
        if boundary is not None and self._is_secret(path):
            return f"{path} is named by the project's instructions, but may hold secrets."
        if len(self.found) >= _MAX_FILES:
            return f"{path} is past the limit of {_MAX_FILES} instruction files."
        return ""

    def _read_text(self, path: Path) -> str:
        """The file's text, cut to the size limit. A file that cannot be read adds a warning, and is empty."""
        try:
            with path.open("rb") as file:
                # In any encoding, this is enough to tell whether the text is over the limit in UTF-8.
                text = decode_text(
                    file.read(_MAX_BYTES_PER_CHAR * self._max_bytes + _BYTE_ORDER_MARK_ALLOWANCE)
                )
        except OSError as error:
            self.warnings.append(f"{path} cannot be read: {error.strerror}.")
            return ""
        if text is None:
            self.warnings.append(f"{path} is not a text file.")
            return ""

        data = text.strip().encode(errors="replace")
        if len(data) <= self._max_bytes:
            return data.decode()
        self.warnings.append(f"{path} was cut at {self._max_bytes:,} bytes (limits.instruction_bytes).")
        return data[: self._max_bytes].decode(errors="ignore") + "\n[cut: read the file for the rest]"


def _project_top(root: Path) -> Path:
    """The top of the git repository that holds `root`, or `root` itself if there is none."""
    top = next((folder for folder in (root, *root.parents) if os.path.exists(folder / ".git")), root)
    if top == Path.home().resolve():  # Dotfiles kept in git do not make the whole home folder a project.
        return root
    return top


def _imported_paths(text: str) -> list[str]:
    """The paths that `text` imports as `@path`, outside code and without trailing punctuation."""
    paths = []
    for written in _IMPORT.findall(_MARKDOWN_CODE.sub("", text)):
        path = written.replace("\\ ", " ").replace("\\", "/").rstrip(".,;:!?")
        paths.append(os.path.expanduser(path))
    return paths


def _find_ignoring_case(folder: Path, lower_case_name: str) -> Path | None:
    return next((folder / name for name in _sorted_names(folder) if name.lower() == lower_case_name), None)


def _sorted_names(folder: Path) -> list[str]:
    """The names in `folder`, or none if it cannot be listed."""
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _instruction_files_in(folder: Path) -> list[Path]:
    """The folder's AGENTS.md, or else its CLAUDE.md, or else Cursor's rules. Letter case does not matter."""
    present: dict[str, Path] = {}
    for name in _sorted_names(folder):
        if name.lower() in _RELEVANT_NAMES:
            present.setdefault(name.lower(), folder / name)

    main_file = present.get("agents.md") or present.get("claude.md")
    if main_file is None and ".claude" in present:
        main_file = _find_ignoring_case(present[".claude"], "claude.md")
    if main_file:
        return [main_file]

    cursor_rules = []
    if ".cursorrules" in present:
        cursor_rules.append(present[".cursorrules"])
    if ".cursor" in present:
        paths = sorted((present[".cursor"] / "rules").rglob("*"))
        cursor_rules += [path for path in paths if path.suffix.lower() in (".mdc", ".md")]
    return cursor_rules


def _cursor_rule_text(text: str) -> str:
    """What the model is told of a Cursor rule: all of one that always applies, or else when to read it."""
    front_matter = split_front_matter(text)
    if not front_matter:
        return text

    # Cursor's front matter is often not valid YAML, as with `globs: *.py`.
    raw_values = lenient.raw_values(front_matter.source)
    fields = {key: lenient.read_literal_text(value).strip("\"' ") for key, value in raw_values.items()}
    if fields.get("alwaysapply", "").lower() == "true":
        return front_matter.body

    conditions = [fields[key] for key in ("description", "globs") if fields.get(key)]
    return f"Read this file when your work concerns: {'; '.join(conditions)}" if conditions else ""
