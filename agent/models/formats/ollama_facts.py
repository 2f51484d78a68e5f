"""Asks Ollama what a model can do, and chooses the window to load it with."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress

from agent.base.errors import ModelError
from agent.config.model_facts import Facts
from agent.models.formats.base import Json, count_of
from agent.models.http.endpoint import Endpoint
from agent.transcript.request_encoding import as_json

_USUAL_WINDOW = 32_768
_SMALLEST_USEFUL_WINDOW = 8_192
_ANSWER_TIMEOUT_S = 30
_THINKING_LEVELS = ("low", "medium", "high")


async def ask_ollama(endpoint: Endpoint, model: str, environ: Mapping[str, str]) -> Facts:
    """Raises ModelError."""
    try:
        async with asyncio.timeout(_ANSWER_TIMEOUT_S):
            shown = await endpoint.post("/api/show", as_json({"model": model}))
    except TimeoutError as error:
        raise endpoint.failure(f"did not describe {model} within {_ANSWER_TIMEOUT_S} s.") from error
    if not isinstance(shown, dict) or not shown.keys() & {"details", "model_info"}:
        raise endpoint.failure("does not answer as Ollama does. Check the address.", "missing")

    info = shown["model_info"] if isinstance(shown.get("model_info"), dict) else {}
    architecture = info.get("general.architecture")
    trained_window = count_of(info.get(f"{architecture}.context_length"))
    is_in_cloud = bool(shown.get("remote_host")) or model.endswith((":cloud", "-cloud"))
    if is_in_cloud:
        window = trained_window
    else:
        wanted = max(_configured_window(shown, environ), await _loaded_window(endpoint, model))
        window = min(wanted, trained_window or wanted)

    capabilities = shown.get("capabilities")
    is_listed = isinstance(capabilities, list)  # not before Ollama 0.6
    abilities = capabilities if isinstance(capabilities, list) else []
    return Facts(
        window=window,
        sees_images="vision" in abilities if is_listed else None,
        efforts=_efforts(architecture) if "thinking" in abilities else (),
        parameter_count=count_of(info.get("general.parameter_count")),
        takes_tools="tools" in abilities if is_listed else None,
        constrains_output=not is_in_cloud,
    )


def _configured_window(shown: Json, environ: Mapping[str, str]) -> int:
    """The Modelfile's window or the variable's, unless it is too small to work in."""
    in_modelfile = re.search(r"(?m)^num_ctx\s+(\d{1,9})$", str(shown.get("parameters")))
    in_variable = re.search(r"(\d{1,9})", environ.get("OLLAMA_CONTEXT_LENGTH", ""))
    for match in (in_modelfile, in_variable):
        if match and int(match[1]) >= _SMALLEST_USEFUL_WINDOW:
            return int(match[1])
    return _USUAL_WINDOW


async def _loaded_window(endpoint: Endpoint, model: str) -> int:
    """Asking for less than a running model has would load it again for nothing."""
    with suppress(ModelError):
        running = await endpoint.list_models("/api/ps")
        facts = running.get(model) or running.get(f"{model}:latest") or Facts()
        return facts.window or 0
    return 0


def _efforts(architecture: object) -> tuple[str, ...]:
    """gpt-oss always thinks, at one of three levels. The others' thinking is on or off."""
    return _THINKING_LEVELS if architecture == "gptoss" else ("none", "high")
