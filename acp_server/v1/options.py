"""A session's mode, model and thinking level, as the editor's pickers show them."""

from collections.abc import Sequence

from acp_server.protocol.json_rpc import Json
from agent.commands.options import THINKING_LEVELS
from agent.models.scripted import is_scripted
from sessions.ledger.values import Options
from tools.policy.verdicts import MODES

# ACP's id for each option, by the name of its field in `Options`.
OPTION_IDS = {"mode": "mode", "model": "model", "thinking": "thought_level"}
OPTION_NAMES = {config_id: name for name, config_id in OPTION_IDS.items()}


def mode_state(options: Options) -> Json:
    """The `modes` of the response that opens a session."""
    modes = [{"id": mode, "name": mode.title(), "description": text} for mode, text in MODES.items()]
    return {"currentModeId": options.mode, "availableModes": modes}


def config_options(options: Options, models: Sequence[str]) -> list[Json]:
    """ACP's `configOptions`: a picker each for the mode, the model and the thinking level."""
    mode_choices = [
        {"value": mode, "name": mode.title(), "description": text} for mode, text in MODES.items()
    ]
    unique_models = dict.fromkeys([*models, options.model])
    model_choices = [{"value": model, "name": _model_label(model)} for model in unique_models if model]
    level_choices = [{"value": level, "name": f"Thinking: {level}"} for level in THINKING_LEVELS]
    return [
        _picker("mode", options.mode, mode_choices),
        _picker("model", options.model or "", model_choices),
        _picker("thinking", options.thinking, level_choices),
    ]


def _model_label(model: str) -> str:
    if not is_scripted(model):
        return model
    file_name = model.rpartition("/")[2]
    return f"Scripted: {file_name}"


def _picker(name: str, current_value: str, choices: list[Json]) -> Json:
    return {
        "id": OPTION_IDS[name],
        "name": name.title(),
        "category": OPTION_IDS[name],
        "type": "select",
        "currentValue": current_value,
        "options": choices,
    }
