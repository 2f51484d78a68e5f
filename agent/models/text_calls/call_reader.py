"""Reads a run of calls from a whole text, in whichever format they are written."""

import re
from collections.abc import Sequence
from typing import Any

from agent.models.text_calls import markers
from agent.models.text_calls.literals import (
    UnreadableCallError,
    bracket_end,
    dump_arguments,
    parse_gemma_object,
    parse_python_calls,
    parse_value,
)
from agent.models.text_calls.markers import BAR, any_of
from agent.models.text_calls.tagged_arguments import (
    NAMESPACE,
    SUFFIX,
    read_nested_arguments,
    read_tagged_arguments,
)
from sessions.ledger.values import ToolCall, ToolSpec

MAX_CALLS = 1_000
ARGUMENT_KEYS = ("arguments", "parameters", "args", "params", "input")

_NAME_KEYS = ("name", "tool_name", "tool", "function")
_IGNORED_KEYS = ("id", "type", "tool_call_id")

_NAME = r"(?P<name>[\w.:-]{1,200})"
_OPENER = any_of(markers.CALL_TAGS)
_CLOSER = rf"{any_of(markers.CALL_CLOSERS)}|</function>"
# A tag that names the tool, such as <function=read_file> or <invoke name="read_file">.
_FUNCTION = rf"""<{NAMESPACE}(?:function|invoke)(?:=| name=)["']?{_NAME}["']? ?>"""
_KIMI_FUNCTION = rf'<\|open\|>call tool="{_NAME}"[^<>]*<\|sep\|>'
_MINIMAX_FUNCTION = rf"{re.escape(markers.MINIMAX_PREFIX)}{_FUNCTION}"
_DEEPSEEK_SEPARATOR = f"<{BAR}tool[▁_]sep{BAR}>"
# Words and tokens that some models write between the opening tag and the call. They mean nothing.
_BEFORE_CALL = "|".join(
    (
        rf"(?:{any_of(markers.JSON_PREFIXES)})(?=\s*[\[{{])",
        f"function{_DEEPSEEK_SEPARATOR}",
        r"[\w-]*<\|tool_call:name\|>",  # Solar Open begins with an id
        r"<\|plamo:begin_tool_name:plamo\|>",
    )
)
# The tokens that separate the tool's name from its arguments.
_AFTER_NAME = "|".join(
    (
        _DEEPSEEK_SEPARATOR,
        f"<tool_sep{SUFFIX}>",
        r"<\|tool_call_argument_begin\|>",
        r"<\|tool_call:args\|>",
        r"(?:\[CALL_ID\]\w*)?\[ARGS\]",
        r"(?:<\|plamo:[\w:]+\|>(?:json)?){1,3}<\|plamo:msg\|>",
    )
)
_FENCE = r"```(?:json|xml)?"
_GEMMA_CALL_START = r"call:(?P<name>[\w.-]+)(?=\{)"  # As in `call:read_file{`.
_PYTHON_LIST_START = r"\[\s*[\w.]+\("  # As in `[read_file(`.
_EXTRA_BRACKET = rf"[]}}](?=\s*(?:{_CLOSER}))"  # One bracket too many, just before a closing tag.
_BEFORE_NEXT_CALL = r"[,;]?\s*(?=\{|[\w.]+\()"  # What leads to more JSON, or to another Python call.
_NAME_DECORATION = r"^functions\.|:\d+$"  # Kimi writes `functions.read_file:0`.

_NameAndArguments = tuple[str, Any]


def read_calls(text: str, start: int, tools: Sequence[ToolSpec]) -> tuple[list[ToolCall], int]:
    """Return the calls that begin at `start`, and the position after them. Raises UnreadableCallError."""
    reader = _CallReader(text, start, tools)
    try:
        calls = [
            ToolCall(id="", name=name, arguments=dump_arguments(arguments))
            for name, arguments in reader.read_all()
        ]
    except UnreadableCallError:
        raise
    except (ValueError, RecursionError) as error:
        raise UnreadableCallError("a value is too large or nested too deeply") from error
    return calls, reader.position


def check_call_count(count: int) -> None:
    if count > MAX_CALLS:
        raise UnreadableCallError(f"the reply makes over {MAX_CALLS:,} calls")


class _CallReader:
    """A parser that moves `position` through the text. Its methods raise UnreadableCallError."""

    def __init__(self, text: str, start: int, tools: Sequence[ToolSpec]) -> None:
        self.position = start
        self._text = text
        self._tools = tools

    def read_all(self) -> list[_NameAndArguments]:
        """Read calls, and the tags around them, for as long as one follows another."""
        calls: list[_NameAndArguments] = []
        while True:
            while self._consume(_OPENER):
                pass
            if calls and self._peek(r"\Z"):  # Small models close a call with its opening tag.
                return calls

            calls += self._read_possibly_fenced_call()
            check_call_count(len(calls))
            if not self._advance_to_next_call():
                return calls

    def _advance_to_next_call(self) -> bool:
        """Move past the closing tags after a call, and return whether another call follows."""
        self._consume(_EXTRA_BRACKET)
        if self._consume(_BEFORE_NEXT_CALL):
            return True
        if self._peek(r'[]},"]') and not self._peek(re.escape(markers.MINIMAX_PREFIX)):
            raise UnreadableCallError("its brackets or quotes do not match")

        while self._consume(_CLOSER):
            pass
        call_starts = (_OPENER, _BEFORE_CALL, _FUNCTION, _KIMI_FUNCTION, _MINIMAX_FUNCTION)
        return any(self._peek(pattern) for pattern in call_starts)

    def _read_possibly_fenced_call(self) -> list[_NameAndArguments]:
        """Read a call that may be in a code fence. Within a call's tags, a fence does not quote it."""
        is_fenced = self._consume(_FENCE)
        calls = self._read_call()
        if is_fenced:
            self._consume("```")
        return calls

    def _read_call(self) -> list[_NameAndArguments]:
        """Read one call, or one JSON or Python list of calls, in whichever format comes next."""
        self._consume(_BEFORE_CALL)

        if header := self._consume(markers.HEADER.pattern):
            return self._read_harmony_call(header[0])
        if function := self._consume(_MINIMAX_FUNCTION):
            arguments, self.position = read_nested_arguments(self._text, self.position)
            return [(function["name"], arguments)]
        if function := self._consume(_FUNCTION) or self._consume(_KIMI_FUNCTION):
            return [(function["name"], self._read_arguments(function["name"]))]
        if function := self._consume(_GEMMA_CALL_START):
            return [(function["name"], parse_gemma_object(self._consume_brackets()))]
        if self._peek(_PYTHON_LIST_START):
            return [*parse_python_calls(self._consume_brackets())]
        if self._peek(r"[\[{]"):
            return _calls_from_json(parse_value(self._consume_brackets()))

        # The remaining formats begin with the tool's bare name.
        function = self._consume(_NAME)
        if function is None:
            raise UnreadableCallError("it names no tool")
        if self._peek(r"\("):
            return [*parse_python_calls(function["name"] + self._consume_brackets())]
        self._consume(_AFTER_NAME)
        name = re.sub(_NAME_DECORATION, "", function["name"])
        return [(name, self._read_arguments(name))]

    def _read_harmony_call(self, header: str) -> list[_NameAndArguments]:
        """Read the arguments that follow a harmony `header`, which names the tool as its recipient."""
        recipient = markers.RECIPIENT.search(header)
        if recipient is None:
            raise UnreadableCallError("it names no tool")
        name = recipient[1].removeprefix("functions.")

        if self._consume(_OPENER):  # Muse names the tool a second time.
            function = self._consume(_FUNCTION)
            if function:
                name = function["name"]
        return [(name, self._read_arguments(name))]

    def _read_arguments(self, name: str) -> Any:
        """Read the arguments for the tool `name`: a JSON object, nothing at all, or values in tags."""
        is_fenced = self._consume(_FENCE)
        if self._peek(r"\{"):
            arguments = parse_value(self._consume_brackets())
            if is_fenced:
                self._consume("```")
            return arguments
        if self._peek(_CLOSER):
            return {}

        schema = next((tool.parameters for tool in self._tools if tool.name == name), {})
        parameters = schema.get("properties", {})
        arguments, self.position = read_tagged_arguments(self._text, self.position, parameters)
        return arguments

    def _peek(self, pattern: str) -> re.Match[str] | None:
        """Match `pattern` at the position, after any whitespace, without moving."""
        # The lookahead keeps a pattern that fails from being tried again at each space.
        return re.compile(rf"\s*(?!\s)(?:{pattern})").match(self._text, self.position)

    def _consume(self, pattern: str) -> re.Match[str] | None:
        """Match `pattern` at the position, after any whitespace, and move past it if it is there."""
        match = self._peek(pattern)
        if match:
            self.position = match.end()
        return match

    def _consume_brackets(self) -> str:
        """Move past the next pair of brackets, and return them with all that they enclose."""
        start = self.position
        self.position = bracket_end(self._text, start)
        return self._text[start : self.position]


def _calls_from_json(value: Any) -> list[_NameAndArguments]:
    items = value if isinstance(value, list) else [value]
    if not items:
        raise UnreadableCallError("it names no tool")
    return [_call_from_json(item) for item in items]


def _call_from_json(item: Any) -> _NameAndArguments:
    """The name and arguments in a JSON object such as `{"name": "read_file", "arguments": {...}}`."""
    if not isinstance(item, dict):
        raise UnreadableCallError("it is not a JSON object")
    if isinstance(item.get("function"), dict):  # This is the shape in Chat Completions.
        return _call_from_json(item["function"])

    name_key = next((key for key in _NAME_KEYS if isinstance(item.get(key), str)), None)
    if name_key is None:
        # Apertus writes `{"read_file": {...}}`.
        match list(item.items()):
            case [(name, dict() as arguments)] if name not in ARGUMENT_KEYS:
                return _checked_tool_name(name), arguments
        raise UnreadableCallError("it names no tool")

    name = _checked_tool_name(item[name_key])
    other_fields = {key: value for key, value in item.items() if key != name_key}
    arguments_key = next((key for key in ARGUMENT_KEYS if key in other_fields), None)
    if arguments_key is None:
        return name, other_fields  # The arguments stand beside the name.
    if other_fields.keys() - {arguments_key, *_IGNORED_KEYS}:
        raise UnreadableCallError(f"some of its arguments are outside of {arguments_key!r}")
    return name, other_fields[arguments_key] or {}


def _checked_tool_name(written: str) -> str:
    """The tool's name, with any character replaced that could not be stored. It must not be blank."""
    if not written.strip():
        raise UnreadableCallError("it names no tool")
    return written.encode(errors="replace").decode()
