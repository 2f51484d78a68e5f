"""Which servers there are: those of a project's .mcp.json, of the settings and of the editor."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from agent.base.errors import ConfigError
from agent.config.settings import Settings
from tools.mcp.names import LONGEST_LABEL, legal_names
from tools.mcp.settings import VARIABLE, McpServerSettings

PROJECT_FILE_NAME = ".mcp.json"

_KEYS_IN_FILE = McpServerSettings.model_fields.keys() - {"oauth"}  # other agents give that one another shape


@dataclass(frozen=True)
class DeclaredServer:
    name: str
    source: str
    spec: McpServerSettings | None
    error: str = ""  # why it has no spec


def declare_server(
    name: str, source: str, fields: object, environ: Mapping[str, str] | None = None
) -> DeclaredServer:
    """With `environ`, variables are filled in."""
    try:
        spec = McpServerSettings.model_validate(fields)
        if environ is not None and spec.enabled:
            spec = McpServerSettings.model_validate(_filled(spec.model_dump(), environ))
        return DeclaredServer(name, source, spec)
    except ValidationError as error:
        fault = error.errors()[0]
        key = "".join(f"{part}: " for part in fault["loc"][:1])
        return DeclaredServer(
            name, source, None, f"In {source}: {key}{fault['msg'].removeprefix('Value error, ')}."
        )
    except ConfigError as error:
        return DeclaredServer(name, source, None, f"In {source}: {error}")


def servers_in_file(path: Path, text: str, environ: Mapping[str, str]) -> list[DeclaredServer]:
    """Keys that only other agents know are passed over. Raises ConfigError."""
    try:
        table = _lowered(json.loads(text.strip() or "{}"))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid JSON: {error}.") from error
    servers = table.get("mcpservers", table.get("servers")) if isinstance(table, dict) else None
    if table != {} and not isinstance(servers, dict):
        raise ConfigError(f'{path} must hold an object with the servers under "mcpServers".')
    return [
        declare_server(name, PROJECT_FILE_NAME, _known(fields), environ)
        for name, fields in (servers or {}).items()
    ]


def merge_servers(
    of_file: Iterable[DeclaredServer],
    settings: Settings,
    of_editor: Iterable[DeclaredServer],
    environ: Mapping[str, str],
) -> dict[str, DeclaredServer]:
    """By their legal names. Of two with one name the later counts, unless the settings turn it off."""
    own = [declare_server(name, "config.toml", spec, environ) for name, spec in settings.mcp_servers.items()]
    off = [each for each in own if each.spec and not each.spec.enabled]
    chosen = {each.name.lower(): each for each in (*of_file, *own, *of_editor, *off)}.values()
    labels = legal_names([each.name for each in chosen], LONGEST_LABEL)
    return {labels[each.name]: replace(each, name=labels[each.name]) for each in chosen}


def _lowered(table: Any) -> Any:
    return {key.lower(): value for key, value in table.items()} if isinstance(table, dict) else table


def _known(fields: object) -> object:
    if not isinstance(table := _lowered(fields), dict):
        return fields
    known = {key: value for key, value in table.items() if key in _KEYS_IN_FILE and value is not None}
    return known | ({"enabled": False} if table.get("disabled") is True else {})


def _filled(value: Any, environ: Mapping[str, str]) -> Any:
    def fill(match: re.Match[str]) -> str:
        name, default = match.groups()
        if name not in environ and default is None:
            raise ConfigError(f"the variable {name} is not set. Set it where Talaria starts.")
        return environ.get(name) or default or ""

    if isinstance(value, dict):
        return {key: _filled(inner, environ) for key, inner in value.items()}
    if isinstance(value, tuple):
        return [_filled(each, environ) for each in value]
    return re.sub(VARIABLE, fill, value) if isinstance(value, str) else value
