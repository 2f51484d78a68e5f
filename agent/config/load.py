"""Loads the settings."""

import difflib
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from agent.base.config_files import read_config_text
from agent.base.errors import ConfigError
from agent.config.home import Home
from agent.config.litellm_data import litellm_provider_names
from agent.config.providers import BUILT_IN_PROVIDER_NAMES
from agent.config.settings import Settings
from agent.config.source_files import SourceFiles
from tools.policy.verdicts import MODES

_VARIABLES = {
    "TALARIA_USE_LANGUAGE_SERVERS": "use_language_servers",
    "TALARIA_MODEL": "model",
    "TALARIA_CONTEXT_TOKENS": "context_tokens",
    "TALARIA_TOOL_CALLING": "tool_calling",
}


_PASSED_ON = ("env", "headers", "options")


_LONGEST_FILE_SEARCHED = 2_000  # lines


Table = dict[str, Any]


@dataclass(frozen=True)
class LoadedSettings:
    settings: Settings
    warnings: tuple[str, ...] = ()
    awaiting_trust: tuple[str, ...] = ()  # the project's settings that wait for the user's trust
    is_trusted: bool = False
    sources: SourceFiles | None = None


def project_config(cwd: str | Path) -> Path:
    return Path(cwd, ".talaria", "config.toml")


def load_settings(
    home: Home, environ: Mapping[str, str], cwd: Path | None = None, *, trusted: bool | None = None
) -> LoadedSettings:
    """Raises ConfigError, naming the file, key and line. `trusted` is None until the user has said."""
    table, warnings, ignored = _read(home.config), list[str](), list[str]()
    if cwd is not None and (path := project_config(cwd)) != home.config:
        project = _read(path)
        if users := [key for key in ("webhooks", "gateway", "voice", "images") if project.pop(key, None)]:
            warnings.append(f"Ignored in {path}: {', '.join(users)}. They belong in {home.config}.")
        if not trusted and (ignored := list(_drop_untrusted(project, Settings.model_validate(table)))):
            warnings.append(
                f"Ignored in {path}: {', '.join(ignored)}. Until you trust the folder with `talaria trust`, "
                "its settings can only be stricter than yours."
            )
        table = _merged(table, project)
    for variable, key in _VARIABLES.items():
        if value := environ.get(variable, "").strip():
            table[key] = value
    try:
        return LoadedSettings(
            Settings.model_validate(table),
            tuple(warnings),
            tuple(ignored if trusted is None else ()),
            bool(trusted),
        )
    except ValidationError as error:
        fault = error.errors()[0]
        variable = next(name for name, key in _VARIABLES.items() if key == fault["loc"][0])
        raise ConfigError(
            f"{variable}={environ[variable]}: {fault['msg'].removeprefix('Value error, ')}."
        ) from error


def _merged(weaker: Table, stronger: Table, *, joins_lists: bool = False) -> Table:
    """Tables are merged, and lists of rules and hooks joined, so that no guard is ever dropped."""
    merged = {**weaker, **stronger}
    for key in weaker.keys() & stronger.keys():
        if isinstance(weaker[key], dict) and isinstance(stronger[key], dict):
            merged[key] = _merged(weaker[key], stronger[key], joins_lists=key in ("permissions", "tools"))
        elif (joins_lists or key == "hooks") and all(isinstance(t[key], list) for t in (weaker, stronger)):
            merged[key] = [*weaker[key], *stronger[key]]
    return merged


def _drop_untrusted(project: Table, user: Settings) -> Iterator[str]:
    """Remove what a cloned project must not decide, and name it."""
    for key, value in list(project.get("limits", {}).items()):
        own = getattr(user.limits, key)
        if (own is not None and float(value) > own) or key.startswith(("checkpoint", "lease")):
            del project["limits"][key]
            yield f"limits.{key}"
    for key in ("allow", "network", "allow_tools"):
        if project.get("permissions", {}).pop(key, None):
            yield f"permissions.{key}"
    if project.get("tools", {}).pop("on", None):
        yield "tools.on"
    strictness = list(MODES).index
    for key in list(project):
        stricter = key == "mode" and strictness(Settings(mode=project[key]).mode) <= strictness(user.mode)
        if key not in ("limits", "permissions", "tools") and not stricter:
            del project[key]
            yield key


def _read(path: Path) -> Table:
    text = read_config_text(path)
    try:
        table = _parse(text)
        settings = Settings.model_validate(table)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        number, line = _first_bad_line(text)
        raise ConfigError(f"{path}, line {number}: {error}. The line is: {line[:200]}") from error
    except ValidationError as error:
        fault = error.errors()[0]
        keys = [part for part in fault["loc"] if isinstance(part, str)]
        message = _unknown_key(keys) if fault["type"] == "extra_forbidden" else fault["msg"]
        raise _bad_key(path, text, keys, message.removeprefix("Value error, ")) from error
    for name, provider in settings.providers.items():
        if provider.wire == "litellm" and name not in {
            *BUILT_IN_PROVIDER_NAMES,
            "litellm",
            *litellm_provider_names(),
        }:
            raise _bad_key(path, text, ["providers", name, "wire"], "LiteLLM has no provider of this name")
        if name not in BUILT_IN_PROVIDER_NAMES and not provider.base_url and provider.wire != "litellm":
            raise _bad_key(path, text, ["providers", name], "a provider of your own needs a base_url")
    return table


def _bad_key(path: Path, text: str, keys: Sequence[str], message: str) -> ConfigError:
    return ConfigError(f"{path}, line {_line_of(text, keys)}, key {'.'.join(keys)}: {message}.")


def _parse(text: str) -> Table:
    return _lower_keys(tomllib.loads(text))


def _lower_keys(table: Table) -> Table:
    """What a server is handed as it stands keeps its case."""

    def lowered(value: Any, keys: tuple[str, ...]) -> Any:
        if isinstance(value, list):
            return [lowered(each, keys) for each in value]
        if not isinstance(value, dict) or (len(keys) == 3 and keys[2] in _PASSED_ON):
            return value
        return {key.lower(): lowered(inner, (*keys, key.lower())) for key, inner in value.items()}

    return dict(lowered(table, ()))


def _unknown_key(keys: Sequence[str]) -> str:
    shape: type[BaseModel] = Settings
    for key in keys[:-1]:  # one that is no field names a table among several of one shape
        if field := shape.model_fields.get(key):
            shape = next(_shapes_in(field.annotation), shape)
    known = shape.model_fields
    close = difflib.get_close_matches(keys[-1], known, n=1)
    return (
        f"no such setting; did you mean {close[0]}"
        if close
        else f"no such setting (known: {', '.join(known)})"
    )


def _shapes_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _shapes_in(inner)


def _statements(text: str) -> Iterator[tuple[int, Table | None]]:
    """The line on which each statement begins, with the table so far. A last None means it never parses."""
    lines, start = text.split("\n")[:_LONGEST_FILE_SEARCHED], 1
    for end in range(1, len(lines) + 1):
        try:
            table = _parse("\n".join(lines[:end]))
        except (tomllib.TOMLDecodeError, RecursionError):
            continue
        yield start, table
        start = end + 1
    yield start, None


def _first_bad_line(text: str) -> tuple[int, str]:
    *_, (number, _) = _statements(text)
    return number, text.split("\n")[number - 1].strip()


def _line_of(text: str, keys: Sequence[str]) -> int:
    for number, table in _statements(text):
        value: Any = table
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            return number
    return _line_of(text, keys[:-1]) if keys[1:] else 1  # a key that is missing
