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
    """A schema that allows exactly the calls in `options`, and the final answer."""
    steps = []
    for tool in options.tools:
        steps += [_step_schema(tool.name, arguments) for arguments in _argument_schemas(tool, options)]
    return {"anyOf": [*steps, _step_schema(FINAL_ANSWER, _object(text=_TEXT))]}


def _argument_schemas(tool: ToolSpec, options: StepOptions) -> Iterator[Json]:
    """A schema for each way in which the tool may be called now."""
    match tool.name:
        case "read_file":
            yield from _read_schemas(options)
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
        case _ if '"$ref"' in json.dumps(tool.parameters):  # It would point at nothing inside our schema.
            yield {"type": "object"}
        case _:
            yield tool.parameters


def _read_schemas(options: StepOptions) -> Iterator[Json]:
    """The arguments for reading a file from its start, and for going on with one that was read in part."""
    if options.readable:
        yield _object(path=_one_of(options.readable))
    if options.partly_read:
        yield _object(path=_one_of(options.partly_read), offset={"type": "integer"})


def _step_schema(name: str, arguments: Json) -> Json:
    thought = {"type": "string", "maxLength": _MAX_THOUGHT_CHARS}
    return _object(thought=thought, name=_one_of([name]), arguments=arguments)


def _object(**properties: Json) -> Json:
    """The schema of an object that has exactly these properties."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _one_of(values: Sequence[str]) -> Json:
    return {"type": "string", "enum": list(values)}
