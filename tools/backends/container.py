"""A workspace in a container, which has the session's folders mounted at their own paths."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tools.backends.local import LocalWorkspace
from tools.backends.remote import Link, RemoteWorkspace
from tools.sandbox.allowed_paths import AllowedPaths
from tools.workspace.interface import (
    CommandExit,
    Confinement,
    FileInfo,
    Input,
    SandboxSupport,
    SearchQuery,
    SearchResult,
    Sink,
    Workspace,
)


@dataclass(frozen=True, order=True)
class Mount:
    target: Path
    source: Path
    is_writable: bool


Mounts = tuple[Mount, ...]


@dataclass
class _Container:
    mounts: Mounts
    inside: RemoteWorkspace
    running: int = 0


class ContainerWorkspace:
    """Files in the session's folders are reached directly, and all others inside the container.

    A container's mounts are fixed, so a command that needs other guards gets another container. The one
    before it goes as soon as it is idle, and only /tmp carries over.
    """

    is_local = True

    def __init__(self, backend: str, link_with: Callable[[Mounts], Link], local: LocalWorkspace) -> None:
        self.backend = backend
        self.folders, self.owner, self.user_home = local.folders, local.owner, local.user_home
        self.shell_name = "sh"
        self._link_with = link_with
        self._local = local
        self._containers: list[_Container] = []  # the last is the current one
        self._switching = asyncio.Lock()

    async def open(self) -> None:
        self.shell_name = (await self._container(None)).inside.shell_name

    async def sandboxing(self) -> SandboxSupport:
        return SandboxSupport(self.backend, hides_secrets=True, is_container=True)

    async def watches_writes(self, command: str, confinement: Confinement | None) -> bool:
        return False

    async def environment(self) -> Mapping[str, str]:
        return await self._containers[-1].inside.environment()

    async def locate(self, path: str, *, follow: bool = True) -> Path:
        if not path.startswith("~") and self.folders.root_of(
            real := await self._local.locate(path, follow=follow)
        ):
            return real
        real = await self._containers[-1].inside.locate(path, follow=follow)
        return await self._local.locate(str(real), follow=follow) if self.folders.root_of(real) else real

    async def stat(self, path: Path) -> FileInfo | None:
        return await self._way_to(path).stat(path)

    async def list_folder(self, folder: Path) -> list[str]:
        return await self._way_to(folder).list_folder(folder)

    async def read(self, path: Path, start: int = 0, size: int = -1) -> bytes:
        return await self._way_to(path).read(path, start, size)

    async def write(self, path: Path, data: bytes) -> None:
        await self._way_to(path).write(path, data)

    async def remove(self, path: Path) -> None:
        await self._way_to(path).remove(path)

    async def move(self, source: Path, target: Path) -> None:
        await self._way_to(source, target).move(source, target)

    async def search(self, query: SearchQuery) -> SearchResult:
        return await self._way_to(query.path).search(query)

    async def run(
        self,
        command: str,
        sink: Sink,
        timeout_s: float | None,
        *,
        confinement: Confinement | None = None,
        feed: Input | None = None,
    ) -> CommandExit:
        async def launch(bounds: AllowedPaths | None) -> CommandExit:
            if confinement and not confinement.hides_secrets:  # it only reads what it names, so any will do
                container = await self._container(None)
            else:
                container = await self._container(await asyncio.to_thread(self._mounts, bounds))
            container.running += 1
            try:
                return await container.inside.run(command, sink, timeout_s, feed=feed)
            finally:
                container.running -= 1

        return await (self._local.private_folders.run(confinement, launch) if confinement else launch(None))

    async def clean_up_after(self, owner: str, written: Sequence[Path]) -> None:
        await self._local.clean_up_after(owner, written)

    async def close(self) -> None:
        while self._containers:
            await self._containers.pop().inside.close()
        await self._local.close()

    def _way_to(self, *paths: Path) -> Workspace:
        return self._local if all(map(self.folders.root_of, paths)) else self._containers[-1].inside

    async def _container(self, mounts: Mounts | None) -> _Container:
        """An open one with these mounts, or with None whichever is current."""
        async with self._switching:
            wanted = next(
                (each for each in reversed(self._containers) if mounts in (None, each.mounts)), None
            )
            if wanted is None:
                mounts = mounts or await asyncio.to_thread(self._mounts, None)
                wanted = _Container(
                    mounts, RemoteWorkspace(self.backend, self._link_with(mounts), self.folders)
                )
            others = [each for each in self._containers if each is not wanted]
            self._containers = [*others, wanted]
            for idle in (each for each in others if not each.running):
                await idle.inside.close()
                self._containers.remove(idle)
            await wanted.inside.open()
            return wanted

    def _mounts(self, bounds: AllowedPaths | None) -> Mounts:
        tmp, respell, writes = (
            self._local.private_folders.tmp(),
            self.folders.to_user_spelling,
            not bounds or bounds.writes,
        )
        mounts = [Mount(root, root.resolve(), writes) for root in self.folders.roots]
        for root in self.folders.roots:  # or the engine would make these, and we could not remove them
            if Path("/tmp") in root.parents:
                (tmp / root.relative_to("/tmp")).mkdir(parents=True, exist_ok=True)
        if bounds:
            (empty := bounds.cache / "empty").mkdir(exist_ok=True)
            mounts += [Mount(respell(path), path, writes) for path in bounds.pinned]
            mounts += [Mount(respell(path), path, False) for path in bounds.frozen]
            mounts += [
                Mount(respell(p), empty if p.is_dir() else Path(os.devnull), False) for p in bounds.hidden
            ]
        by_target = {mount.target: mount for mount in mounts if self.folders.root_of(mount.target)}
        return tuple(sorted({Path("/tmp"): Mount(Path("/tmp"), tmp, True), **by_target}.values()))
