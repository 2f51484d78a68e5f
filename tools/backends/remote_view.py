"""The files of a remote workspace, as the gate looks at them."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from tools.backends.remote import RemoteWorkspace
from tools.base.errors import ToolError

T = TypeVar("T")


@dataclass(frozen=True)
class RemoteFileView:
    """A `FileView` for use in a thread. Each call is a round trip, which is made on the event loop."""

    workspace: RemoteWorkspace
    loop: asyncio.AbstractEventLoop
    max_folders: int = 30

    def resolve(self, path: Path) -> Path | None:
        return self._run_on_loop(self.workspace.locate(str(path)))

    def kind(self, path: Path) -> str | None:
        info = self._run_on_loop(self.workspace.stat(path))
        return info.kind if info else None

    def entries(self, folder: Path) -> list[tuple[str, str]]:
        return self._run_on_loop(self.workspace.entries(folder)) or []

    def text(self, path: Path, max_bytes: int) -> str:
        if self.kind(path) != "file":
            return ""
        data = self._run_on_loop(self.workspace.read(path, 0, max_bytes)) or b""
        return data.decode(errors="replace")

    def _run_on_loop(self, operation: Coroutine[Any, Any, T]) -> T | None:
        """Block until the event loop has run `operation`. Returns its result, or None if it failed."""
        try:
            return asyncio.run_coroutine_threadsafe(operation, self.loop).result()
        except (OSError, ToolError):
            return None
