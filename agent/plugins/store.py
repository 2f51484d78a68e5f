"""Finds plugins and registers them: those installed, the home's, and a trusted project's."""

import asyncio
import importlib.util
import logging
import os
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from agent.plugins.api import Additions, Plugin
from agent.plugins.calling import describe, in_background
from agent.settings import Settings
from agent.toolsets import BUILT_IN

log = logging.getLogger(__name__)

_GROUP = "talaria.plugins"


@dataclass(frozen=True)
class Source:
    name: str
    origin: str  # a file, or an entry point's target
    load: Callable[[], Any] = field(compare=False)


@dataclass(frozen=True)
class Registered:
    name: str
    origin: str
    additions: Additions = field(default_factory=Additions)
    fault: str = ""  # why it adds nothing


class PluginStore:
    """One for a host. A plugin is imported once, and registered again only if its settings change."""

    def __init__(self, home_folder: Path) -> None:
        self._home_folder = home_folder
        self._installed: list[Source] | None = None
        self._modules: dict[Source, Any] = {}
        self._registering: dict[tuple[Source, str], Future[Additions]] = {}

    def folders(self, project: str | None) -> list[Path]:
        return [self._home_folder / "plugins", *([project_plugins(project)] if project else [])]

    async def load(self, settings: Settings, project: str | None, *, takes_new: bool) -> list[Registered]:
        """`project` is given if it is trusted. Without `takes_new`, only its plugins in use count."""
        sources = await asyncio.to_thread(self._find, project, takes_new)
        return list(await asyncio.gather(*(self._register(source, settings) for source in sources)))

    def _find(self, project: str | None, takes_new: bool) -> list[Source]:
        if self._installed is None:
            self._installed = list(_installed())
        home, *others = (list(_files_in(folder)) for folder in self.folders(project))
        theirs = [source for each in others for source in each if takes_new or source in self._modules]
        return list({source.name: source for source in (*self._installed, *home, *theirs)}.values())

    async def _register(self, source: Source, settings: Settings) -> Registered:
        own = settings.plugins.get(source.name)
        if own and not own.enabled:
            return Registered(source.name, source.origin)
        table = dict(own.model_extra or {}) if own else {}
        if (key := (source, repr(table))) not in self._registering:
            self._registering[key] = in_background(self._run, source, table)
        try:
            async with asyncio.timeout(settings.limits.plugin_s):
                return Registered(
                    source.name, source.origin, await asyncio.wrap_future(self._registering[key])
                )
        except Exception as error:
            log.warning("The plugin %s is skipped", source.name, exc_info=error)
            return Registered(source.name, source.origin, fault=describe(error))

    def _run(self, source: Source, table: Mapping[str, Any]) -> Additions:
        if source.name in BUILT_IN:
            raise ValueError("a toolset of Talaria's has that name")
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


def project_plugins(project: str) -> Path:
    return Path(project, ".talaria", "plugins")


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
