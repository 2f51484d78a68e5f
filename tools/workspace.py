"""The one interface through which tools reach files and run commands."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

Sink = Callable[[bytes], Awaitable[None]]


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
        return next((root for root in self.roots if path.is_relative_to(root)), None)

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

    async def run(self, command: str, sink: Sink, timeout_s: float) -> Exit:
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

    async def read(self, path: Path) -> str | None:
        """The text as the editor has it, or None if it has no such file. May raise DeclinedError."""

    async def write(self, path: Path, text: str) -> None:
        """Raises ToolError if the editor refuses."""
