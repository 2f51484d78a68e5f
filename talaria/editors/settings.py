"""Where each editor keeps its settings, and what Talaria's entry in them is."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from talaria.editors.jsonc import JsoncDocument

_SERVERS, _NAME = "agent_servers", "Talaria"
_COMMAND, _ARGS = "talaria.command", "talaria.args"
_LAUNCHER = re.compile(r"(?i)(^|[\\/])(talaria(-acp)?|python[\d.]*|py|uvx?|pipx)(\.exe)?$")


@dataclass(frozen=True)
class LaunchCommand:
    """The command line that starts the server."""

    command: str
    args: tuple[str, ...] = ("acp",)


def settings_file(editor: str, platform: str, environ: Mapping[str, str], home: Path) -> Path:
    if editor == "jetbrains":
        return home / ".jetbrains" / "acp.json"
    if platform == "win32":
        base = Path(environ.get("APPDATA") or home / "AppData" / "Roaming")
    elif platform == "darwin":
        base = home / (".config" if editor == "zed" else "Library/Application Support")
    else:
        chosen = environ.get("XDG_CONFIG_HOME", "")
        base = Path(chosen) if chosen.startswith("/") else home / ".config"  # as the XDG rules have it
    if editor == "zed":
        return base / ("Zed" if platform == "win32" else "zed") / "settings.json"
    return base / "Code" / "User" / "settings.json"


def with_talaria(editor: str, settings: JsoncDocument, launch: LaunchCommand) -> JsoncDocument:
    if editor == "vscode":
        _refuse_wrapper(settings, [_COMMAND], launch)
        settings = settings.put([_COMMAND], launch.command)
        if settings.get(_ARGS) is None and launch.args == ("acp",):  # the extension's default
            return settings
        return _with_args(settings, [_ARGS], launch)

    entry = [_SERVERS, _entry_name(settings)]
    fields = {"type": "custom"} if editor == "zed" else {}
    fields["command"] = launch.command
    if settings.get(*entry) is None:
        return settings.put(entry, {**fields, "args": list(launch.args), "env": {}})
    _refuse_wrapper(settings, [*entry, "command"], launch)
    settings = _with_args(settings, [*entry, "args"], launch)
    for name, value in reversed(fields.items()):
        settings = settings.put([*entry, name], value)
    return settings


def without_talaria(editor: str, settings: JsoncDocument) -> JsoncDocument:
    if editor == "vscode":
        return settings.remove([_COMMAND]).remove([_ARGS])
    return settings.remove([_SERVERS, _entry_name(settings)])


def _refuse_wrapper(settings: JsoncDocument, keys: Sequence[str], launch: LaunchCommand) -> None:
    """To replace `docker` or `ssh` would move the agent to this machine."""
    command = settings.get(*keys)
    if command and command != launch.command and not _LAUNCHER.search(str(command)):
        raise settings.fault(keys, f"Talaria is started through {command!r}, which install will not replace")


def _entry_name(settings: JsoncDocument) -> str:
    """An entry that was made by hand may be spelled `talaria`."""
    servers = settings.get(_SERVERS)
    if not isinstance(servers, dict) or _NAME in servers:
        return _NAME
    return next((str(name) for name in servers if name.lower() == _NAME.lower()), _NAME)


def _with_args(settings: JsoncDocument, keys: Sequence[str], launch: LaunchCommand) -> JsoncDocument:
    """Replace the arguments that started the server, and keep the user's options that follow them."""
    args = settings.get(*keys)
    if args is None:
        return settings.put(keys, list(launch.args))
    if not isinstance(args, list) or not all(isinstance(each, str) for each in args):
        raise settings.fault(keys, f'Expecting a list of strings for "{keys[-1]}"')
    packages = [i for i, each in enumerate(args, 1) if each.startswith("talaria-acp")]  # as uvx takes them
    count = args.index("acp") + 1 if "acp" in args else max(packages, default=0)
    if tuple(args[:count]) == launch.args:
        return settings
    return settings.put_first(keys, count, launch.args)
