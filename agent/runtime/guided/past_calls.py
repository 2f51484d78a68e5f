"""The calls that a model has made in this turn, and which of them it should not repeat."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sessions.ledger.entries import Compacted, Entry, Prompt, Reply, Result
from sessions.ledger.values import CallStatus, ToolCall

_READING_TOOLS = ("read_file", "search")


@dataclass(frozen=True)
class PastCall:
    name: str
    arguments: Any
    status: CallStatus
    result: str
    may_repeat: bool = False  # Its result may no longer hold, or the model no longer sees it.

    @property
    def has_failed(self) -> bool:
        return self.status != "done"

    @property
    def path(self) -> str:
        return str(self.arguments.get("path", "")) if isinstance(self.arguments, dict) else ""


def calls_made(turn: Iterable[Entry]) -> list[PastCall]:
    """The turn's finished calls, in order. A new prompt or a compaction lets earlier ones be repeated."""
    calls: dict[str, ToolCall] = {}
    past: list[PastCall] = []
    for entry in turn:
        match entry:
            case Prompt(local=False):
                past = _marked_repeatable(past)
            case Compacted():
                past = [old if old.has_failed else replace(old, may_repeat=True) for old in past]
            case Reply() if entry.calls:
                calls = {call.id: call for call in entry.calls}
            case Result() if entry.call_id in calls:
                call = calls[entry.call_id]
                made = PastCall(call.name, parse_arguments(call), entry.status, entry.text)
                if _shows_outside_change(made, past):
                    past = _marked_repeatable(past)
                past.append(made)
    return past


def _marked_repeatable(calls: Iterable[PastCall]) -> list[PastCall]:
    return [replace(call, may_repeat=True) for call in calls]


def _shows_outside_change(call: PastCall, earlier: Sequence[PastCall]) -> bool:
    """Whether a file now reads otherwise, although no call is known to have changed it."""
    if call.name != "read_file":
        return False
    return any(
        old.name == call.name and old.arguments == call.arguments and old.result != call.result
        for old in calls_not_to_repeat(earlier)
    )


def calls_not_to_repeat(calls: Sequence[PastCall]) -> list[PastCall]:
    """The calls that would only give the same result again."""
    return [call for call in _since_last_change(calls) if not call.may_repeat]


def _since_last_change(calls: Sequence[PastCall]) -> Sequence[PastCall]:
    """The last call that may have changed something, and those after it."""
    for index in reversed(range(len(calls))):
        if not calls[index].has_failed and calls[index].name not in _READING_TOOLS:
            return calls[index:]
    return calls


def is_repeat(call: ToolCall, past: Sequence[PastCall]) -> bool:
    """Whether `call` was made already, and nothing has changed since."""
    arguments = parse_arguments(call)
    return any(old.name == call.name and old.arguments == arguments for old in calls_not_to_repeat(past))


def parse_arguments(call: ToolCall) -> Any:
    """The call's arguments as parsed JSON. If an unguided model sent something else, that stays text."""
    try:
        return json.loads(call.arguments)
    except (ValueError, RecursionError):
        return call.arguments
