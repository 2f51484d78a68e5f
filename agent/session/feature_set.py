"""A session's features, reloaded when its settings or the files that they were read from change."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from agent.base.errors import EXPECTED_ERRORS
from agent.config.source_files import SourceFiles
from agent.runtime.feature import Feature, FeatureContext
from agent.runtime.plugin_interfaces.context_engine import Excerpt
from agent.transcript.events import Notice
from tools.base.file_watcher import FileWatcher

log = logging.getLogger(__name__)

F = TypeVar("F", bound=Feature)

_MAX_PENDING_REFRESHES = 2  # One that runs, and one to follow it.


class FeatureSet:
    def __init__(self, session: FeatureContext, features: Sequence[Feature]) -> None:
        self._session = session
        self._features = features
        self._sources: dict[Feature, SourceFiles] = {}
        self._loaded_under: tuple[object, ...] = ()
        self._refresh_lock = asyncio.Lock()
        self._refresh_tasks: set[asyncio.Task[None]] = set()
        self._watched_folders: Sequence[Path] = ()
        self._watcher: FileWatcher | None = None

    def __iter__(self) -> Iterator[Feature]:
        return iter(self._features)

    def get(self, kind: type[F]) -> F:
        return next(feature for feature in self if isinstance(feature, kind))

    async def summarise(self, excerpt: Excerpt) -> str:
        """The first summary that a feature gives, or "" if none does."""
        for feature in self:
            if summary := await feature.summarise(excerpt):
                return summary
        return ""

    def check_files(self) -> None:
        """Find out whether the files that the features were read from have changed. This blocks."""
        for sources in list(self._sources.values()):
            sources.check()

    def refresh_soon(self) -> None:
        """Check the files and reload what has changed, in the background."""

        async def check_and_refresh() -> None:
            await asyncio.to_thread(self.check_files)
            await self.refresh()

        if len(self._refresh_tasks) < _MAX_PENDING_REFRESHES:
            task = asyncio.create_task(check_and_refresh())
            self._refresh_tasks.add(task)
            task.add_done_callback(self._refresh_tasks.discard)

    async def refresh(self) -> None:
        """Reload the features whose files the last `check_files` found changed, or all after new settings."""
        async with self._refresh_lock:
            session = self._session
            conditions = (session.settings, session.is_trusted, session.toolbox)
            if conditions != self._loaded_under:
                self._loaded_under = conditions
                self._sources = {}

            stale = [feature for feature in self if self._is_stale(feature)]
            if not stale:
                return
            for feature in stale:
                await self._load(feature)
            session.announce_commands()
            await self._watch_folders()

    async def close(self) -> None:
        await self._stop_watching()
        for task in self._refresh_tasks:
            task.cancel()
        await asyncio.gather(*self._refresh_tasks, return_exceptions=True)
        # A refresh that was running may have started a new watcher.
        await asyncio.gather(*(feature.close() for feature in self), self._stop_watching())

    def _is_stale(self, feature: Feature) -> bool:
        return feature not in self._sources or bool(self._sources[feature].changed)

    async def _load(self, feature: Feature) -> None:
        sources = SourceFiles()
        try:
            if paths := await feature.load():
                await asyncio.to_thread(sources.add, paths)
        except Exception as error:
            name = type(feature).__name__.removesuffix("Feature")
            log.warning("%s did not load", name, exc_info=not isinstance(error, EXPECTED_ERRORS))
            self._session.notify(Notice("warning", f"{name} did not load", str(error)))
        self._sources[feature] = sources

    async def _watch_folders(self) -> None:
        """The watch lets a new slash command reach the editor between turns. A turn would find it anyway."""

        def source_folders() -> list[Path]:
            return [folder for sources in self._sources.values() for folder in sources.folders()]

        folders = await asyncio.to_thread(source_folders)
        if folders == self._watched_folders:
            return

        old_watcher = self._watcher
        self._watched_folders = folders
        self._watcher = (
            FileWatcher(folders, lambda _: self.refresh_soon(), lambda _: None) if folders else None
        )
        if old_watcher:
            await old_watcher.close()

    async def _stop_watching(self) -> None:
        watcher = self._watcher
        self._watcher = None
        if watcher:
            await watcher.close()
