"""Installs peers, each in an environment of its own. This is the only step that uses the network."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.race.agents import Install, RaceError


def install(wanted: Install, cache: Path) -> None:
    if wanted.stamp_in(cache).exists():
        return
    print(f"Installing {wanted.package} ...", file=sys.stderr)
    runtime, folder = wanted.runtime_in(cache), wanted.folder_in(cache)
    if not (runtime / "installed").exists():
        if not shutil.which("micromamba"):
            raise RaceError("The peers' Python and Node come from conda-forge. Put micromamba on PATH.")
        channel = ["--override-channels", "--channel", "conda-forge"]
        _run(runtime, "micromamba", "create", "--yes", "--quiet", "-p", runtime, *channel, wanted.runtime)
        (runtime / "installed").touch()
    if wanted.runtime.startswith("python"):
        _run(runtime, "python", "-m", "venv", "--clear", folder)
        _run(runtime, folder / "bin" / "python", "-m", "pip", "install", "-q", "--compile", wanted.package)
    else:
        _run(runtime, "npm", "install", "--no-audit", "--no-fund", "--prefix", folder, wanted.package)
    wanted.stamp_in(cache).touch()


def _run(runtime: Path, *command: str | Path) -> None:
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    env["PATH"] = f"{runtime / 'bin'}{os.pathsep}{env['PATH']}"
    if code := subprocess.call(command, env=env, stdout=sys.stderr):
        raise RaceError(f"`{' '.join(map(str, command))}` exited with {code}. Its output is above.")
