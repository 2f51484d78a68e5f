"""Loads a suite of tasks, each of which is a folder. Everything here blocks."""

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
from agent.services.unattended.folder_copy import CLUTTER_NAMES

DEFAULT_SUITE = Path(__file__).with_name("suite")
STARTER_SUITE = Path(__file__).with_name("starter")

_TASK_FOLDERS = ("files", "checks", "solution")
_REQUIRED_FILES = {"task.toml": 'check = "COMMAND"', "prompt.md": "what the model is to do"}
# A command is not blank, and has no NUL character.
_Command = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, pattern=r"^[^\x00]*$")]


class TaskCommands(BaseModel):
    """What task.toml holds."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    check: _Command
    setup: _Command | None = None
    solve: _Command | None = None
    timeout_s: PositiveFloat = 120  # This limit applies to each command.


@dataclass(frozen=True)
class EvalTask:
    name: str
    prompt: str
    commands: TaskCommands
    files: Path | None  # The model starts with these.
    checks: Path | None  # These are copied over the model's work before the check command runs.
    solution: Path | None  # These are copied over `files` to prove that the task can be solved.


def find_suite(named: Path | None) -> Path:
    """The folder of the suite that the user named. Their own `starter` folder comes before Talaria's."""
    if named is None:
        return DEFAULT_SUITE
    if named == Path(STARTER_SUITE.name) and not named.is_dir():
        return STARTER_SUITE
    return named


def load_suite(folder: Path, patterns: Sequence[str] = ()) -> list[EvalTask]:
    """Load the tasks whose names match `patterns`, or all. `folder` may also be that of a single task.

    Raises BadRequestError, which names every selected task that is malformed.
    """
    try:
        contents = _list_folder(folder)
    except ConfigError as error:
        raise BadRequestError(f"{error} A suite is a folder with one folder for each task.") from error
    is_single_task = "task.toml" in contents
    task_folders = [folder] if is_single_task else [path for path in contents.values() if path.is_dir()]
    if not task_folders:
        raise BadRequestError(f"{folder} holds no task. A task is a folder with task.toml and prompt.md.")

    tasks = []
    problems = []
    for task_folder in _select_by_name(task_folders, patterns):
        try:
            tasks.append(_load_task(task_folder))
        except ConfigError as error:
            problems.append(str(error))
    if problems:
        raise BadRequestError("\n".join(problems))
    return tasks


def _list_folder(folder: Path) -> dict[str, Path]:
    """The paths in a folder by their names in lower case, without hidden files and clutter."""
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise ConfigError(f"Cannot read {folder}: {error.strerror}.") from error

    paths: dict[str, Path] = {}
    for name in names:
        if name.startswith(".") or name in CLUTTER_NAMES:
            continue
        if name.lower() in paths:
            raise ConfigError(f"{folder} holds both {paths[name.lower()].name} and {name}. Rename one.")
        paths[name.lower()] = folder / name
    return paths


def _select_by_name(folders: list[Path], patterns: Sequence[str]) -> list[Path]:
    """The folders that match a name or a glob, in any case. Raises BadRequestError if one matches none."""
    if not patterns:
        return folders

    def matches(folder: Path, pattern: str) -> bool:
        name = folder.name.lower()
        pattern = pattern.strip().lower()
        return name == pattern or fnmatch.fnmatchcase(name, pattern)

    for pattern in patterns:
        if not any(matches(folder, pattern) for folder in folders):
            raise BadRequestError(f"No task matches {pattern!r}. `talaria eval --list` names them.")
    return [folder for folder in folders if any(matches(folder, pattern) for pattern in patterns)]


def _load_task(folder: Path) -> EvalTask:
    """Read one task's folder. Raises ConfigError if it is malformed."""
    contents = _list_folder(folder)
    for name, expected_content in _REQUIRED_FILES.items():
        if name not in contents or not contents[name].is_file():
            raise ConfigError(f"{folder / name} is missing. It holds {expected_content}.")
    for name, path in contents.items():
        should_be_folder = name in _TASK_FOLDERS
        if path.is_dir() != should_be_folder:  # A misspelt `checks` folder would leave the task unchecked.
            raise ConfigError(f"{path}: the folders of a task are {', '.join(_TASK_FOLDERS)}.")

    prompt = read_config_text(contents["prompt.md"]).strip()
    if not prompt:
        raise ConfigError(f"{contents['prompt.md']} is empty. It holds what the model is to do.")
    return EvalTask(
        name=folder.name,
        prompt=prompt,
        commands=_read_commands(contents["task.toml"]),
        files=contents.get("files"),
        checks=contents.get("checks"),
        solution=contents.get("solution"),
    )


def _read_commands(path: Path) -> TaskCommands:
    """Parse a task.toml, whose keys may be in any case. Raises ConfigError."""
    try:
        table = tomllib.loads(read_config_text(path))
        return TaskCommands.model_validate({key.lower(): value for key, value in table.items()})
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path}: {error}.") from error
    except ValidationError as error:
        problem = error.errors()[-1]  # An unknown key comes last, and explains why another is missing.
        if problem["type"] == "extra_forbidden":
            message = f"no such key (known: {', '.join(TaskCommands.model_fields)})"
        else:
            message = problem["msg"]
        raise ConfigError(f"{path}, key {problem['loc'][0]}: {message}.") from error
