"""Which sandbox works on this machine, found by trying each. This blocks."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tools.process.environment import find_program
from tools.sandbox import bubblewrap, seatbelt
from tools.sandbox.allowed_paths import AllowedPaths, confined_environment
from tools.sandbox.watched_command import why_no_watch
from tools.workspace.interface import SandboxSupport

_TRIAL_TIMEOUT_S = 10
_FOR_PLATFORM = {"linux": ("bubblewrap", "landlock"), "darwin": ("seatbelt",)}


@dataclass(frozen=True)
class Sandbox:
    name: str
    program: str

    def launch(
        self, bounds: AllowedPaths, env: Mapping[str, str], spelled: tuple[Path, ...]
    ) -> tuple[list[str], dict[str, str]]:
        """The arguments to put before a program's, and its environment."""
        if self.name == "bubblewrap":
            argv = bubblewrap.arguments(self.program, bounds, env, spelled)
            return argv, confined_environment(env, bounds, "/tmp")
        bounds.needs_guard = self.name == "landlock" and bounds.contents is not None
        argv = seatbelt.arguments(self.program, bounds) if self.name == "seatbelt" else _landlock(bounds)
        return argv, confined_environment(env, bounds, str(bounds.tmp))


@cache
def detect_sandbox(wanted: str, search_path: str) -> tuple[Sandbox | None, SandboxSupport]:
    """`wanted` is a sandbox's name, auto or off."""
    faults = ["it is turned off in config.toml"] if wanted == "off" else []
    for name in _FOR_PLATFORM.get(sys.platform, ()):
        if wanted in ("auto", name):
            programs = {"landlock": sys.executable, "seatbelt": "/usr/bin/sandbox-exec"}
            sandbox = Sandbox(name, programs.get(name) or find_program("bwrap", search_path) or "")
            fault = _fault_of(sandbox)
            if not fault:
                hides = name != "landlock"
                return sandbox, SandboxSupport(
                    name, hides, why_not="; ".join(faults), watches_writes=not why_no_watch()
                )
            faults.append(f"{name}: {fault}")
    return None, SandboxSupport(
        why_not="; ".join(faults) or f"Talaria has none of that kind for {sys.platform}"
    )


def _fault_of(sandbox: Sandbox) -> str:
    """A sandbox is trusted once it has let one write through and stopped another."""
    if not sandbox.program:
        return "it is not installed"
    if sandbox.name == "landlock" and why_no_watch():
        return f"it could not protect secrets and git's hooks, since {why_no_watch()}"
    try:
        with tempfile.TemporaryDirectory() as name:
            inside, outside = Path(name).resolve() / "inside", Path(name).resolve() / "outside"
            (inside / "tmp").mkdir(parents=True)
            bounds = AllowedPaths(inside, [inside], True, False, inside / "tmp", inside / "tmp")
            argv, env = sandbox.launch(bounds, {"PATH": os.defpath}, (inside,))
            trial = subprocess.run(
                [*argv, "/bin/sh", "-c", "echo > made; echo > ../outside"],
                cwd=inside,
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TRIAL_TIMEOUT_S,
            )
            if (inside / "made").exists():
                return "it let a write through" if outside.exists() else ""
            return trial.stderr.decode(errors="replace").strip()[:200] or "it did not start"
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)


def _landlock(bounds: AllowedPaths) -> list[str]:
    given = {
        "readable": [*bounds.roots, *bounds.readable],
        "writable": [*bounds.roots * bounds.writes, bounds.tmp, bounds.cache],
        "hidden": list(set(bounds.hidden) - set(bounds.hidden_in_roots)),
        "network": bounds.network,
    }
    return [
        sys.executable,
        "-I",
        "-S",
        str(Path(__file__).with_name("landlock.py")),
        json.dumps(given, default=str),
    ]
