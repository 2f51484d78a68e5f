"""A session's mode, model and thinking level, as the editor's pickers show them."""

from collections.abc import Collection, Sequence
from typing import TypeVar, get_args

from acp_server.protocol.json_rpc import Json
from agent.base.errors import BadRequestError
from agent.models.scripted import is_scripted
from sessions.ledger.values import Options, Thinking
from tools.policy.verdicts import MODES

LEVELS: tuple[Thinking, ...] = get_args(Thinking)
OPTION_IDS = {"mode": "mode", "model": "model", "thinking": "thought_level"}  # by their names in Options

S = TypeVar("S", bound=str)


def one_of(choices: Collection[S], field: str, name: object) -> S:
    for choice in choices:
        if choice == name:
            return choice
    raise BadRequestError(f"{field}: {name!r} is not one of {', '.join(choices)}.")


def mode_state(options: Options) -> Json:
    modes = [{"id": mode, "name": mode.title(), "description": text} for mode, text in MODES.items()]
    return {"currentModeId": options.mode, "availableModes": modes}


def config_options(options: Options, models: Sequence[str]) -> list[Json]:
    modes = [{"value": mode, "name": mode.title(), "description": text} for mode, text in MODES.items()]
    names = [name for name in dict.fromkeys([*models, options.model]) if name]
    choices = [{"value": name, "name": _label(name)} for name in names]
    levels = [{"value": level, "name": f"Thinking: {level}"} for level in LEVELS]
    return [
        _select("mode", options.mode, modes),
        _select("model", options.model or "", choices),
        _select("thought_level", options.thinking, levels) | {"name": "Thinking"},
    ]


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
