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
_IDLE_KEYS = ("id", "type", "tool_call_id")

_NAME = r"(?P<name>[\w.:-]{1,200})"
_OPENER = any_of(markers.CALL_TAGS)
_CLOSER = rf"{any_of(markers.CALL_CLOSERS)}|</function>"
_FUNCTION = rf"""<{NAMESPACE}(?:function|invoke)(?:=| name=)["']?{_NAME}["']? ?>"""
_KIMI_FUNCTION = rf'<\|open\|>call tool="{_NAME}"[^<>]*<\|sep\|>'
_MINIMAX_FUNCTION = rf"{re.escape(markers.MINIMAX_PREFIX)}{_FUNCTION}"
_DEEPSEEK_SEPARATOR = f"<{BAR}tool[▁_]sep{BAR}>"
_BEFORE_CALL = "|".join(
    (
        rf"(?:{any_of(markers.JSON_PREFIXES)})(?=\s*[\[{{])",
        f"function{_DEEPSEEK_SEPARATOR}",
        r"[\w-]*<\|tool_call:name\|>",  # Solar Open begins with an id
        r"<\|plamo:begin_tool_name:plamo\|>",
    )
)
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
_NamedArguments = tuple[str, Any]


def read_calls(text: str, start: int, tools: Sequence[ToolSpec]) -> tuple[list[ToolCall], int]:
    """Returns the calls that begin at `start`, and the position after them. Raises UnreadableError."""
    reader = _Reader(text, start, tools)
    try:
        calls = [ToolCall(id="", name=name, arguments=dump_arguments(given)) for name, given in reader.read()]
    except UnreadableCallError:
        raise
    except (ValueError, RecursionError) as error:
        raise UnreadableCallError("a value is too large or nested too deeply") from error
    return calls, reader.position


def check_call_count(count: int) -> None:
    if count > MAX_CALLS:
        raise UnreadableCallError(f"the reply makes over {MAX_CALLS:,} calls")


class _Reader:
    def __init__(self, text: str, start: int, tools: Sequence[ToolSpec]) -> None:
        self.position = start
        self._text = text
        self._tools = tools

    def read(self) -> list[_NamedArguments]:
        calls: list[_NamedArguments] = []
        while True:
            while self._take(_OPENER):
                pass
            if calls and self._sees(r"\Z"):  # small models close a call with its opening tag
                return calls

            calls += self._read_fenced()
            check_call_count(len(calls))
            if not self._goes_on():
                return calls

    def _goes_on(self) -> bool:
        """Passes the closing tags after a call, and says whether another call follows."""
        self._take(rf"[]}}](?=\s*(?:{_CLOSER}))")  # one bracket too many
        if self._take(r"[,;]?\s*(?=\{|[\w.]+\()"):
            return True
        if self._sees(r'[]},"]') and not self._sees(re.escape(markers.MINIMAX_PREFIX)):
            raise UnreadableCallError("its brackets or quotes do not match")

        while self._take(_CLOSER):
            pass
        return any(map(self._sees, (_OPENER, _BEFORE_CALL, _FUNCTION, _KIMI_FUNCTION, _MINIMAX_FUNCTION)))

    def _read_fenced(self) -> list[_NamedArguments]:
        """Within a call's own tags, a code fence does not make it a quotation."""
        is_fenced = self._take(_FENCE)
        calls = self._read_call()
        if is_fenced:
            self._take("```")
        return calls

    def _read_call(self) -> list[_NamedArguments]:
        self._take(_BEFORE_CALL)

        if header := self._take(markers.HEADER.pattern):
            return self._read_message(header[0])
        if function := self._take(_MINIMAX_FUNCTION):
            arguments, self.position = read_nested_arguments(self._text, self.position)
            return [(function["name"], arguments)]
        if function := self._take(_FUNCTION) or self._take(_KIMI_FUNCTION):
            return [(function["name"], self._read_arguments(function["name"]))]
        if function := self._take(r"call:(?P<name>[\w.-]+)(?=\{)"):
            return [(function["name"], parse_gemma_object(self._take_brackets()))]
        if self._sees(r"\[\s*[\w.]+\("):
            return [*parse_python_calls(self._take_brackets())]
        if self._sees(r"[\[{]"):
            return _calls_in(parse_value(self._take_brackets()))

        function = self._take(_NAME)
        if function is None:
            raise UnreadableCallError("it names no tool")
        if self._sees(r"\("):
            return [*parse_python_calls(function["name"] + self._take_brackets())]
        self._take(_AFTER_NAME)
        name = re.sub(r"^functions\.|:\d+$", "", function["name"])
        return [(name, self._read_arguments(name))]

    def _read_message(self, header: str) -> list[_NamedArguments]:
        recipient = markers.RECIPIENT.search(header)
        if recipient is None:
            raise UnreadableCallError("it names no tool")
        name = recipient[1].removeprefix("functions.")

        if self._take(_OPENER) and (function := self._take(_FUNCTION)):  # Muse names the tool a second time
            name = function["name"]
        return [(name, self._read_arguments(name))]

    def _read_arguments(self, name: str) -> Any:
        is_fenced = self._take(_FENCE)
        if self._sees(r"\{"):
            arguments = parse_value(self._take_brackets())
            if is_fenced:
                self._take("```")
            return arguments
        if self._sees(_CLOSER):
            return {}

        schema = next((tool.parameters for tool in self._tools if tool.name == name), {})
        parameters = schema.get("properties", {})
        arguments, self.position = read_tagged_arguments(self._text, self.position, parameters)
        return arguments

    def _sees(self, pattern: str) -> re.Match[str] | None:
        # The lookahead keeps a pattern that fails from being tried again at each space.
        return re.compile(rf"\s*(?!\s)(?:{pattern})").match(self._text, self.position)

    def _take(self, pattern: str) -> re.Match[str] | None:
        match = self._sees(pattern)
        if match:
            self.position = match.end()
        return match

    def _take_brackets(self) -> str:
        start = self.position
        self.position = bracket_end(self._text, start)
        return self._text[start : self.position]


def _calls_in(value: Any) -> list[_NamedArguments]:
    items = value if isinstance(value, list) else [value]
    if not items:
        raise UnreadableCallError("it names no tool")
    return [_call_in(item) for item in items]


def _call_in(item: Any) -> _NamedArguments:
    if not isinstance(item, dict):
        raise UnreadableCallError("it is not a JSON object")
    if isinstance(item.get("function"), dict):  # as Chat Completions has it
        return _call_in(item["function"])

    name_key = next((key for key in _NAME_KEYS if isinstance(item.get(key), str)), None)
    if name_key is None:
        match list(item.items()):
            case [(name, dict() as arguments)] if name not in ARGUMENT_KEYS:  # Apertus
                return _name_in(name), arguments
        raise UnreadableCallError("it names no tool")

    name = _name_in(item[name_key])
    others = {key: value for key, value in item.items() if key != name_key}
    arguments_key = next((key for key in ARGUMENT_KEYS if key in others), None)
    if arguments_key is None:
        return name, others
    if others.keys() - {arguments_key, *_IDLE_KEYS}:
        raise UnreadableCallError(f"some of its arguments are outside of {arguments_key!r}")
    return name, others[arguments_key] or {}


def _name_in(written: str) -> str:
    if not written.strip():
        raise UnreadableCallError("it names no tool")
    return written.encode(errors="replace").decode()
