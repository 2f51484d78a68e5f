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
    """Each look is a round trip, made on the event loop."""

    workspace: RemoteWorkspace
    loop: asyncio.AbstractEventLoop
    most_folders: int = 30

    def resolve(self, path: Path) -> Path | None:
        return self._wait(self.workspace.locate(str(path)))

    def kind(self, path: Path) -> str | None:
        info = self._wait(self.workspace.stat(path))
        return info.kind if info else None

    def entries(self, folder: Path) -> list[tuple[str, str]]:
        return self._wait(self.workspace.entries(folder)) or []

    def text(self, path: Path, most_bytes: int) -> str:
        if self.kind(path) != "file":
            return ""
        return (self._wait(self.workspace.read(path, 0, most_bytes)) or b"").decode(errors="replace")

    def _wait(self, step: Coroutine[Any, Any, T]) -> T | None:
        try:
            return asyncio.run_coroutine_threadsafe(step, self.loop).result()
        except (OSError, ToolError):
            return None
