"""A session's mode and model, as the editor's pickers show them."""

from collections.abc import Sequence

from acp_server.transport import Json
from agent.errors import BadRequestError
from agent.models.scripted import is_scripted
from sessions.entries import Mode, Options
from tools.policy.verdicts import MODES


def mode_named(field: str, name: object) -> Mode:
    for mode in MODES:
        if mode == name:
            return mode
    raise BadRequestError(f"{field}: {name!r} is not one of {', '.join(MODES)}.")


def mode_state(options: Options) -> Json:
    modes = [{"id": mode, "name": mode.title(), "description": text} for mode, text in MODES.items()]
    return {"currentModeId": options.mode, "availableModes": modes}


def config_options(options: Options, models: Sequence[str]) -> list[Json]:
    modes = [{"value": mode, "name": mode.title(), "description": text} for mode, text in MODES.items()]
    names = [name for name in dict.fromkeys([*models, options.model]) if name]
    choices = [{"value": name, "name": _label(name)} for name in names]
    return [_select("mode", options.mode, modes), _select("model", options.model or "", choices)]


def _label(model: str) -> str:
    return f"Scripted: {model.rpartition('/')[2]}" if is_scripted(model) else model


def _select(name: str, value: str, choices: list[Json]) -> Json:
    return {
        "id": name,
        "name": name.title(),
        "category": name,
        "type": "select",
        "currentValue": value,
        "options": choices,
    }
