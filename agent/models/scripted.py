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
from agent.config.model_facts import FREE, Facts
from agent.config.providers import Provider
from agent.models.interface import Delta, Notify
from agent.transcript.messages import ModelRequest
from sessions.ledger.entries import Reply
from sessions.ledger.values import ToolCall

SCRIPT_PREFIX = "script/"


class _Call(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    name: str
    arguments: dict[str, Any] = {}


class _Step(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, allow_inf_nan=False)

    thought: str = ""
    text: str = ""
    tool_calls: list[_Call] = []
    delay_s: NonNegativeFloat = 0  # before each word


def is_scripted(model: str | None) -> bool:
    return model is not None and model.startswith(SCRIPT_PREFIX)


@dataclass(frozen=True)
class ScriptedModel:
    name: str
    steps: list[_Step]
    provider: Provider = Provider("script", needs_key=False)  # noqa: RUF009 - it is frozen
    facts: Facts = Facts(rates=FREE)  # noqa: RUF009

    @classmethod
    def load(cls, name: str, cwd: Path) -> "ScriptedModel":
        """A relative file is looked for where Talaria was started, and then in `cwd`."""
        given = Path(os.path.expanduser(name.removeprefix(SCRIPT_PREFIX)))
        path = next((path for path in (given, cwd / given) if path.is_file()), None)
        if path is None:
            raise ConfigError(
                f"The script {given} does not exist. Write an absolute path as script//path/to/file."
            )
        steps = []
        for number, value in enumerate(_json_values(path), 1):
            try:
                steps.append(_Step.model_validate(value))
            except ValidationError as error:
                fault = error.errors()[0]
                key = ".".join(map(str, fault["loc"]))
                raise ConfigError(f"{path}, reply {number}, key {key}: {fault['msg']}.") from error
        return cls(name, steps)

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Delta | Reply, None]:
        played = request.replies  # read from the ledger, so that the place holds across restarts
        if played >= len(self.steps):
            raise ModelError(
                f"The scripted model has played all {len(self.steps)} replies of {self.name}. "
                "Add more, or start again with /clear."
            )
        step = self.steps[played]
        deltas = [Delta(thought=word) for word in _words(step.thought)] + list(map(Delta, _words(step.text)))
        for delta in deltas:
            await asyncio.sleep(step.delay_s)
            yield delta
        calls = (
            ToolCall(id="", name=call.name, arguments=json.dumps(call.arguments)) for call in step.tool_calls
        )
        yield Reply(model=self.name, text=step.text, thought=step.thought, calls=tuple(calls))

    async def prepare(self, tell: Notify) -> None:
        """It needs nothing."""

    async def fetch_facts(self) -> Facts:
        return self.facts


def _words(text: str) -> list[str]:
    return re.findall(r"\S+\s*|\s+", text)


def _json_values(path: Path) -> list[Any]:
    """The items of a JSON array, or the values of JSON Lines."""
    text, values, position = read_config_text(path), list[Any](), 0
    while match := re.compile(r"\S").search(text, position):
        try:
            value, position = json.JSONDecoder().raw_decode(text, match.start())
        except json.JSONDecodeError as error:
            raise ConfigError(
                f"{path}, line {error.lineno}: {error.msg}. A script is JSON or JSON Lines."
            ) from error
        values += value if isinstance(value, list) else [value]
    return values
