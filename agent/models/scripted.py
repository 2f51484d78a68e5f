"""A model that plays replies from a file, so that a client can be tested with no model at all."""

import asyncio
import json
import os
import re
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, ValidationError

from agent.base.config_files import read_config_text
from agent.base.errors import ConfigError, ModelError
from agent.config.model_facts import FREE_RATES, ModelFacts
from agent.config.providers import Provider
from agent.models.interface import Delta, Notify
from agent.transcript.messages import ModelRequest
from sessions.ledger.entries import Reply
from sessions.ledger.values import ToolCall

SCRIPT_PREFIX = "script/"


class _ScriptedCall(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    name: str
    arguments: dict[str, Any] = {}


class _ScriptedReply(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, allow_inf_nan=False)

    thought: str = ""
    text: str = ""
    tool_calls: list[_ScriptedCall] = []
    delay_s: NonNegativeFloat = 0  # The pause before each word.


def is_scripted(model: str | None) -> bool:
    return model is not None and model.startswith(SCRIPT_PREFIX)


@dataclass(frozen=True)
class ScriptedModel:
    name: str
    steps: list[_ScriptedReply]
    provider: Provider = Provider("script", needs_key=False)  # noqa: RUF009 - it is frozen
    facts: ModelFacts = ModelFacts(rates=FREE_RATES)  # noqa: RUF009

    @classmethod
    def load(cls, name: str, cwd: Path) -> "ScriptedModel":
        """Read the script of `script/FILE`. A relative path is tried as it is, and then within `cwd`."""
        given = Path(os.path.expanduser(name.removeprefix(SCRIPT_PREFIX)))
        path = next((path for path in (given, cwd / given) if path.is_file()), None)
        if path is None:
            raise ConfigError(
                f"The script {given} does not exist. Write an absolute path as script//path/to/file."
            )

        steps = []
        for number, value in enumerate(_read_json_values(path), 1):
            try:
                steps.append(_ScriptedReply.model_validate(value))
            except ValidationError as error:
                first_error = error.errors()[0]
                key = ".".join(map(str, first_error["loc"]))
                raise ConfigError(f"{path}, reply {number}, key {key}: {first_error['msg']}.") from error
        return cls(name, steps)

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Delta | Reply, None]:
        """Play the script's next reply, a word at a time."""
        played = request.replies  # This comes from the ledger, so the place is kept across restarts.
        if played >= len(self.steps):
            raise ModelError(
                f"The scripted model has played all {len(self.steps)} replies of {self.name}. "
                "Add more, or start again with /clear."
            )

        step = self.steps[played]
        deltas = [Delta(thought=word) for word in _split_into_words(step.thought)]
        deltas += [Delta(text=word) for word in _split_into_words(step.text)]
        for delta in deltas:
            await asyncio.sleep(step.delay_s)
            yield delta

        calls = (
            ToolCall(id="", name=call.name, arguments=json.dumps(call.arguments)) for call in step.tool_calls
        )
        yield Reply(model=self.name, text=step.text, thought=step.thought, calls=tuple(calls))

    async def prepare(self, notify: Notify) -> None:
        """Do nothing, since a script needs no server."""

    async def fetch_facts(self) -> ModelFacts:
        return self.facts


def _split_into_words(text: str) -> list[str]:
    """Split `text` into words that keep their whitespace, so that joining them gives it back."""
    return re.findall(r"\S+\s*|\s+", text)


def _read_json_values(path: Path) -> list[Any]:
    """Read the items of a JSON array, or the values of JSON Lines. Raises ConfigError."""
    text = read_config_text(path)
    values: list[Any] = []
    position = 0
    while next_value := re.compile(r"\S").search(text, position):
        try:
            value, position = json.JSONDecoder().raw_decode(text, next_value.start())
        except json.JSONDecodeError as error:
            raise ConfigError(
                f"{path}, line {error.lineno}: {error.msg}. A script is JSON or JSON Lines."
            ) from error
        values += value if isinstance(value, list) else [value]
    return values
