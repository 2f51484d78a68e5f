"""A confinement worked out as paths, which each kind of sandbox then enforces in its own way. This blocks."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tools.base.errors import ToolError
from tools.workspace.file_view import LocalFileView
from tools.workspace.folder_scan import FolderScan, scan_folders
from tools.workspace.interface import Confinement

_CACHES = {
    "XDG_CACHE_HOME": "xdg",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "POETRY_CACHE_DIR": "poetry",
    "npm_config_cache": "npm",
    "YARN_CACHE_FOLDER": "yarn",
    "YARN_GLOBAL_FOLDER": "yarn-berry",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "DENO_DIR": "deno",
    "GOCACHE": "go",
    "GRADLE_USER_HOME": "gradle",
    "CCACHE_DIR": "ccache",
    "COMPOSER_CACHE_DIR": "composer",
}
# Downloads that tools only read. Without these they would look in the empty private cache.
_INSTALLED = {"PLAYWRIGHT_BROWSERS_PATH": "ms-playwright", "COREPACK_HOME": "node/corepack"}
_AGENTS = (
    "SSH_AUTH_SOCK",
    "GPG_AGENT_INFO",
    "DBUS_SESSION_BUS_ADDRESS",
    "DOCKER_HOST",
    "DISPLAY",
    "WAYLAND_DISPLAY",
)


@dataclass
class AllowedPaths:
    """Every path is real and exists."""

    cwd: Path
    roots: list[Path]
    writes: bool  # to the roots
    network: bool
    tmp: Path
    cache: Path
    readable: list[Path] = field(default_factory=list)  # although it lies in something hidden
    hidden: list[Path] = field(default_factory=list)
    frozen: list[Path] = field(default_factory=list)  # in the roots, but read-only
    pinned: list[Path] = field(default_factory=list)  # in the roots, but not to be moved away and replaced
    needs_guard: bool = False  # the sandbox leaves `hidden`, `frozen` and `pinned` in the roots to a watch
    contents: FolderScan | None = None  # of the roots, if they were looked into

    @property
    def hidden_in_roots(self) -> list[Path]:
        return [path for path in self.hidden if any(map(path.is_relative_to, self.roots))]


def bounds_of(confinement: Confinement, tmp: Path, cache: Path) -> AllowedPaths:
    places = confinement.classifier
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    roots = _real(places.folders.roots)
    bounds = AllowedPaths(
        places.folders.cwd.resolve(), roots, confinement.can_write, confinement.network, tmp, cache
    )
    bounds.readable = _real(filter(None, (places.output_folder, *places.readable_outside)))
    secrets = places.usual_secret_paths()
    if confinement.hides_secrets:
        contents = bounds.contents = _contents(confinement)
        secrets += [*contents.secrets, *contents.sockets]
        bounds.frozen, bounds.pinned = _real(contents.control_files), _real(contents.repositories)
        bounds.frozen += _real(hook for hook in places.hooks if hook.is_file())
    bounds.frozen += _real(confinement.read_only)
    hidden = [path for path in _real(secrets) if not any(root.is_relative_to(path) for root in roots)]
    bounds.hidden = [path for path in hidden if not any(parent in hidden for parent in path.parents)]
    # A secret that is known by its place could be moved, with its folder, to one where it is not.
    above = {
        parent for path in bounds.hidden if not places.is_secret_name(path.name) for parent in path.parents
    }
    bounds.pinned += [path for path in sorted(above) if any(root in path.parents for root in roots)]
    return bounds


def confined_environment(env: Mapping[str, str], bounds: AllowedPaths, tmp: str) -> dict[str, str]:
    users_cache = Path(env.get("XDG_CACHE_HOME") or Path(env.get("HOME", "/"), ".cache"))
    installed = {
        name: str(users_cache / part) for name, part in _INSTALLED.items() if (users_cache / part).is_dir()
    }
    caches = {name: str(bounds.cache / part) for name, part in _CACHES.items()}
    dropped = {name.lower() for name in (*_AGENTS, *_CACHES)}
    kept = {name: value for name, value in env.items() if name.lower() not in dropped}
    return {**installed, **kept, **caches, "TMPDIR": tmp, "TMP": tmp, "TEMP": tmp}


def _contents(confinement: Confinement) -> FolderScan:
    places = confinement.classifier
    contents = scan_folders(places.folders.roots, places, LocalFileView(places.folders))
    if not contents.is_complete:
        raise ToolError('The workspace is too large to hide its secrets. Ask again with needs="unconfined".')
    return contents


def _real(paths: Iterable[Path]) -> list[Path]:
    return list(dict.fromkeys(Path(os.path.realpath(path)) for path in paths if os.path.exists(path)))
