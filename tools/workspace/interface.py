"""The one interface through which tools reach files and run commands."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

if TYPE_CHECKING:
    from tools.workspace.path_kinds import Places

Sink = Callable[[bytes], Awaitable[None]]
Input = asyncio.Queue[bytes | None]  # None ends it


def is_within(path: Path, folder: Path) -> bool:
    """As `path.is_relative_to(folder)`, which is too slow for the gate."""
    text, start = os.path.normcase(path), os.path.normcase(folder)
    return text == start or text.startswith(start.rstrip(os.sep) + os.sep)


@dataclass(frozen=True)
class Folders:
    """The folders that a session works in, spelled as the user gave them."""

    cwd: Path
    extra: tuple[Path, ...] = ()

    @property
    def roots(self) -> tuple[Path, ...]:
        return (self.cwd, *self.extra)

    def root_of(self, path: Path) -> Path | None:
        """The folder that holds `path`, which must come from `Workspace.locate`."""
        return next((root for root in self.roots if is_within(path, root)), None)

    def respell(self, real: Path) -> Path:
        """Editors know a file by the folder that they opened, which may itself lie behind a link."""
        for root, real_root in self._real_roots:
            if is_within(real, real_root):
                return real if root == real_root else root / real.relative_to(real_root)
        return real

    @cached_property
    def _real_roots(self) -> list[tuple[Path, Path]]:
        return [(root, Path(os.path.realpath(root))) for root in self.roots]

    def name(self, path: Path) -> str:
        """The short way to write `path` for the model or the user."""
        return path.relative_to(self.cwd).as_posix() if path.is_relative_to(self.cwd) else str(path)


@dataclass(frozen=True)
class FileInfo:
    kind: Literal["file", "folder", "link", "special"]
    size: int
    mode: int
    changed_ns: int


@dataclass(frozen=True)
class Exit:
    """How a command ended. `code` is negative for a signal, and None after a timeout."""

    code: int | None
    ended_leftovers: bool = False  # processes that it left holding its output were stopped
    was_watched: bool = False
    refusals: tuple[str, ...] = ()  # why observers refused some of its writes


@dataclass(frozen=True)
class Sandboxing:
    """How a workspace can confine commands."""

    name: str = ""  # empty if it cannot
    hides: bool = False  # secrets inside the workspace, too
    why_not: str = ""  # there is none, or no better one
    is_container: bool = False  # which no command leaves, confined or not
    watches: bool = False  # observers hear of every write of a confined command


@dataclass(frozen=True)
class Confinement:
    places: "Places"
    writes: bool = True  # to the workspace
    network: bool = False
    hides: bool = True  # the workspace's own secrets; those elsewhere are always hidden
    lasts: bool = False  # the user and other calls go on working meanwhile
    approved: set[Path] = field(default_factory=set, compare=False)  # what those have been allowed to write
    # Data of which undo has no copy, where no watch can keep it as it is changed.
    read_only: list[Path] = field(default_factory=list, compare=False)
    # Asks whether to run the command again with those writable, after they have stopped it.
    ask_to_write: Callable[[Sequence[Path]], Awaitable[bool]] | None = field(default=None, compare=False)
    # Asks whether to keep new files that could run code later, where it is not known who made them.
    ask_to_keep: Callable[[Sequence[Path]], Awaitable[bool]] | None = field(default=None, compare=False)
    # Filled in as the command runs: new files that could run code later, and whether each was renamed.
    hazards: dict[Path, bool] = field(default_factory=dict, compare=False)
    put_back: list[Path] = field(default_factory=list, compare=False)  # secrets that it moved out of sight


@dataclass(frozen=True)
class Query:
    path: Path
    pattern: str | None  # None lists files
    glob: str | None
    limit: int


@dataclass(frozen=True, order=True)
class Hit:
    path: Path
    line: int = 0
    text: str = ""


@dataclass(frozen=True)
class Found:
    hits: list[Hit]
    cut: bool  # there are more
    trouble: str = ""  # what could not be searched


class Workspace(Protocol):
    """File methods raise OSError, as the standard library's do."""

    backend: str
    shell_name: str
    owner: str  # marks the processes that it starts
    folders: Folders
    is_local: bool  # its folders are this machine's, so checkpoints and the editor's buffers apply

    @property
    def user_home(self) -> Path: ...

    async def open(self) -> None:
        """Make it ready, unless it is. Raises BackendError."""

    async def sandboxing(self) -> Sandboxing: ...

    async def watches_writes(self, command: str, confinement: Confinement | None) -> bool:
        """Whether `run` would report this command to the observers of `tools.writes`."""

    async def environment(self) -> Mapping[str, str]:
        """The variables that commands get, as far as the gate needs them."""

    async def locate(self, path: str, *, follow: bool = True) -> Path:
        """The absolute path that `path` really names. With `follow` off, a final link stands for itself."""

    async def stat(self, path: Path) -> FileInfo | None: ...

    async def names(self, folder: Path) -> list[str]:
        """What `folder` holds, sorted, with a slash after each folder."""

    async def read(self, path: Path, start: int = 0, size: int = -1) -> bytes: ...

    async def write(self, path: Path, data: bytes) -> None:
        """Set the contents, making folders as needed and keeping every other property of the file."""

    async def remove(self, path: Path) -> None:
        """Delete a file, a link or an empty folder."""

    async def move(self, source: Path, target: Path) -> None: ...

    async def search(self, query: Query) -> Found: ...

    async def run(
        self,
        command: str,
        sink: Sink,
        timeout_s: float | None,
        *,
        confinement: Confinement | None = None,
        feed: Input | None = None,
    ) -> Exit:
        """Run a shell command in `folders.cwd`. A timeout or a cancel ends all that it started."""

    async def clean_up_after(self, owner: str, written: Sequence[Path]) -> None:
        """End the processes of an `owner` that died, and remove what its unfinished writes left."""

    async def close(self) -> None:
        """End whatever this workspace's commands left running."""


class Buffers(Protocol):
    """An editor's open documents, laid over a local workspace."""

    @property
    def can_read(self) -> bool: ...

    @property
    def can_write(self) -> bool: ...

    def keeps_form(self, path: Path, text: str) -> bool:
        """Whether it has just read `path` as `text`, and a write keeps the encoding, BOM and line endings."""

    async def read(self, path: Path) -> str | None:
        """The text as the editor has it, or None if it has no such file. May raise DeclinedError."""

    async def write(self, path: Path, text: str) -> None:
        """Raises ToolError if the editor refuses."""
