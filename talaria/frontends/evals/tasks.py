"""A suite of tasks as folders, and how their files get into a workspace. This blocks."""

import fnmatch
import os
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, PositiveFloat, StringConstraints, ValidationError

from agent.base.config_files import read_config_text
from agent.base.errors import BadRequestError, ConfigError
from agent.services.unattended.folder_copy import _CLUTTER

DEFAULT_SUITE = Path(__file__).with_name("suite")
STARTER_SUITE = Path(__file__).with_name("starter")

_PARTS = ("files", "checks", "solution")
_Command = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, pattern=r"^[^\x00]*$")]


class TaskCommands(BaseModel):
    """What task.toml holds."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    check: _Command
    setup: _Command | None = None
    solve: _Command | None = None
    timeout_s: PositiveFloat = 120  # for each of them


@dataclass(frozen=True)
class EvalTask:
    name: str
    prompt: str
    commands: TaskCommands
    files: Path | None
    checks: Path | None
    solution: Path | None


def find_suite(named: Path | None) -> Path:
    """The folder of the suite that the user named. Their own `starter` folder comes before Talaria's."""
    if named is None:
        return DEFAULT_SUITE
    if named == Path(STARTER_SUITE.name) and not named.is_dir():
        return STARTER_SUITE
    return named


def load_suite(folder: Path, patterns: Sequence[str] = ()) -> list[EvalTask]:
    """`folder` may be one task's. Raises BadRequestError, naming every wrong task among those wanted."""
    try:
        inside = _contents(folder)
    except ConfigError as error:
        raise BadRequestError(f"{error} A suite is a folder with one folder for each task.") from error
    folders = [folder] if "task.toml" in inside else [path for path in inside.values() if path.is_dir()]
    if not folders:
        raise BadRequestError(f"{folder} holds no task. A task is a folder with task.toml and prompt.md.")
    tasks, faults = [], []
    for path in _matching(folders, patterns):
        try:
            tasks.append(_load(path))
        except ConfigError as error:
            faults.append(str(error))
    if faults:
        raise BadRequestError("\n".join(faults))
    return tasks


def _contents(folder: Path) -> dict[str, Path]:
    """By name in lower case, without hidden files."""
    try:
        names = sorted(name for name in os.listdir(folder) if name[0] != "." and name not in _CLUTTER)
    except OSError as error:
        raise ConfigError(f"Cannot read {folder}: {error.strerror}.") from error
    found: dict[str, Path] = {}
    for name in names:
        if found.setdefault(name.lower(), folder / name).name != name:
            raise ConfigError(f"{folder} holds both {found[name.lower()].name} and {name}. Rename one.")
    return found


def _matching(folders: list[Path], patterns: Sequence[str]) -> list[Path]:
    def matches(path: Path, pattern: str) -> bool:
        name, pattern = path.name.lower(), pattern.strip().lower()
        return name == pattern or fnmatch.fnmatchcase(name, pattern)

    for pattern in patterns:
        if not any(matches(path, pattern) for path in folders):
            raise BadRequestError(f"No task matches {pattern!r}. `talaria eval --list` names them.")
    return [path for path in folders if not patterns or any(matches(path, each) for each in patterns)]


def _load(folder: Path) -> EvalTask:
    inside = _contents(folder)
    for name, content in (("task.toml", 'check = "COMMAND"'), ("prompt.md", "what the model is to do")):
        if name not in inside or not inside[name].is_file():
            raise ConfigError(f"{folder / name} is missing. It holds {content}.")
    for name, path in inside.items():
        if path.is_dir() != (name in _PARTS):  # a misspelt checks folder would leave a task unguarded
            raise ConfigError(f"{path}: the folders of a task are {', '.join(_PARTS)}.")
    if not (prompt := read_config_text(inside["prompt.md"]).strip()):
        raise ConfigError(f"{inside['prompt.md']} is empty. It holds what the model is to do.")
    return EvalTask(folder.name, prompt, _commands(inside["task.toml"]), *map(inside.get, _PARTS))


def _commands(path: Path) -> TaskCommands:
    try:
        table = tomllib.loads(read_config_text(path))
        return TaskCommands.model_validate({key.lower(): value for key, value in table.items()})
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path}: {error}.") from error
    except ValidationError as error:
        fault = error.errors()[-1]  # an unknown key comes last, and explains a missing one
        unknown = f"no such key (known: {', '.join(TaskCommands.model_fields)})"
        message = unknown if fault["type"] == "extra_forbidden" else fault["msg"]
        raise ConfigError(f"{path}, key {fault['loc'][0]}: {message}.") from error
