"""Makes the workspace that a backend's name stands for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from tools.backends.apptainer import ApptainerLink, ApptainerSettings
from tools.backends.container import ContainerWorkspace
from tools.backends.docker import DockerLink, DockerSettings
from tools.backends.local import LocalWorkspace
from tools.backends.remote import Link, RemoteWorkspace
from tools.backends.ssh import SshLink, SshSettings
from tools.base.errors import BackendError
from tools.process.supervisor import ProcessSupervisor
from tools.workspace.folders import Folders
from tools.workspace.interface import Workspace

PLUGIN_GROUP = "talaria.backends"

MakeLink = Callable[[Mapping[str, Any]], Link]


class Backends(BaseModel):
    """The `backends` table of the settings. Any other key is a plugin's."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    __pydantic_extra__: dict[str, dict[str, Any]] = Field(init=False)

    docker: DockerSettings | None = None
    ssh: SshSettings | None = None
    apptainer: ApptainerSettings | None = None


@dataclass(frozen=True)
class BackendContext:
    local: LocalWorkspace
    processes: ProcessSupervisor
    env: Mapping[str, str]  # without the providers' keys
    session_id: str
    from_plugins: Mapping[str, MakeLink]


def make_workspace(name: str, backends: Backends, means: BackendContext) -> Workspace:
    """Nothing is connected to yet. Raises BackendError: the host never stands in for a backend."""
    local = means.local
    if name == "local":
        return local
    if name == "ssh" and backends.ssh:
        link = SshLink(backends.ssh, means.processes, means.env)
        return RemoteWorkspace(name, link, Folders(Path(backends.ssh.folder or local.folders.cwd)))
    if name == "docker" and backends.docker:
        return ContainerWorkspace(
            name, partial(DockerLink, backends.docker, means.env, means.session_id), local
        )
    if name == "apptainer" and backends.apptainer:
        link_with = partial(ApptainerLink, backends.apptainer, means.processes, means.env)
        return ContainerWorkspace(name, link_with, local)
    if name in Backends.model_fields:
        key = "host" if name == "ssh" else "image"
        raise BackendError(f"The {name} backend is not set up. Set backends.{name}.{key} in config.toml.")
    table = (backends.model_extra or {}).get(name, {})
    return RemoteWorkspace(
        name,
        _plugin(name, table, means.from_plugins),
        Folders(Path(table.get("folder") or local.folders.cwd)),
    )


def _plugin(name: str, table: Mapping[str, Any], registered: Mapping[str, MakeLink]) -> Link:
    from importlib.metadata import entry_points  # slow

    plugins = entry_points(group=PLUGIN_GROUP)
    if name not in {*plugins.names, *registered}:
        known = ", ".join(["local", *Backends.model_fields, *sorted({*plugins.names, *registered})])
        raise BackendError(f"There is no backend {name!r}. The backends are {known}.")
    try:
        make: MakeLink = registered.get(name) or plugins[name].load()
        return make(dict(table))
    except Exception as error:
        raise BackendError(f"The plugin for the backend {name} failed: {error}") from error
