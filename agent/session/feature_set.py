"""A session's features, kept in step with its settings and with the files that they are read from."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from agent.base.errors import EXPECTED
from agent.commands.builtin import COMMANDS
from agent.config.source_files import SourceFiles
from agent.features.images.feature import ImagesFeature
from agent.features.jobs.feature import JobsFeature
from agent.features.language.feature import LanguageServersFeature
from agent.features.mcp import McpFeature
from agent.features.memory.feature import MemoryFeature
from agent.features.outside_changes.feature import OutsideChangesFeature
from agent.features.plugins.feature import PluginsFeature
from agent.features.schedules.feature import SchedulesFeature
from agent.features.search_index.feature import SearchIndexFeature
from agent.features.secrets.feature import SecretsFeature
from agent.features.skills.feature import SkillsFeature
from agent.features.web.feature import WebFeature
from agent.runtime.feature import Feature, FeatureContext
from agent.runtime.slash_command import Command
from agent.transcript.events import Notice
from tools.base.file_watcher import Watcher

log = logging.getLogger(__name__)

F = TypeVar("F", bound=Feature)

_KINDS: tuple[type[Feature], ...] = (
    SecretsFeature,
    OutsideChangesFeature,
    SearchIndexFeature,
    LanguageServersFeature,
    WebFeature,
    ImagesFeature,
    MemoryFeature,
    SchedulesFeature,
    JobsFeature,
    PluginsFeature,
    McpFeature,
    SkillsFeature,
)


class FeatureSet:
    def __init__(self, seat: FeatureContext, parent: "FeatureSet | None" = None) -> None:
        self._seat = seat
        self._all = [each.for_subagent(seat) for each in parent] if parent else [k(seat) for k in _KINDS]
        self._sources: dict[Feature, SourceFiles] = {}
        self._basis: tuple[object, ...] = ()  # what they were loaded under
        self._refreshing = asyncio.Lock()
        self._watched: Sequence[Path] = ()
        self._watcher: Watcher | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    def __iter__(self) -> Iterator[Feature]:
        return iter(self._all)

    def get(self, kind: type[F]) -> F:
        return next(feature for feature in self if isinstance(feature, kind))

    def commands(self) -> list[Command]:
        """Of two with one name, the earlier counts."""
        commands = dict(COMMANDS)
        for command in (command for feature in self for command in feature.commands()):
            commands.setdefault(command.name.lower(), command)
        return list(commands.values())

    async def command(self, name: str) -> Command | None:
        if name in COMMANDS:
            return COMMANDS[name]
        for feature in self:
            if command := await feature.find_command(name):
                return command
        return None

    def look(self) -> None:
        """At the files that they were read from. This blocks."""
        for sources in list(self._sources.values()):
            sources.check()

    def refresh_soon(self) -> None:
        async def look_and_refresh() -> None:
            await asyncio.to_thread(self.look)
            await self.refresh()

        if len(self._tasks) < 2:  # one that runs, and one to follow it
            self._tasks.add(task := asyncio.create_task(look_and_refresh()))
            task.add_done_callback(self._tasks.discard)

    async def refresh(self) -> None:
        """After a look."""
        async with self._refreshing:
            seat = self._seat
            if (basis := (seat.settings, seat.is_trusted, seat.toolbox)) != self._basis:
                self._basis, self._sources = basis, {}
            if stale := self._stale():
                for feature in stale:
                    await self._load(feature)
                seat.offer_commands()
                await self._watch()

    async def close(self) -> None:
        watcher, self._watcher = self._watcher, None
        await asyncio.gather(*[watcher.close()] if watcher else [])
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.gather(*(each.close() for each in (*self, self._watcher) if each))

    def _stale(self) -> list[Feature]:
        return [each for each in self if each not in self._sources or self._sources[each].changed]

    async def _load(self, feature: Feature) -> None:
        sources = SourceFiles()
        try:
            if paths := await feature.load():
                await asyncio.to_thread(sources.add, paths)
        except Exception as error:
            log.warning("%s did not load", type(feature).__name__, exc_info=not isinstance(error, EXPECTED))
            self._seat.tell(Notice("warning", f"{type(feature).__name__} did not load", str(error)))
        self._sources[feature] = sources

    async def _watch(self) -> None:
        """So that a new slash command reaches the editor between turns. A step would find it anyway."""
        folders = await asyncio.to_thread(lambda: [f for s in self._sources.values() for f in s.folders()])
        if folders != self._watched:
            earlier, self._watched = self._watcher, folders
            self._watcher = (
                Watcher(folders, lambda _: self.refresh_soon(), lambda _: None) if folders else None
            )
            if earlier:
                await earlier.close()
