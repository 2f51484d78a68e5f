"""The folders that a session's confined commands have to themselves."""

import asyncio
import shutil
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from tools.base.cancellation import uninterrupted
from tools.sandbox.allowed_paths import AllowedPaths, bounds_of
from tools.sandbox.quarantine import Quarantine
from tools.workspace.interface import CommandExit, Confinement
from tools.workspace.write_observers import observing_writes


@dataclass
class SandboxedCommands:
    """Counts the confined commands that are running and can write, whose files are not vetted yet."""

    count: int = 0


class PrivateFolders:
    """The cache is the project's and stays. The temporary folder goes with the session."""

    def __init__(self, cache: Path, sandboxed: SandboxedCommands | None = None) -> None:
        self._sandboxed = sandboxed or SandboxedCommands()
        self._cache = cache
        self._tmp: Path | None = None

    def tmp(self) -> Path:
        if self._tmp is None or not self._tmp.is_dir():
            self._tmp = Path(tempfile.mkdtemp(prefix="talaria-")).resolve()
        return self._tmp

    async def run(
        self, confinement: Confinement, launch: Callable[[AllowedPaths], Awaitable[CommandExit]]
    ) -> CommandExit:
        bounds = await asyncio.to_thread(bounds_of, confinement, self.tmp(), self._cache)
        if bounds.contents is None or not bounds.writes:
            return await launch(bounds)
        patrol = await asyncio.to_thread(Quarantine, confinement, bounds)
        rounds = asyncio.create_task(patrol.keep_watch())
        self._sandboxed.count += 1
        try:
            with observing_writes(patrol):
                ending = await launch(bounds)
            await patrol.ask_about_doubtful_files()
            return ending
        finally:
            rounds.cancel()
            try:
                await uninterrupted(asyncio.to_thread(patrol.make_round))
            finally:
                self._sandboxed.count -= 1

    async def close(self) -> None:
        if self._tmp is not None:
            await asyncio.to_thread(shutil.rmtree, self._tmp, ignore_errors=True)
