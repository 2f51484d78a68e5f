"""Git as the client of an untrusted hub. Nothing is checked out, so no hook or filter runs. This blocks."""

import os
import shutil
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from agent.features.skills.bundle import SkillError
from tools.base.limits import MIB
from tools.process.launch import run_monitored
from tools.secrets.detector import redact

_MOST_SECONDS, _MOST_BYTES = 300, 500 * MIB
_OF_ANOTHER_REPOSITORY = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
)
_VARIABLES = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh",
}
NO_HOOKS = f"core.hooksPath={os.devnull}"
_SETTINGS = (
    NO_HOOKS,
    "gc.auto=0",
    "maintenance.auto=false",
    "fetch.unpackLimit=1",
    "submodule.recurse=false",
)


@dataclass(frozen=True)
class ScratchGit:
    scratch: Path  # holds a bare repository, and what git prints
    environ: Mapping[str, str]
    max_bytes: int = _MOST_BYTES

    def text(self, *arguments: str, given: bytes = b"") -> str:
        return self.run(*arguments, given=given).decode(errors="surrogateescape").strip("\n")

    def run(self, *arguments: str, given: bytes = b"") -> bytes:
        if not (program := shutil.which("git", path=self.environ.get("PATH"))):
            raise SkillError("A hub that is a repository needs git. Install it.")
        env = {name: value for name, value in self.environ.items() if name not in _OF_ANOTHER_REPOSITORY}
        (repository := self.scratch / "repository").mkdir(exist_ok=True)
        out, errors = self.scratch / "out", self.scratch / "errors"
        with tempfile.TemporaryFile() as stdin, out.open("wb") as stdout, errors.open("wb") as stderr:
            stdin.write(given)
            stdin.seek(0)
            exit_code = run_monitored(
                [program, *(part for each in _SETTINGS for part in ("-c", each)), *arguments],
                partial(self._check_limits, time.monotonic() + _MOST_SECONDS),
                cwd=repository,
                env={**env, **_VARIABLES, **({} if arguments[0] == "clone" else {"GIT_DIR": "."})},
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
            )
        if exit_code:
            said = redact(errors.read_bytes()[-1_500:].decode(errors="replace").strip())
            raise SkillError(f"git {arguments[0]} failed: {said}")
        return out.read_bytes()

    def _check_limits(self, deadline: float) -> None:
        """Raise SkillError if git has downloaded too much, or run for too long."""
        if self._size() > self.max_bytes:
            raise SkillError(f"The hub takes over {self.max_bytes:,} bytes, which is too large.")
        if time.monotonic() > deadline:
            raise SkillError(f"The hub took over {_MOST_SECONDS} seconds. Try again later.")

    def _size(self) -> int:
        size = 0
        for folder, _, names in os.walk(self.scratch):
            for name in names:
                with suppress(FileNotFoundError):
                    size += Path(folder, name).stat().st_size
        return size
