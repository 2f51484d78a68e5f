"""A confinement worked out as paths, which each kind of sandbox then enforces in its own way. This blocks."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tools.errors import ToolError
from tools.policy.places import RUNS_LATER, Contents, look_into
from tools.policy.view import LocalView
from tools.workspace import Confinement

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
_SET_ASIDE = ".unapproved"

Identity = tuple[int, int]  # follows a file that is moved: its inode, and its time, since inodes are reused


@dataclass
class Bounds:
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
    is_frozen: bool = True  # False where the sandbox cannot enforce `frozen`
    hazards: dict[Path, Identity] | None = None  # what could run code later before the command


def bounds_of(confinement: Confinement, tmp: Path, cache: Path) -> Bounds:
    places = confinement.places
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    roots = _real(places.folders.roots)
    bounds = Bounds(places.folders.cwd.resolve(), roots, confinement.writes, confinement.network, tmp, cache)
    bounds.readable = _real([places.spill] if places.spill else [])
    secrets = places.secrets_elsewhere()
    if confinement.hides:
        contents = _contents(confinement)
        secrets += [*contents.secrets, *contents.sockets]
        bounds.frozen, bounds.pinned = _real(contents.controls), _real(contents.repositories)
        bounds.hazards = _hazards(contents) if confinement.writes else None
    hidden = [path for path in _real(secrets) if not any(root.is_relative_to(path) for root in roots)]
    bounds.hidden = [path for path in hidden if not any(parent in hidden for parent in path.parents)]
    # A secret that is known by its place could be moved, with its folder, to one where it is not.
    above = {
        parent for path in bounds.hidden if not places.is_secret_name(path.name) for parent in path.parents
    }
    bounds.pinned += [path for path in sorted(above) if any(root in path.parents for root in roots)]
    return bounds


def confined_environment(env: Mapping[str, str], bounds: Bounds, tmp: str) -> dict[str, str]:
    users_cache = Path(env.get("XDG_CACHE_HOME") or Path(env.get("HOME", "/"), ".cache"))
    installed = {
        name: str(users_cache / part) for name, part in _INSTALLED.items() if (users_cache / part).is_dir()
    }
    caches = {name: str(bounds.cache / part) for name, part in _CACHES.items()}
    dropped = {name.lower() for name in (*_AGENTS, *_CACHES)}
    kept = {name: value for name, value in env.items() if name.lower() not in dropped}
    return {**installed, **kept, **caches, "TMPDIR": tmp, "TMP": tmp, "TEMP": tmp}


def set_aside_new_hazards(confinement: Confinement, bounds: Bounds) -> None:
    """Rename what the command made that could run code later. No mount can forbid a new name."""
    if bounds.hazards is None:
        return
    places, identities = confinement.places, set(bounds.hazards.values())
    frozen = list(map(places.folders.respell, bounds.frozen)) if bounds.is_frozen else []
    for path, identity in _hazards(
        look_into(places.folders.roots, places, LocalView(places.folders))
    ).items():
        if path in bounds.hazards or identity in identities or any(map(path.is_relative_to, frozen)):
            continue
        # Over a long time, a new file of the kinds that people write may well be the user's.
        confinement.hazards[path] = False
        if not confinement.lasts or {".git", ".talaria"}.intersection(path.parts):
            with suppress(OSError):
                names = (path.with_name(f"{path.name}{_SET_ASIDE}{number or ''}") for number in range(1_000))
                path.rename(next(name for name in names if not os.path.lexists(name)))
                confinement.hazards[path] = True


def _contents(confinement: Confinement) -> Contents:
    places = confinement.places
    contents = look_into(places.folders.roots, places, LocalView(places.folders))
    if not contents.is_whole:
        raise ToolError('The workspace is too large to hide its secrets. Ask again with needs="unconfined".')
    return contents


def _hazards(contents: Contents) -> dict[Path, Identity]:
    hazards = {}
    for path in contents.controls:
        with suppress(OSError):
            is_gits = path.parent in contents.repositories
            if is_gits and path.name == "hooks" and not path.is_symlink():
                found = [hook for hook in path.iterdir() if "." not in hook.name]  # git runs no other
            elif is_gits and path.name.startswith("config") and path.is_file():
                found = [path] if RUNS_LATER.search(path.read_text("latin-1")) else []
            else:
                found = [path]
            hazards.update({each: (each.lstat().st_ino, each.lstat().st_mtime_ns) for each in found})
    return hazards


def _real(paths: Iterable[Path]) -> list[Path]:
    return list(dict.fromkeys(Path(os.path.realpath(path)) for path in paths if os.path.exists(path)))
