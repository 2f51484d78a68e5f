"""The calls that a model has made for the user's latest request, and which of them it should not repeat."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from sessions.entries import Entry, Prompt, Reply, Result
from sessions.values import ToolCall

_READING_TOOLS = ("read_file", "search")


@dataclass(frozen=True)
class PastCall:
    name: str
    arguments: Any
    has_failed: bool
    result: str

    @property
    def path(self) -> str:
        return str(self.arguments.get("path", "")) if isinstance(self.arguments, dict) else ""


def calls_made(turn: Iterable[Entry]) -> list[PastCall]:
    calls: dict[str, ToolCall] = {}
    past: list[PastCall] = []
    for entry in turn:
        match entry:
            case Prompt():
                past = []
            case Reply() if entry.calls:
                calls = {call.id: call for call in entry.calls}
            case Result() if entry.call_id in calls:
                call = calls[entry.call_id]
                has_failed = entry.status != "done"
                past.append(PastCall(call.name, arguments_of(call), has_failed, entry.text))
    return past


def since_last_change(calls: Sequence[PastCall]) -> Sequence[PastCall]:
    """The last call that may have changed something, and those after it."""
    for index in reversed(range(len(calls))):
        if not calls[index].has_failed and calls[index].name not in _READING_TOOLS:
            return calls[index:]
    return calls


def is_repeat(call: ToolCall, past: Sequence[PastCall]) -> bool:
    """Whether `call` was made already, and nothing has changed since."""
    arguments = arguments_of(call)
    return any(each.name == call.name and each.arguments == arguments for each in since_last_change(past))


def arguments_of(call: ToolCall) -> Any:
    """Arguments that are not JSON, as an unguided model may have sent, stay text."""
    try:
        return json.loads(call.arguments)
    except (ValueError, RecursionError):
        return call.arguments
