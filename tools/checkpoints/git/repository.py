"""Runs git in one of the user's repositories, without running any program that the repository names."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tools.process.environment import find_program

_TIMEOUT_S = 120
_FIXED_SETTINGS = {
    "core.fsync": "all",
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "",
    "log.showSignature": "false",
}
_FIXED_VARIABLES = {
    "GIT_ALLOW_PROTOCOL": "",  # a partial clone would fetch what it lacks
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "LC_ALL": "C",
}
_INHERITED_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
_DRIVER_KEY = re.compile(r"(filter|hook)\.(.+)\.\w+", re.DOTALL)
_SWITCHED_OFF = {
    "filter": {"clean": "", "smudge": "", "process": "", "required": "false"},
    "hook": {"enabled": "false"},
}


class GitError(OSError):
    """Git failed, or is not installed."""


@dataclass(frozen=True)
class Repository:
    top: Path  # of its working tree. All three paths are real
    git_dir: Path  # this working tree's own
    common_dir: Path  # shared with its linked worktrees
    local_config: dict[str, str]
    overrides: dict[str, str]

    @classmethod
    def open(cls, top: Path) -> "Repository":
        located = _run(
            top, ["rev-parse", "--show-toplevel", "--git-dir", "--git-common-dir"], _FIXED_SETTINGS
        )
        folders = [Path(os.path.realpath(top / line)) for line in located.removesuffix("\n").split("\n")]
        if len(folders) != 3 or folders[0] != top:
            raise GitError(f"{top} is not the top of a working tree")

        local_config, overrides = dict[str, str](), dict(_FIXED_SETTINGS)
        fields = split_fields(_run(top, ["config", "--list", "--show-scope", "-z"], _FIXED_SETTINGS))
        for scope, setting in zip(fields[::2], fields[1::2], strict=True):
            key, _, value = setting.partition("\n")
            if scope == "local":
                local_config[key] = value
            if driver := _DRIVER_KEY.fullmatch(key):
                section, name = driver.groups()
                overrides |= {f"{section}.{name}.{part}": off for part, off in _SWITCHED_OFF[section].items()}
        return cls(top, folders[1], folders[2], local_config, overrides)

    def run(self, *arguments: str, given: str = "", index: Path | None = None) -> str:
        """What git prints. `given` is its input, and `index` a file to use in place of the index."""
        return _run(self.top, arguments, self.overrides, given, index)

    def missing_objects(self, ids: Iterable[str]) -> set[str]:
        lines = self.run("cat-file", "--batch-check", given="".join(f"{each}\n" for each in ids)).splitlines()
        return {line.split()[0] for line in lines if line.endswith(" missing")}

    def paths_between(self, one: str, other: str) -> set[Path]:
        """The files that differ between two commits."""
        names = self.run("diff-tree", "-r", "-z", "--name-only", "--ignore-submodules", one, other)
        return {self.top / name for name in split_fields(names)}


def find_working_tree(path: Path) -> Path | None:
    """The top of the innermost working tree that holds `path`."""
    real = Path(os.path.realpath(path))
    return next((folder for folder in (real, *real.parents) if os.path.lexists(folder / ".git")), None)


def split_fields(output: str) -> list[str]:
    """The fields that git prints when given -z."""
    return output.split("\0")[:-1]


def _run(
    top: Path, arguments: Iterable[str], settings: dict[str, str], given: str = "", index: Path | None = None
) -> str:
    program = find_program("git", os.environ.get("PATH", os.defpath))
    if program is None:
        raise GitError("git is not installed")

    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name in _INHERITED_VARIABLES
    }
    env |= _FIXED_VARIABLES
    if index:
        env["GIT_INDEX_FILE"] = str(index)
    options = []
    for number, (key, value) in enumerate(settings.items()):
        if "=" in key:  # which -c cannot spell
            env[f"TALARIA_GIT_{number}"] = value
            options.append(f"--config-env={key}=TALARIA_GIT_{number}")
        else:
            options += ["-c", f"{key}={value}"]

    # With its input in a file and a session of its own, git ends cleanly even if Talaria is killed.
    with tempfile.TemporaryFile() as stdin:
        stdin.write(os.fsencode(given))
        stdin.seek(0)
        try:
            result = subprocess.run(
                [program, *options, *arguments],
                cwd=top,
                env=env,
                stdin=stdin,
                capture_output=True,
                timeout=_TIMEOUT_S,
                start_new_session=True,
                check=False,
            )
        except subprocess.TimeoutExpired as error:
            raise GitError(f"git did not answer in {_TIMEOUT_S} seconds") from error
    if result.returncode:
        raise GitError(result.stderr.decode(errors="replace").strip().partition("\n")[0])
    return os.fsdecode(result.stdout)
