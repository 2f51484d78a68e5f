"""The sandbox on Linux: namespaces in which the machine is read-only, without its sockets and secrets."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tools.sandbox.allowed_paths import AllowedPaths

_EMPTIED = ("/tmp", "/var/tmp", "/run")  # where programs keep their sockets


def arguments(
    program: str, bounds: AllowedPaths, env: Mapping[str, str], spelled: tuple[Path, ...]
) -> list[str]:
    """`spelled` are the roots as the user gave them, which may be by way of links."""
    emptied = [Path(os.path.realpath(folder)) for folder in _EMPTIED if os.path.isdir(folder)]

    def is_emptied(path: Path) -> bool:
        return any(folder in path.parents for folder in emptied)

    # Each mount is (where, order among those at one depth, arguments). Outer ones must come first.
    mounts: list[tuple[Path, int, list[str]]] = [
        (folder, 0, ["--bind", str(bounds.tmp)]) for folder in emptied[:1]
    ]
    mounts += [(folder, 0, ["--tmpfs"]) for folder in emptied[1:]]
    needed = [path for path in _needed(bounds, env) if is_emptied(path)]
    needed = [path for path in needed if not any(map(path.is_relative_to, (*bounds.roots, *bounds.hidden)))]
    mounts += [(path, 1, ["--ro-bind", str(path)]) for path in (*needed, *bounds.readable)]
    bind = "--bind" if bounds.writes else "--ro-bind"
    mounts += [(path, 2, [bind, str(path)]) for path in (*bounds.roots, *bounds.pinned)]
    mounts += [(bounds.cache, 2, ["--bind", str(bounds.cache)])]
    mounts += [
        (path, 3, ["--ro-bind", str(path)]) for path in bounds.frozen if not _within(path, bounds.hidden)
    ]
    visible = [*needed, *bounds.roots]
    sockets = [path for path in _sockets() if not _within(path, bounds.hidden)]
    for path in dict.fromkeys((*bounds.hidden, *sockets)):
        if not is_emptied(path) or _within(path, visible):
            mounts.append((path, 4, ["--tmpfs"] if path.is_dir() else ["--ro-bind", "/dev/null"]))

    argv = [program, "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    for path, _, how in sorted(mounts, key=lambda mount: (len(mount[0].parts), mount[1])):
        argv += [*how, str(path)]
    argv += [
        part
        for path, order, how in mounts
        if (order, how) == (4, ["--tmpfs"])
        for part in ("--remount-ro", str(path))
    ]
    cwd = bounds.cwd if is_emptied(spelled[0]) else spelled[0]
    argv += ["--chdir", str(cwd), "--unshare-all", *["--share-net"] * bounds.network]
    return [*argv, "--cap-drop", "ALL", "--die-with-parent", "--"]


def _within(path: Path, folders: list[Path]) -> bool:
    return any(map(path.is_relative_to, folders))


def _needed(bounds: AllowedPaths, env: Mapping[str, str]) -> list[Path]:
    """What commands rely on, should it lie in a folder that is emptied."""
    paths = [Path("/run/current-system"), *[Path("/etc/resolv.conf").resolve()] * bounds.network]
    for entry in filter(os.path.isabs, env.get("PATH", "").split(os.pathsep)):
        folder = Path(entry)
        paths.append(folder.parent if folder.name == "bin" and len(folder.parts) > 3 else folder)
    for root in bounds.roots:  # the repository that the workspace is a part of
        paths += [folder for folder in root.parents if os.path.exists(folder / ".git")][:1]
    return [path for path in dict.fromkeys(paths) if os.path.exists(path)]


def _sockets() -> list[Path]:
    """A socket can be connected to through a read-only mount, and with no network."""
    with suppress(OSError):
        names = re.findall(r"(?m) (/.*)$", os.fsdecode(Path("/proc/net/unix").read_bytes()))
        paths = {Path(os.path.realpath(name)) for name in set(names) if os.path.exists(name)}
        return sorted(path for path in paths if path.parts[1] not in ("dev", "proc"))
    return []
