"""Loads a host's plugins, and makes the providers and backends that they add known to every session."""

from collections.abc import Mapping, Sequence

from agent.config.load import LoadedSettings
from agent.config.settings import Settings
from agent.config.tables.models import ModelRoles
from agent.features.plugins.loader import LoadedPlugin, PluginLoader
from agent.models.catalogue import ModelCatalogue
from agent.runtime.plugin_interfaces.memory_provider import MakeProvider
from tools.backends.factory import Backends, MakeLink
from tools.sandbox.private_folders import SandboxedCommands


class PluginRegistry:
    def __init__(
        self, loader: PluginLoader, catalogue: ModelCatalogue, sandboxed_commands: SandboxedCommands
    ) -> None:
        self.backends: dict[str, MakeLink] = {}
        self._loader = loader
        self._catalogue = catalogue
        self._sandboxed_commands = sandboxed_commands

    @property
    def accepts_new_plugins(self) -> bool:
        """False while a sandboxed command runs: a plugin that it has just written is not quarantined yet."""
        return not self._sandboxed_commands.count

    async def load(
        self, settings: Settings, cwd: str | None = None, *, is_trusted: bool = False
    ) -> list[LoadedPlugin]:
        """The user's plugins, and those of the project in `cwd` if it is trusted."""
        project = cwd if is_trusted else None
        plugins = await self._loader.load(settings, project, accepts_new=self.accepts_new_plugins)
        for plugin in plugins:
            self._catalogue.plugin_providers.update(plugin.additions.providers)
            self.backends.update(plugin.additions.backends)
        return plugins

    async def load_if_needed(
        self, loaded: LoadedSettings, cwd: str | None, model: str | None = None, backend: str | None = None
    ) -> None:
        """Load plugins only if a provider or backend is needed that Talaria does not have itself.

        That way a slow plugin does not delay a session that has no use for it.
        """
        settings = loaded.settings
        named_providers = {name.partition("/")[0].lower() for name in (*settings.named_models(), model or "")}
        known_providers = {
            "",
            "script",
            "litellm",
            *ModelRoles.model_fields,
            *self._catalogue.providers(settings),
        }
        is_backend_known = (backend or settings.backend) in ("local", *Backends.model_fields)
        if named_providers - known_providers or not is_backend_known:
            await self.load(settings, cwd, is_trusted=loaded.is_trusted)

    async def toolsets(self, loaded: LoadedSettings, cwd: str) -> Mapping[str, Sequence[str]]:
        """The names of each plugin's tools, by the plugin's name."""
        plugins = await self.load(loaded.settings, cwd, is_trusted=loaded.is_trusted)
        return {plugin.name: list(plugin.additions.tools) for plugin in plugins}

    async def memory_providers(self, loaded: LoadedSettings, cwd: str) -> Mapping[str, MakeProvider]:
        """The factories of the memory providers that plugins add, by name."""
        providers: dict[str, MakeProvider] = {}
        for plugin in await self.load(loaded.settings, cwd, is_trusted=loaded.is_trusted):
            providers.update(plugin.additions.memory_providers)
        return providers
