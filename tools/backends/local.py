"""The workspace on this machine."""

import asyncio
import os
import uuid
from collections.abc import Sequence
from pathlib import Path

from tools.backends import disk, ripgrep
from tools.errors import ToolError
from tools.shell.environment import command_environment, find_program, shell
from tools.shell.processes import Processes
from tools.workspace import Exit, FileInfo, Folders, Found, Query, Sink

_SEARCH_TIMEOUT_S = 60


class LocalWorkspace:
    backend = "local"

    def __init__(
        self,
        folders: Folders,
        processes: Processes,
        *,
        withheld: Sequence[str] = (),
        sealed: Sequence[Path] = (),
    ) -> None:
        """Commands do not get the `withheld` variables. Paths that begin as a `sealed` one are refused."""
        self.folders = folders
        self.shell_name = Path(shell(processes.environ.get("PATH", os.defpath))[0]).stem
        self._processes = processes
        self._withheld = withheld
        self._sealed = tuple(os.path.realpath(path) for path in sealed)
        self.owner = uuid.uuid4().hex
        self._environments: dict[Folders, dict[str, str]] = {}

    async def locate(self, path: str, *, follow: bool = True) -> Path:
        if not path or "\0" in path:
            raise ToolError("path must not be empty or hold a NUL character.")
        return await asyncio.to_thread(self._locate, path, follow)

    async def stat(self, path: Path) -> FileInfo | None:
        return await asyncio.to_thread(disk.describe, path)

    async def names(self, folder: Path) -> list[str]:
        return await asyncio.to_thread(disk.names, folder)

    async def read(self, path: Path, start: int = 0, size: int = -1) -> bytes:
        return await asyncio.to_thread(disk.read, path, start, size)

    async def write(self, path: Path, data: bytes) -> None:
        await asyncio.to_thread(disk.write, path, data)

    async def remove(self, path: Path) -> None:
        await asyncio.to_thread(disk.remove, path)

    async def move(self, source: Path, target: Path) -> None:
        await asyncio.to_thread(disk.move, source, target)

    async def search(self, query: Query) -> Found:
        program = find_program("rg", (await self.environment())["PATH"])
        return await ripgrep.search(
            query, program, lambda argv, sink: self._run(argv, sink, _SEARCH_TIMEOUT_S)
        )

    async def run(self, command: str, sink: Sink, timeout_s: float) -> Exit:
        return await self._run([*shell((await self.environment())["PATH"]), command], sink, timeout_s)

    async def clean_up_after(self, owner: str, written: Sequence[Path]) -> None:
        if owner:
            await self._processes.end_orphans(owner)
        for path in written:
            await asyncio.to_thread(disk.remove_drafts, path)

    async def close(self) -> None:
        await self._processes.end(self.owner)

    async def environment(self) -> dict[str, str]:
        """The variables that commands get."""
        folders, processes = self.folders, self._processes
        if folders not in self._environments:
            login_path = await processes.login_path()
            self._environments[folders] = await asyncio.to_thread(
                command_environment,
                processes.environ,
                folders,
                login_path=login_path,
                withheld=self._withheld,
            )
        return self._environments[folders]

    async def _run(self, argv: Sequence[str], sink: Sink, timeout_s: float) -> Exit:
        env = await self.environment()
        return await self._processes.run(
            argv, sink, owner=self.owner, cwd=self.folders.cwd, env=env, timeout_s=timeout_s
        )

    def _locate(self, text: str, follow: bool) -> Path:
        given = self.folders.cwd / os.path.expanduser(text)
        if follow or given.name in ("", ".."):
            real = Path(os.path.realpath(given))
        else:
            real = Path(os.path.realpath(given.parent), given.name)
        if str(real).startswith(self._sealed):
            # Closing any descriptor of a database drops this process's locks on it.
            raise ToolError(f"{text} is part of Talaria's ledger, which the file tools never open.")
        # Editors know a file by the folder they opened, which may itself lie behind a link.
        for root in self.folders.roots:
            if real.is_relative_to(real_root := os.path.realpath(root)):
                return root / real.relative_to(real_root)
        return real
