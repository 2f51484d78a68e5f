"""The JSON Schema of a guided reply: a short thought, and then one call or the final answer."""

import json
from collections.abc import Iterator, Sequence
from typing import get_args

from agent.models.formats.base import Json
from agent.runtime.guided.step_options import StepOptions
from agent.runtime.guided.tools import FINAL_ANSWER
from sessions.ledger.values import ToolSpec
from tools.policy.effects import Need

_MAX_THOUGHT_CHARS = 400
_TEXT = {"type": "string"}


def reply_schema(options: StepOptions) -> Json:
    steps = [_step(tool.name, arguments) for tool in options.tools for arguments in _arguments(tool, options)]
    return {"anyOf": [*steps, _step(FINAL_ANSWER, _object(text=_TEXT))]}


def _arguments(tool: ToolSpec, options: StepOptions) -> Iterator[Json]:
    """A schema for each way in which the tool may be called now."""
    match tool.name:
        case "read_file":
            if options.readable:
                yield _object(path=_one_of(options.readable))
            if options.partly_read:
                yield _object(path=_one_of(options.partly_read), offset={"type": "integer"})
        case "search":
            yield _object(pattern=_TEXT)
        case "edit_file":
            for path, passages in options.editable.items():
                old_text = _one_of(passages) if passages else _TEXT
                yield _object(path=_one_of([path]), old_text=old_text, new_text=_TEXT)
        case "write_file":
            yield _object(path=_TEXT, content=_TEXT)
        case "run_command":
            yield _object(command=_TEXT)
            if options.may_leave_sandbox:
                yield _object(command=_TEXT, needs=_one_of(get_args(Need)))
        case _ if '"$ref"' in json.dumps(tool.parameters):  # it would point at nothing inside our schema
            yield {"type": "object"}
        case _:
            yield tool.parameters


def _step(name: str, arguments: Json) -> Json:
    thought = {"type": "string", "maxLength": _MAX_THOUGHT_CHARS}
    return _object(thought=thought, name=_one_of([name]), arguments=arguments)


def _object(**properties: Json) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _one_of(values: Sequence[str]) -> Json:
    return {"type": "string", "enum": list(values)}
