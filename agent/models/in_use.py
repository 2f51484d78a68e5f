"""The model that a session is using, and how full its window is."""

import asyncio
from pathlib import Path

from agent.events import ContextUsed
from agent.journal import Journal
from agent.models.catalogue import Catalogue
from agent.models.contract import Model
from agent.settings import Settings
from sessions.entries import Options

_WINDOW_WAIT_S = 0.2


class ModelInUse:
    def __init__(self, catalogue: Catalogue, settings: Settings, journal: Journal) -> None:
        self._catalogue = catalogue
        self._settings = settings
        self._journal = journal
        self._name: str | None = None
        self._model: Model | None = None
        self._windows: dict[str, asyncio.Task[int | None]] = {}

    async def get(self, options: Options) -> Model:
        if self._model is None or self._name != options.model:
            self._model = await self._catalogue.open(options.model, self._settings, Path(options.cwd))
            self._name = options.model
        return self._model

    def forget(self) -> None:
        """Open the model anew at its next use, with the key or the script as it is then."""
        self._model = None

    async def report_usage(self) -> None:
        """Say how full the window is. Where either figure is unknown, nothing is made up."""
        history = self._journal.history
        if (usage := history.conversation.usage) and (
            window := self._settings.context_tokens or await self._window()
        ):
            self._journal.emit(
                ContextUsed(usage.input_tokens + usage.output_tokens, window, history.cost_usd)
            )

    async def close(self) -> None:
        for task in self._windows.values():
            task.cancel()
        await asyncio.gather(*self._windows.values(), return_exceptions=True)

    async def _window(self) -> int | None:
        if self._model is None:
            return None
        name = self._model.name
        if name not in self._windows:
            self._windows[name] = asyncio.create_task(self._model.window())
            await asyncio.wait([self._windows[name]], timeout=_WINDOW_WAIT_S)
        return self._windows[name].result() if self._windows[name].done() else None
