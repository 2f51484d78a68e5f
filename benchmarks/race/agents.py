"""Who can race. An agent is described in TOML, like those in peers/:

command    the program and its arguments
read       its tool that reads $FILE, as { tool = "...", arguments = { ... } }
shell      its tool that runs $COMMAND, likewise
env        optional: variables to set
files      optional: the text of files to write, by their path under HOME
install    optional: a conda-forge `runtime` (python=X or nodejs=X) and a `package` from PyPI or npm

In command, env and files, $URL is the Chat Completions server, $MODEL is the name of its model (`mock` in a
race), and $HOME is the HOME.
"""

import re
import sys
import tomllib
from pathlib import Path
from string import Template

import platformdirs
from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

TALARIA, FLOOR = "talaria", "floor"


class RaceError(Exception):
    """The race cannot be held."""


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Tool(_Strict):
    tool: str
    arguments: dict[str, JsonValue]

    def filled(self, **values: str) -> dict[str, JsonValue]:
        return {
            name: Template(value).safe_substitute(values) if isinstance(value, str) else value
            for name, value in self.arguments.items()
        }


class Install(_Strict):
    runtime: str = Field(pattern=r"^(python|nodejs)=[\d.]+$")
    package: str = Field(pattern=r"^[\w@]")

    def runtime_in(self, cache: Path) -> Path:
        return cache / self.runtime.replace("=", "-")

    def folder_in(self, cache: Path) -> Path:
        return cache / re.sub(r"[^\w.]+", "-", self.package).strip("-")

    def stamp_in(self, cache: Path) -> Path:
        return self.folder_in(cache) / "installed"

    def programs_in(self, cache: Path) -> list[Path]:
        if self.runtime.startswith("python"):
            return [self.folder_in(cache) / "bin"]
        return [self.folder_in(cache) / "node_modules" / ".bin", self.runtime_in(cache) / "bin"]


class Agent(_Strict):
    name: str
    command: list[str] = Field(min_length=1)
    read: Tool
    shell: Tool
    env: dict[str, str] = {}
    files: dict[str, str] = {}
    install: Install | None = None


def default_cache() -> Path:
    return platformdirs.user_cache_path("talaria-race")


def described(path: Path) -> Agent:
    try:
        agent = Agent.model_validate({"name": path.stem, **tomllib.loads(path.read_text("utf-8-sig"))})
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise RaceError(f"{path} does not describe an agent ({faults}). See --help.") from error
    except (OSError, ValueError) as error:
        raise RaceError(f"Cannot read {path} as TOML in UTF-8: {error}") from error
    if outside := [name for name in agent.files if Path(name).is_absolute() or ".." in Path(name).parts]:
        raise RaceError(f"{path} names a file outside HOME: {outside[0]}. Give a path under HOME.")
    return agent


def peers() -> list[Agent]:
    return [described(path) for path in sorted(Path(__file__).with_name("peers").glob("*.toml"))]


def talaria() -> Agent:
    """This checkout, with nothing set but the model."""
    return Agent(
        name=TALARIA,
        command=[str(Path(sys.executable).with_name("talaria")), "acp"],
        read=Tool(tool="read_file", arguments={"path": "$FILE"}),
        shell=Tool(tool="run_command", arguments={"command": "$COMMAND"}),
        env={"TALARIA_MODEL": "openai/mock", "OPENAI_BASE_URL": "$URL", "TALARIA_CONTEXT_TOKENS": "2000000"},
    )


def floor() -> Agent:
    return Agent(
        name=FLOOR,
        command=[sys.executable, "-I", "-S", str(Path(__file__).with_name("floor.py")), "$URL"],
        read=Tool(tool="read", arguments={"path": "$FILE"}),
        shell=Tool(tool="shell", arguments={"command": "$COMMAND"}),
    )
