"""The JSON Schema of a guided reply: a short thought, and then one call or the final answer."""

from collections.abc import Iterator, Sequence

from agent.guided.options import Options
from agent.models.wire import Json
from sessions.values import ToolSpec

ANSWER = "answer"

_TEXT = {"type": "string"}
_THOUGHT = {"type": "string", "maxLength": 400}


def reply_schema(options: Options) -> Json:
    steps = [_step(tool.name, arguments) for tool in options.tools for arguments in _arguments(tool, options)]
    return {"anyOf": [*steps, _step(ANSWER, _object(text=_TEXT))]}


def _arguments(tool: ToolSpec, options: Options) -> Iterator[Json]:
    match tool.name:
        case "read_file":
            if options.readable:
                yield _object(path=_one_of(options.readable))
        case "search":
            yield _object(pattern=_TEXT)
        case "edit_file":
            for path, passages in options.editable.items():
                yield _object(path=_one_of([path]), old_text=_one_of(passages), new_text=_TEXT)
        case "write_file":
            yield _object(path=_TEXT, content=_TEXT)
        case "run_command":
            yield _object(command=_TEXT)
        case _:
            yield tool.parameters


def _step(name: str, arguments: Json) -> Json:
    return _object(thought=_THOUGHT, name=_one_of([name]), arguments=arguments)


def _object(**properties: Json) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _one_of(values: Sequence[str]) -> Json:
    return {"type": "string", "enum": list(values)} if values else _TEXT
