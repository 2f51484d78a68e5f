"""Makes what a session works with: the settings for its folder, and the workspace of its backend."""

import asyncio
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from agent.config.home import Home
from agent.config.project_programs import programs_of, withholding_programs
from agent.config.projects import Project
from agent.config.providers import through_litellm
from agent.config.settings import LoadedSettings, ModelRoles, Settings, load_settings, project_config
from agent.config.source_files import SourceFiles
from agent.config.tables.gateway import holds_token
from agent.config.tables.jobs import DELIVERY_SECRET
from agent.config.toolsets import BUILT_IN
from agent.features.plugins.loader import PluginLoader, Registered
from agent.models.catalogue import Catalogue
from agent.runtime.toolbox.gate_context import GateContext
from sessions.ledger.ledger import Ledger
from sessions.ledger.values import Options
from tools.backends.factory import BackendContext, Backends, MakeLink, make_workspace
from tools.backends.local import LocalWorkspace
from tools.checkpoints.store.shadow_store import key_of
from tools.checkpoints.worktrees.worktree import Worktree
from tools.process.launcher import Processes
from tools.sandbox.private_folders import PrivateFolders, SandboxedCommands
from tools.secrets.detector import Detector
from tools.web.settings import KEY_VARIABLES
from tools.workspace.interface import Folders

if TYPE_CHECKING:
    from agent.features.voice.process_pool import SpeechProcessPool
    from agent.subagents.role_library import RoleLibrary


@dataclass(frozen=True)
class Outfitter:
    home: Home
    environ: Mapping[str, str]
    catalogue: Catalogue
    ledger: Ledger
    processes: Processes
    plugins: PluginLoader
    detector: Detector
    sandboxed: SandboxedCommands = field(default_factory=SandboxedCommands)
    backends: dict[str, MakeLink] = field(default_factory=dict)  # that plugins have added

    @cached_property
    def standby(self) -> "SpeechProcessPool":
        from agent.features.voice.process_pool import SpeechProcessPool

        return SpeechProcessPool()

    async def close(self) -> None:
        if "standby" in vars(self):
            await self.standby.close()

    async def settings(self, cwd: str | None = None, *, trusting: bool = False) -> LoadedSettings:
        """`trusting` trusts the folder, whatever is on record."""

        def load() -> LoadedSettings:
            if not cwd:
                return load_settings(self.home, self.environ)
            sources, project = SourceFiles(), Project(self.home, cwd)
            trusted = trusting or project.decisions().trusted
            loaded = load_settings(self.home, self.environ, Path(cwd), trusted=trusted)
            sources.add([self.home.config, project_config(cwd), project.path, *programs_of(cwd)])
            return replace(loaded if trusted else withholding_programs(loaded, cwd, trusted), sources=sources)

        loaded = await asyncio.to_thread(load)
        await self.await_plugins_for(loaded, cwd)
        return loaded

    async def await_plugins_for(
        self, loaded: LoadedSettings, cwd: str | None, model: str | None = None, backend: str | None = None
    ) -> None:
        """Only if a provider or backend is named that one must add, so that a slow one delays no other."""
        settings = loaded.settings
        prefixes = {name.partition("/")[0].lower() for name in (*settings.named_models(), model or "")}
        known = {"", "script", "litellm", *ModelRoles.model_fields, *self.catalogue.providers(settings)}
        if prefixes - known or (backend or settings.backend) not in ("local", *Backends.model_fields):
            await self.load_plugins(settings, loaded.is_trusted, cwd)

    async def load_plugins(self, settings: Settings, is_trusted: bool, cwd: str | None) -> list[Registered]:
        # A file that a sandboxed command has just made is not set aside yet.
        found = await self.plugins.load(
            settings, cwd if is_trusted else None, takes_new=not self.sandboxed.count
        )
        for plugin in found:
            self.catalogue.from_plugins.update(plugin.additions.providers)
            self.backends.update(plugin.additions.backends)
        return found

    async def library(self, loaded: LoadedSettings, cwd: str) -> "RoleLibrary":
        plugins = await self.load_plugins(loaded.settings, loaded.is_trusted, cwd)

        def load() -> "RoleLibrary":
            from agent.subagents.role_library import RoleLoader  # YAML is slow to import

            knows = partial(self.catalogue.knows, settings=loaded.settings)
            theirs = {plugin.name: list(plugin.additions.tools) for plugin in plugins}
            toolsets = {**BUILT_IN, **theirs, **loaded.settings.toolsets}
            return RoleLoader(self.home.config_folder, Path(cwd), loaded.is_trusted, toolsets, knows).load()

        return await asyncio.to_thread(load)

    def has_own_roles(self, cwd: str) -> bool:
        """Or crews. This blocks."""
        folders = (self.home.config_folder, Path(cwd, ".talaria"))
        for folder in folders:
            with suppress(OSError):
                if not {"roles", "crews"}.isdisjoint(map(str.lower, os.listdir(folder))):
                    return True
        return False

    def judge_in(self, worktree: Worktree, options: Options, parent: GateContext) -> GateContext:
        workspace = self.local_workspace(options, parent.settings, parent.project.folder)
        return replace(parent, workspace=workspace, worktrees=(*parent.worktrees, worktree))

    def local_workspace(self, options: Options, settings: Settings, caches_of: str = "") -> LocalWorkspace:
        project = key_of(caches_of or options.cwd)
        return LocalWorkspace(
            Folders(Path(options.cwd), tuple(map(Path, options.extra_roots))),
            self.processes,
            PrivateFolders(self.home.data_folder / "sandbox" / project, self.sandboxed),
            sandbox=settings.sandbox,
            withheld=self._key_variables(options, settings),
            sealed=self.ledger.own_paths,
        )

    def judge(self, options: Options, settings: Settings, session_id: str = "") -> GateContext:
        """With the workspace that it judges for, which is not opened yet."""
        local = self.local_workspace(options, settings)
        env = {name: value for name, value in self.environ.items() if name not in local.withheld}
        means = BackendContext(local, self.processes, env, session_id, self.backends)
        workspace = make_workspace(options.backend or settings.backend, settings.backends, means)
        return GateContext(workspace, settings, Project(self.home, options.cwd))

    def _key_variables(self, options: Options, settings: Settings) -> list[str]:
        """Also a built-in provider's usual one, where the settings name another; and LiteLLM's in use."""
        named = {
            name.removeprefix("litellm/").partition("/")[0]
            for name in (*settings.named_models(), options.model or "script")
        }
        providers = (
            *self.catalogue.providers(Settings()).values(),
            *self.catalogue.providers(settings).values(),
            *(
                self.catalogue.provider(name, settings) or through_litellm(name)
                for name in named - {"script"}
            ),
        )
        honcho = str(settings.memory.providers.get("honcho", {}).get("key_variable", "HONCHO_API_KEY"))
        groups = (*(provider.key_variables for provider in providers), *KEY_VARIABLES.values(), [honcho])
        of_webhooks = [DELIVERY_SECRET, *(hook.variable(name) for name, hook in settings.webhooks.items())]
        return [name for names in (*groups, of_webhooks, filter(holds_token, self.environ)) for name in names]
