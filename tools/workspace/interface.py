"""The one interface through which tools reach files and run commands."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

from tools.workspace.folders import Folders

if TYPE_CHECKING:
    from tools.workspace.path_kinds import PathClassifier

Sink = Callable[[bytes], Awaitable[None]]
Input = asyncio.Queue[bytes | None]  # None ends it


@dataclass(frozen=True)
class FileInfo:
    kind: Literal["file", "folder", "link", "special"]
    size: int
    mode: int
    changed_ns: int


@dataclass(frozen=True)
class CommandExit:
    """How a command ended. `code` is negative for a signal, and None after a timeout."""

    code: int | None
    ended_leftovers: bool = False  # processes that it left holding its output were stopped
    was_watched: bool = False
    refusals: tuple[str, ...] = ()  # why observers refused some of its writes


@dataclass(frozen=True)
class SandboxSupport:
    """How a workspace can confine commands."""

    name: str = ""  # empty if it cannot
    hides_secrets: bool = False  # secrets inside the workspace, too
    why_not: str = ""  # there is none, or no better one
    is_container: bool = False  # which no command leaves, confined or not
    watches_writes: bool = False  # observers hear of every write of a confined command


@dataclass(frozen=True)
class Confinement:
    classifier: "PathClassifier"
    can_write: bool = True  # to the workspace
    network: bool = False
    hides_secrets: bool = True  # the workspace's own secrets; those elsewhere are always hidden
    is_long_running: bool = False  # the user and other calls go on working meanwhile
    approved: set[Path] = field(default_factory=set, compare=False)  # what those have been allowed to write
    # Data of which undo has no copy, where no watch can keep it as it is changed.
    read_only: list[Path] = field(default_factory=list, compare=False)
    # Asks whether to run the command again with those writable, after they have stopped it.
    ask_to_write: Callable[[Sequence[Path]], Awaitable[bool]] | None = field(default=None, compare=False)
    # Asks whether to keep new files that could run code later, where it is not known who made them.
    ask_to_keep: Callable[[Sequence[Path]], Awaitable[bool]] | None = field(default=None, compare=False)
    # Filled in as the command runs: new files that could run code later, and whether each was renamed.
    hazards: dict[Path, bool] = field(default_factory=dict, compare=False)
    restored_secrets: list[Path] = field(
        default_factory=list, compare=False
    )  # secrets that it moved out of sight


@dataclass(frozen=True)
class SearchQuery:
    path: Path
    pattern: str | None  # None lists files
    glob: str | None
    limit: int


@dataclass(frozen=True, order=True)
class SearchHit:
    path: Path
    line: int = 0
    text: str = ""


@dataclass(frozen=True)
class SearchResult:
    hits: list[SearchHit]
    is_truncated: bool  # there are more
    problem: str = ""  # what could not be searched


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

    async def sandboxing(self) -> SandboxSupport: ...

    async def watches_writes(self, command: str, confinement: Confinement | None) -> bool:
        """Whether `run` would report this command to the observers of `tools.writes`."""

    async def environment(self) -> Mapping[str, str]:
        """The variables that commands get, as far as the gate needs them."""

    async def locate(self, path: str, *, follow: bool = True) -> Path:
        """The absolute path that `path` really names. With `follow` off, a final link stands for itself."""

    async def stat(self, path: Path) -> FileInfo | None: ...

    async def list_folder(self, folder: Path) -> list[str]:
        """What `folder` holds, sorted, with a slash after each folder."""

    async def read(self, path: Path, start: int = 0, size: int = -1) -> bytes: ...

    async def write(self, path: Path, data: bytes) -> None:
        """Set the contents, making folders as needed and keeping every other property of the file."""

    async def remove(self, path: Path) -> None:
        """Delete a file, a link or an empty folder."""

    async def move(self, source: Path, target: Path) -> None: ...

    async def search(self, query: SearchQuery) -> SearchResult: ...

    async def run(
        self,
        command: str,
        sink: Sink,
        timeout_s: float | None,
        *,
        confinement: Confinement | None = None,
        feed: Input | None = None,
    ) -> CommandExit:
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
