"""Finds, imports and registers plugins: installed ones, the home folder's, and a trusted project's."""

import asyncio
import importlib.util
import logging
import os
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from importlib.machinery import SourceFileLoader
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from agent.base.plugin_calls import describe_plugin_error, run_in_daemon_thread
from agent.config.projects import project_plugins_folder
from agent.config.providers import BUILT_IN_PROVIDER_NAMES
from agent.config.settings import Settings
from agent.config.tables.providers import ProviderSettings
from agent.config.toolsets import RESERVED_TOOL_NAMES
from agent.features.plugins.api import Plugin, PluginAdditions

log = logging.getLogger(__name__)

_ENTRY_POINT_GROUP = "talaria.plugins"
DEFERRED_PROBLEM = (
    "a sandboxed command is running, and could have written it. It is loaded once that has ended."
)


@dataclass(frozen=True)
class PluginSource:
    """A plugin that has been found, and may not have been imported yet."""

    name: str
    origin: str  # A file, or an entry point's target.
    load: Callable[[], Any] = field(compare=False)


@dataclass(frozen=True)
class LoadedPlugin:
    name: str
    origin: str
    additions: PluginAdditions = field(default_factory=PluginAdditions)
    problem: str = ""  # Why the plugin was skipped, if it was.


@dataclass(frozen=True)
class _Registration:
    """A call of a plugin's `register` in a thread, which may still be running."""

    future: Future[PluginAdditions]
    started_at: float


class PluginLoader:
    """Each host has one. It imports a plugin once, and registers it again only if its settings change."""

    def __init__(self, home_folder: Path) -> None:
        self._home_folder = home_folder
        self._installed: list[PluginSource] | None = None
        self._modules: dict[PluginSource, Any] = {}
        self._registrations: dict[tuple[PluginSource, str], _Registration] = {}
        # For each model provider that a plugin has added: that plugin's origin, and the provider's settings.
        self._providers: dict[str, tuple[str, ProviderSettings]] = {}

    async def load(self, settings: Settings, project: str | None, *, accepts_new: bool) -> list[LoadedPlugin]:
        """Load the user's plugins, and those of `project`, which the caller gives only if it is trusted.

        Without `accepts_new`, a project's plugin that has not been imported yet is reported as deferred.
        """
        user_sources, project_sources = await asyncio.to_thread(self._find_sources, project)
        deferred = [] if accepts_new else [s for s in project_sources if s not in self._modules]
        # Of two plugins with one name, the later is used.
        sources = {s.name: s for s in (*user_sources, *project_sources) if s not in deferred}
        registered = await asyncio.gather(*(self._register(source, settings) for source in sources.values()))

        plugins = []
        for source, plugin in zip(sources.values(), registered, strict=True):
            plugins.append(self._claim_provider_names(plugin, is_from_project=source in project_sources))
        for source in deferred:
            if _plugin_settings(source, settings) is not None:
                plugins.append(LoadedPlugin(source.name, source.origin, problem=DEFERRED_PROBLEM))
        return plugins

    def _find_sources(self, project: str | None) -> tuple[list[PluginSource], list[PluginSource]]:
        """Return the user's plugins and the project's. This blocks."""
        if self._installed is None:
            self._installed = list(_installed_sources())
        project_sources = list(_sources_in_folder(project_plugins_folder(project))) if project else []
        user_sources = [*self._installed, *_sources_in_folder(self._home_folder / "plugins")]
        return user_sources, project_sources

    async def _register(self, source: PluginSource, settings: Settings) -> LoadedPlugin:
        """Register the plugin, or reuse an earlier registration. A failure becomes the plugin's `problem`."""
        table = _plugin_settings(source, settings)
        if table is None:
            return LoadedPlugin(source.name, source.origin)

        key = (source, repr(table))
        if key not in self._registrations:
            future = run_in_daemon_thread(self._import_and_register, source, table)
            self._registrations[key] = _Registration(future, time.monotonic())
        registration = self._registrations[key]

        try:
            if not registration.future.done():
                # The limit counts from the first attempt, so a plugin that hangs is waited for only once.
                deadline = registration.started_at + settings.limits.plugin_s
                async with asyncio.timeout(deadline - time.monotonic()):
                    await asyncio.wrap_future(registration.future)
            return LoadedPlugin(source.name, source.origin, registration.future.result())
        except Exception as error:
            log.warning("The plugin %s is skipped", source.name, exc_info=error)
            return LoadedPlugin(source.name, source.origin, problem=describe_plugin_error(error))

    def _claim_provider_names(self, plugin: LoadedPlugin, *, is_from_project: bool) -> LoadedPlugin:
        """Reserve the names of the plugin's model providers, or return it as skipped if one is taken.

        Providers serve the whole process, so one project's must not send another project's code elsewhere.
        """
        providers = plugin.additions.providers
        for name, provider in providers.items():
            if is_from_project and name in BUILT_IN_PROVIDER_NAMES:
                owner = "Talaria"
                existing = ProviderSettings()
            elif name in self._providers:
                owner, existing = self._providers[name]
            else:
                continue
            if owner != plugin.origin and existing != provider:
                problem = f"the provider {name} comes from {owner} already. Give it another name."
                return LoadedPlugin(plugin.name, plugin.origin, problem=problem)

        for name, provider in providers.items():
            self._providers[name] = (plugin.origin, provider)
        return plugin

    def _import_and_register(self, source: PluginSource, table: Mapping[str, Any]) -> PluginAdditions:
        """Call the plugin's `register`, and return what it added. This blocks, and may raise anything."""
        if source.name in RESERVED_TOOL_NAMES:
            raise ValueError("a tool or toolset of Talaria's has that name. Rename the plugin.")
        if source not in self._modules:
            self._modules[source] = source.load()

        # An entry point may name the function itself instead of its module.
        module = self._modules[source]
        register = getattr(module, "register", module)
        if not callable(register):
            raise TypeError("it has no function register(plugin)")

        additions = PluginAdditions()
        if register(Plugin(source.name, table, additions)) is not None:
            raise TypeError("register must be a plain function that returns nothing")
        for tool in additions.tools.values():
            tool.parameters.model_json_schema()  # Parameters that have no schema must fail now, not later.
        return additions


def _plugin_settings(source: PluginSource, settings: Settings) -> dict[str, Any] | None:
    """The plugin's table from the settings, or None if the plugin is switched off."""
    table = settings.plugins.get(source.name)
    if table is None:
        return {}
    if not table.enabled:
        return None
    return dict(table.model_extra or {})


def _installed_sources() -> Iterator[PluginSource]:
    for entry_point in entry_points(group=_ENTRY_POINT_GROUP):
        yield PluginSource(entry_point.name.lower(), entry_point.value, entry_point.load)


def _sources_in_folder(folder: Path) -> Iterator[PluginSource]:
    """Each module and package in the folder, except those whose names begin with a dot or an underscore."""
    for path in sorted(folder.glob("[!._]*")):
        file = path if path.suffix.lower() == ".py" else path / "__init__.py"
        if os.path.isfile(file):
            yield PluginSource(path.stem.lower(), str(file), partial(_import_file, file))


def _import_file(file: Path) -> Any:
    unique_name = f"talaria_plugin_{uuid.uuid4().hex}"
    loader = SourceFileLoader(unique_name, str(file))
    spec = importlib.util.spec_from_file_location(unique_name, file, loader=loader)
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[unique_name] = module

    # Running it through the loader would leave bytecode in the user's project.
    exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    return module
