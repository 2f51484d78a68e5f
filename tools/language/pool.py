"""The language servers of one workspace, kept abreast of its files."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from tools.backends import local_files
from tools.base.encoding_detection import decode_text
from tools.base.file_watcher import FileWatcher, WatchedChanges
from tools.base.limits import MIB
from tools.documents.documents import Documents
from tools.language.known_servers import LanguageServerSettings, choices
from tools.language.messages import ServerError
from tools.language.server import Server
from tools.language.server_process import Launcher

MOST_BYTES = 2 * MIB
_MOST_WATCHED_FOLDERS = 2_000


class Pool:
    def __init__(
        self,
        settings: Mapping[str, LanguageServerSettings],
        launcher: Launcher,
        documents: Callable[[], Documents],
    ) -> None:
        self.launcher, self._documents = launcher, documents
        self._servers = [Server(recipes, launcher, self._watch) for recipes in choices(settings) if recipes]
        self._watcher: FileWatcher | None = None
        self._untold: dict[Server, WatchedChanges] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def servers_for(self, path: Path) -> list[Server]:
        return [server for server in self._servers if server.handles(path)]

    def look_again(self) -> None:
        """A server may have been installed meanwhile."""
        self._servers = [
            Server(server.recipes, self.launcher, self._watch) if server.is_missing else server
            for server in self._servers
        ]

    def catch_up(self, server: Server) -> None:
        """Tell it of the changes so far. The caller must be using it."""
        server.tell_of(self._untold.pop(server, {}))

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self._servers))
        if self._watcher:
            await self._watcher.close()
        await asyncio.gather(*self._tasks)

    def _watch(self) -> None:
        def failed(why: str) -> None:
            self.launcher.tell(
                "Language servers may miss some changes to files",
                f"In this workspace {why}. Files that the agent works on are still kept up to date.",
            )

        roots = self.launcher.workspace.folders.roots
        self._watcher = self._watcher or FileWatcher(
            roots, self._changed, failed, max_folders=_MOST_WATCHED_FOLDERS
        )

    def _changed(self, changes: WatchedChanges) -> None:
        for server in (server for server in self._servers if server.is_up):
            if server not in self._untold:
                self._tasks.add(task := asyncio.create_task(self._update(server)))
                task.add_done_callback(self._tasks.discard)
            untold = self._untold.setdefault(server, {})
            untold |= {
                p: kind for p, kind in changes.items() if (untold.get(p), kind) != ("created", "changed")
            }

    async def _update(self, server: Server) -> None:
        with suppress(ServerError):  # the user has been told
            async with server.using():
                self.catch_up(server)
                server.show(await current_texts(server.texts, self._documents()))


async def current_texts(paths: Iterable[Path], documents: Documents) -> dict[Path, str | None]:
    """From the disk, or the editor's unsaved text as last seen. None for what is missing, huge or no text."""
    wanted, unsaved = list(paths), documents.unsaved_files()

    def read(path: Path) -> str | None:
        text = None
        with suppress(OSError):
            if (info := local_files.file_info(path)) and info.kind == "file" and info.size <= MOST_BYTES:
                text = decode_text(local_files.read(path, 0, -1))
        return unsaved[path].buffer if path in unsaved and unsaved[path].disk == text else text

    return await asyncio.to_thread(lambda: {path: read(path) for path in wanted})
