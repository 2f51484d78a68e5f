"""The language servers of one workspace, which are told of changes to its files."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from tools.base.file_watcher import FileWatcher, WatchedChanges
from tools.documents.documents import Documents
from tools.language.file_texts import current_texts
from tools.language.known_servers import LanguageServerSettings, LanguageServerSpec, candidate_groups
from tools.language.messages import LanguageServerError
from tools.language.server import LanguageServer
from tools.language.server_process import LanguageServerLauncher

_MAX_WATCHED_FOLDERS = 2_000


class LanguageServerPool:
    def __init__(
        self,
        settings: Mapping[str, LanguageServerSettings],
        launcher: LanguageServerLauncher,
        get_documents: Callable[[], Documents],
    ) -> None:
        self.launcher = launcher
        self._get_documents = get_documents
        self._servers = [self._new_server(candidates) for candidates in candidate_groups(settings)]
        self._watcher: FileWatcher | None = None
        self._pending_changes: dict[LanguageServer, WatchedChanges] = {}
        self._update_tasks: set[asyncio.Task[None]] = set()

    def servers_for(self, path: Path) -> list[LanguageServer]:
        return [server for server in self._servers if server.handles(path)]

    def retry_missing_servers(self) -> None:
        """Have the servers that were not found looked for again, since they may have been installed."""
        self._servers = [
            self._new_server(server.candidates) if server.is_missing else server for server in self._servers
        ]

    def send_pending_changes(self, server: LanguageServer) -> None:
        """Tell a server of the file changes that it has not heard of. The caller must hold its lock."""
        server.notify_file_changes(self._pending_changes.pop(server, {}))

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self._servers))
        if self._watcher:
            await self._watcher.close()
        await asyncio.gather(*self._update_tasks)

    def _new_server(self, candidates: Sequence[LanguageServerSpec]) -> LanguageServer:
        return LanguageServer(candidates, self.launcher, on_started=self._start_watching)

    def _start_watching(self) -> None:
        if self._watcher is None:
            roots = self.launcher.workspace.folders.roots
            self._watcher = FileWatcher(
                roots, self._on_files_changed, self._on_watch_failed, max_folders=_MAX_WATCHED_FOLDERS
            )

    def _on_watch_failed(self, reason: str) -> None:
        self.launcher.warn(
            "Language servers may miss some changes to files",
            f"In this workspace {reason}. Files that the agent works on are still kept up to date.",
        )

    def _on_files_changed(self, changes: WatchedChanges) -> None:
        """Queue the changes for each running server, to be sent as soon as it is free."""
        for server in self._servers:
            if not server.is_running:
                continue
            if server not in self._pending_changes:
                task = asyncio.create_task(self._update_server(server))
                self._update_tasks.add(task)
                task.add_done_callback(self._update_tasks.discard)

            pending = self._pending_changes.setdefault(server, {})
            for path, kind in changes.items():
                is_still_new = pending.get(path) == "created" and kind == "changed"
                if not is_still_new:
                    pending[path] = kind

    async def _update_server(self, server: LanguageServer) -> None:
        with suppress(LanguageServerError):  # The user was warned when the server stopped.
            async with server.locked():
                self.send_pending_changes(server)
                server.set_open_documents(await current_texts(server.open_documents, self._get_documents()))
