"""Finds plugins and registers them: those installed, the home's, and a trusted project's."""

import asyncio
import importlib.util
import logging
import os
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from agent.base.plugin_calls import describe_plugin_error, run_in_daemon_thread
from agent.config.projects import project_plugins_folder
from agent.config.providers import BUILT_IN_PROVIDER_NAMES
from agent.config.settings import Settings
from agent.config.tables.providers import ProviderSettings
from agent.config.toolsets import RESERVED_TOOL_NAMES
from agent.features.plugins.api import Additions, Plugin

log = logging.getLogger(__name__)

_GROUP = "talaria.plugins"
HELD_BACK = "a sandboxed command is running, and could have written it. It is loaded once that has ended."


@dataclass(frozen=True)
class Source:
    name: str
    origin: str  # a file, or an entry point's target
    load: Callable[[], Any] = field(compare=False)


@dataclass(frozen=True)
class LoadedPlugin:
    name: str
    origin: str
    additions: Additions = field(default_factory=Additions)
    problem: str = ""  # why it adds nothing


class PluginLoader:
    """One for a host. A plugin is imported once, and registered again only if its settings change."""

    def __init__(self, home_folder: Path) -> None:
        self._home_folder = home_folder
        self._installed: list[Source] | None = None
        self._modules: dict[Source, Any] = {}
        self._registering: dict[tuple[Source, str], tuple[Future[Additions], float]] = {}  # since when
        self._providers: dict[str, tuple[str, ProviderSettings]] = {}  # each with its plugin's origin

    async def load(self, settings: Settings, project: str | None, *, takes_new: bool) -> list[LoadedPlugin]:
        """`project` is given if it is trusted. Without `takes_new`, only its plugins in use count."""
        users, theirs = await asyncio.to_thread(self._find, project)
        held = [source for source in theirs if not (takes_new or source in self._modules)]
        sources = {source.name: source for source in (*users, *theirs) if source not in held}
        found = await asyncio.gather(*(self._register(source, settings) for source in sources.values()))
        return [
            *(self._unless_clashing(each, sources[each.name] in theirs) for each in found),
            *(
                LoadedPlugin(s.name, s.origin, problem=HELD_BACK)
                for s in held
                if _table_of(s, settings) is not None
            ),
        ]

    def _find(self, project: str | None) -> tuple[list[Source], list[Source]]:
        """The user's, and the project's."""
        if self._installed is None:
            self._installed = list(_installed())
        theirs = list(_files_in(project_plugins_folder(project))) if project else []
        return [*self._installed, *_files_in(self._home_folder / "plugins")], theirs

    async def _register(self, source: Source, settings: Settings) -> LoadedPlugin:
        if (table := _table_of(source, settings)) is None:
            return LoadedPlugin(source.name, source.origin)
        if (key := (source, repr(table))) not in self._registering:
            self._registering[key] = run_in_daemon_thread(self._run, source, table), time.monotonic()
        work, began = self._registering[key]
        try:
            if not work.done():  # one that hangs is waited for once, and not by every session and turn
                async with asyncio.timeout(began + settings.limits.plugin_s - time.monotonic()):
                    await asyncio.wrap_future(work)
            return LoadedPlugin(source.name, source.origin, work.result())
        except Exception as error:
            log.warning("The plugin %s is skipped", source.name, exc_info=error)
            return LoadedPlugin(source.name, source.origin, problem=describe_plugin_error(error))

    def _unless_clashing(self, plugin: LoadedPlugin, is_projects: bool) -> LoadedPlugin:
        """Providers serve the whole process, so one project's must not send another's code elsewhere."""
        providers = plugin.additions.providers
        for name, provider in providers.items():
            owner, known = self._providers.get(name, (plugin.origin, provider))
            if is_projects and name in BUILT_IN_PROVIDER_NAMES:
                owner, known = "Talaria", ProviderSettings()
            if owner != plugin.origin and known != provider:
                fault = f"the provider {name} comes from {owner} already. Give it another name."
                return LoadedPlugin(plugin.name, plugin.origin, problem=fault)
        self._providers |= {name: (plugin.origin, provider) for name, provider in providers.items()}
        return plugin

    def _run(self, source: Source, table: Mapping[str, Any]) -> Additions:
        if source.name in RESERVED_TOOL_NAMES:
            raise ValueError("a tool or toolset of Talaria's has that name. Rename the plugin.")
        if source not in self._modules:
            self._modules[source] = source.load()
        register = getattr(self._modules[source], "register", self._modules[source])
        if not callable(register):
            raise TypeError("it has no function register(plugin)")
        if register(Plugin(source.name, table, additions := Additions())) is not None:
            raise TypeError("register must be a plain function that returns nothing")
        for entry in additions.tools.values():
            entry.parameters.model_json_schema()  # so that one which has none fails here
        return additions


def _table_of(source: Source, settings: Settings) -> dict[str, Any] | None:
    """None if it is switched off."""
    own = settings.plugins.get(source.name)
    return {} if own is None else dict(own.model_extra or {}) if own.enabled else None


def _installed() -> Iterator[Source]:
    if not _is_any_declared():
        return
    from importlib.metadata import entry_points

    for entry in entry_points(group=_GROUP):
        yield Source(entry.name.lower(), entry.value, entry.load)


def _is_any_declared() -> bool:
    """Far quicker than asking importlib, which every start would pay for."""
    for folder in sys.path:
        with suppress(OSError):
            for name in os.listdir(folder):
                if name.endswith(("-info", ".egg")):
                    with (
                        suppress(OSError),
                        open(os.path.join(folder, name, "entry_points.txt"), "rb") as file,
                    ):
                        if _GROUP.encode() in file.read():
                            return True
    return False


def _files_in(folder: Path) -> Iterator[Source]:
    for path in sorted(folder.glob("[!._]*")):
        file = path if path.suffix.lower() == ".py" else path / "__init__.py"
        if os.path.isfile(file):
            yield Source(path.stem.lower(), str(file), partial(_import, file))


def _import(file: Path) -> Any:
    from importlib.machinery import SourceFileLoader

    name = f"talaria_plugin_{uuid.uuid4().hex}"  # which no other module has
    spec = importlib.util.spec_from_file_location(name, file, loader=SourceFileLoader(name, str(file)))
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Not through the loader, which would leave bytecode in the user's project.
    exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    return module
