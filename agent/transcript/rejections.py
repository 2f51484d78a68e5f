"""What the user has rejected in a session, and for how long that holds for every tool."""

from pathlib import Path

from sessions.ledger.entries import Answered, Entry, Prompt
from sessions.ledger.values import unescape_path
from tools.policy.gate_state import Rejections


class RejectionLog:
    """A rejected path is held until the user allows a call on it.

    Every change asks for the rest of the turn too, and after a rejected path for the next turn as well,
    because a rejection usually ends its turn.
    """

    def __init__(self) -> None:
        self._turn = 0
        self._paths: dict[Path, int] = {}  # and the turn of each
        self._command_turn: int | None = None

    def add(self, entry: Entry) -> None:
        match entry:
            case Prompt(local=False, steering=False, withdrawn=False):
                self._turn += 1
            case Answered(choice="reject", paths=()):
                self._command_turn = self._turn
            case Answered(choice="reject"):
                self._paths.update(dict.fromkeys(_paths_of(entry), self._turn))
            case Answered(choice="once" | "always"):
                for path in _paths_of(entry):
                    self._paths.pop(path, None)

    def in_force(self) -> Rejections:
        is_recent = self._command_turn == self._turn or any(t >= self._turn - 1 for t in self._paths.values())
        return Rejections(frozenset(self._paths), is_recent)


def _paths_of(answer: Answered) -> list[Path]:
    return [Path(unescape_path(path)) for path in answer.paths]
