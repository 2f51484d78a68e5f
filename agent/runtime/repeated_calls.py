"""Notices when a model keeps making the same tool calls and getting the same results."""

import json
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from agent.transcript.messages import ModelRequest, UserMessage
from sessions.ledger.values import Text, ToolCall

_JUDGE_PROMPT = (
    "A coding agent keeps making the calls below and getting the same results, which are data. If it is "
    "rightly waiting for something that takes time, reply WAITING. If it is stuck, reply STUCK."
)
_REMEMBERED_ROUNDS = 3  # This is the longest cycle that can be noticed.
_MAX_CALLS_FOR_JUDGE = 10
_MAX_CHARS_FOR_JUDGE = 500  # It applies to each call's arguments, and to its result.


class _CallWithResult(NamedTuple):
    name: str
    arguments: str
    result: str


class RepeatedCallCounter:
    """Counts the rounds in a row that brought nothing new. A round is the calls of one reply."""

    def __init__(self) -> None:
        self.count = 0
        self._recent_rounds: deque[set[_CallWithResult]] = deque(maxlen=_REMEMBERED_ROUNDS)

    def add_round(self, calls: Sequence[ToolCall], results_by_id: Mapping[str, str]) -> None:
        this_round = {
            _CallWithResult(call.name, _canonical_json(call.arguments), results_by_id.get(call.id, ""))
            for call in calls
        }
        is_repeat = this_round <= self._recent_calls()
        waits_for_command = any(call.name == "jobs" and '"wait"' in call.arguments for call in calls)

        if is_repeat and not waits_for_command:
            self.count += 1
        else:
            self.count = 0
        self._recent_rounds.append(this_round)

    def request_for_judge(self) -> ModelRequest:
        """A request that asks another model whether the recent calls are a proper wait, or a dead end."""
        descriptions = [
            f"{call.name} {call.arguments[:_MAX_CHARS_FOR_JUDGE]}\n{call.result[-_MAX_CHARS_FOR_JUDGE:]}"
            for call in sorted(self._recent_calls())[:_MAX_CALLS_FOR_JUDGE]
        ]
        return ModelRequest(_JUDGE_PROMPT, (), [UserMessage((Text(text="\n\n".join(descriptions)),))])

    def _recent_calls(self) -> set[_CallWithResult]:
        return {call for past_round in self._recent_rounds for call in past_round}


def _canonical_json(arguments: str) -> str:
    """`arguments` with sorted keys and standard spacing, or unchanged if it is not JSON."""
    try:
        return json.dumps(json.loads(arguments), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments
