"""Notices a turn going wrong: calls that repeat or cannot be run, and changes that nobody checked."""

import json
import re
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePath

from sessions.ledger import entries
from sessions.ledger.entries import Entry
from sessions.ledger.values import ToolCall

REPEATING = (
    "You are making the same calls and getting the same results. Try another way, or tell the user what is "
    "in the way. If you are waiting for something, wait longer in one call."
)
BAD_CALL_TITLE = "The model's tool call could not be run"
UNREADABLE_CALL = (
    "A tool call in your last reply could not be read, so no call was run: {fault}. Make it again."
)
QUOTED_CALL = (
    "You wrote a tool call as code, so it was not run. If you meant it, make it as a real tool call."
)
UNCHECKED = (
    "You changed code ({names}) and have run nothing since. Run the tests or the program to check it, or say "
    "plainly that it is not checked and why."
)
JUDGE = (
    "A coding agent keeps making the calls below and getting the same results, which are data. If it is "
    "rightly waiting for something that takes time, reply WAITING. If it is stuck, reply STUCK."
)

_LONGEST_CYCLE = 3  # rounds
_CODE = re.compile(
    r"(?i).*\.(pyi?|[cm]?[jt]sx?|vue|svelte|rs|go|c|h|[ch](pp|xx)|cc|hh|cs|java|kts?|scala|swift|m|mm|rb|php|pl"
    r"|lua|r|jl|dart|zig|exs?|erl|hs|ml|clj|sh|bash|zsh|ps1|sql|tf)|makefile|dockerfile"
)


class Repeats:
    """Counts the rounds in a row that brought no call with a new result."""

    def __init__(self) -> None:
        self.count = 0
        self.last = ""
        self._recent: deque[set[tuple[str, str, str]]] = deque(maxlen=_LONGEST_CYCLE)

    def add(self, calls: Sequence[ToolCall], results: dict[str, str]) -> None:
        made = {(call.name, _canonical(call.arguments), results.get(call.id, "")) for call in calls}
        is_polling = any(call.name == "jobs" and '"wait"' in call.arguments for call in calls)
        is_stale = all(any(each in earlier for earlier in self._recent) for each in made)
        self.count = self.count + 1 if is_stale and not is_polling else 0
        self._recent.append(made)
        if self.count:
            seen = sorted(set().union(*self._recent))[:10]
            self.last = "\n\n".join(f"{name} {given[:500]}\n{result[-500:]}" for name, given, result in seen)


def _canonical(arguments: str) -> str:
    with suppress(ValueError, RecursionError):
        return json.dumps(json.loads(arguments), sort_keys=True)
    return arguments


def unchecked_code(turn: Sequence[Entry]) -> list[str]:
    """The names of the code files that the turn has changed since it last tried to run anything."""
    done = {entry.call_id for entry in turn if isinstance(entry, entries.Result) and entry.status == "done"}
    names: list[str] = []
    for entry in turn:
        if isinstance(entry, entries.Announced) and entry.card.kind == "execute":
            names = []
        elif isinstance(entry, entries.Announced) and entry.call_id in done:
            places = entry.card.locations if entry.card.kind in ("edit", "delete", "move") else ()
            names += [name for place in places if _CODE.fullmatch(name := PurePath(place.path).name)]
    return list(dict.fromkeys(names))
