"""A workspace in a container, which has the session's folders mounted at their own paths."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, cast

from tools.backends.local import LocalWorkspace
from tools.backends.remote import Link, RemoteWorkspace
from tools.errors import ToolError
from tools.sandbox.bounds import Bounds
from tools.workspace import (
    Confinement,
    Exit,
    FileInfo,
    Folders,
    Found,
    Input,
    Query,
    Sandboxing,
    Sink,
    Workspace,
)


@dataclass(frozen=True, order=True)
class Mount:
    target: Path
    source: Path
    is_writable: bool


class Container(Link, Protocol):
    mounts: tuple[Mount, ...]  # from the next `open` on


class ContainerWorkspace(RemoteWorkspace):
    """Files in the session's folders are reached directly, and all others inside the container."""

    is_local = True

    def __init__(self, backend: str, container: Container, local: LocalWorkspace) -> None:
        super().__init__(backend, container, local.folders)
        self._container = container
        self._local = local
        self._quarters = local.quarters
        self._guards: frozenset[Mount] = frozenset()
        self._running = 0

    @property
    def user_home(self) -> Path:
        return self._local.user_home

    async def open(self) -> None:
        self._container.mounts = await asyncio.to_thread(self._mounts, self._quarters.tmp())
        await super().open()

    async def sandboxing(self) -> Sandboxing:
        return Sandboxing(self.backend, hides=True, is_container=True)

    async def locate(self, path: str, *, follow: bool = True) -> Path:
        if not path.startswith("~") and self._is_mounted(
            real := await self._local.locate(path, follow=follow)
        ):
            return real
        real = await super().locate(path, follow=follow)
        return await self._local.locate(str(real), follow=follow) if self._is_mounted(real) else real

    async def stat(self, path: Path) -> FileInfo | None:
        return await self._way_to(path).stat(path)

    async def names(self, folder: Path) -> list[str]:
        return await self._way_to(folder).names(folder)

    async def read(self, path: Path, start: int = 0, size: int = -1) -> bytes:
        return await self._way_to(path).read(path, start, size)

    async def write(self, path: Path, data: bytes) -> None:
        await self._way_to(path).write(path, data)

    async def remove(self, path: Path) -> None:
        await self._way_to(path).remove(path)

    async def move(self, source: Path, target: Path) -> None:
        await self._way_to(source, target).move(source, target)

    async def search(self, query: Query) -> Found:
        return await self._way_to(query.path).search(query)

    async def run(
        self,
        command: str,
        sink: Sink,
        timeout_s: float,
        *,
        confinement: Confinement | None = None,
        feed: Input | None = None,
    ) -> Exit:
        async def launch(bounds: Bounds | None) -> Exit:
            if confinement is None or confinement.hides:
                await self._guard(
                    await asyncio.to_thread(self._guards_for, bounds) if bounds else frozenset()
                )
            self._running += 1
            try:
                return await self._run(command, sink, timeout_s, feed)
            finally:
                self._running -= 1

        return await (self._quarters.run(confinement, launch) if confinement else launch(None))

    async def clean_up_after(self, owner: str, written: Sequence[Path]) -> None:
        await self._local.clean_up_after(owner, written)

    async def close(self) -> None:
        await super().close()
        await self._local.close()

    def _settled(self, real_cwd: Path) -> Folders:
        return self.folders

    def _way_to(self, *paths: Path) -> Workspace:
        return self._local if all(map(self._is_mounted, paths)) else cast(Workspace, super())

    def _is_mounted(self, path: Path) -> bool:
        return self.folders.root_of(path) is not None

    async def _guard(self, wanted: frozenset[Mount]) -> None:
        """A container's mounts are fixed, so other guards take another container. Only /tmp carries over."""
        if self._running and not wanted <= self._guards:
            raise ToolError(
                "The container must restart to hide the workspace's secrets. Stop its commands first."
            )
        if not self._running:
            self._guards = wanted
        await self.open()

    def _guards_for(self, bounds: Bounds) -> frozenset[Mount]:
        respell, empty = self.folders.respell, bounds.cache / "empty"
        empty.mkdir(exist_ok=True)
        mounts = [Mount(respell(path), path, True) for path in bounds.pinned]
        mounts += [Mount(respell(path), path, False) for path in bounds.frozen]
        mounts += [Mount(respell(p), empty if p.is_dir() else Path(os.devnull), False) for p in bounds.hidden]
        return frozenset(mount for mount in mounts if self._is_mounted(mount.target))

    def _mounts(self, tmp: Path) -> tuple[Mount, ...]:
        roots = [Mount(root, root.resolve(), True) for root in self.folders.roots]
        for root in self.folders.roots:  # or the engine would make these, and we could not remove them
            if Path("/tmp") in root.parents:
                (tmp / root.relative_to("/tmp")).mkdir(parents=True, exist_ok=True)
        targets: Mapping[Path, Mount] = {
            m.target: m for m in (Mount(Path("/tmp"), tmp, True), *roots, *self._guards)
        }
        return tuple(sorted(targets.values()))
