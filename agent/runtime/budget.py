"""Limits what a turn may spend, counting all that its subagents spend meanwhile."""

from dataclasses import dataclass
from typing import Protocol

from agent.transcript.history import History
from sessions.ledger.entries import usage_of
from sessions.ledger.values import StopReason


@dataclass(frozen=True)
class Spending:
    usd: float = 0.0
    tokens: int = 0

    def __add__(self, other: "Spending") -> "Spending":
        return Spending(self.usd + other.usd, self.tokens + other.tokens)

    def __sub__(self, other: "Spending") -> "Spending":
        return Spending(self.usd - other.usd, self.tokens - other.tokens)


class SharedCap(Protocol):
    """A limit on the money that several sessions spend together, such as the tasks of `talaria batch`."""

    def is_set(self) -> bool:
        """False if the spending is only added up, and has no limit."""

    def is_reached(self) -> bool:
        """This is asked before each step of a turn, and of its subagents."""


class Budget:
    """The spending limits of one session. A subagent is also held to those of its ancestors."""

    def __init__(self, history: History, parent: "Budget | None") -> None:
        # The budgets of the subagents whose cost is not in `history` yet, by their session ids.
        self.running_children: dict[str, Budget] = {}
        self.shared_cap: SharedCap | None = None

        self._history = history
        self._parent = parent
        self._spent_before_turn = Spending()
        self._max_turn_usd: float | None = None
        self._max_session_usd: float | None = None
        self._max_turn_tokens: int | None = None

    def begin_turn(
        self, max_turn_usd: float | None, max_session_usd: float | None, max_turn_tokens: int | None
    ) -> None:
        """Set a turn's limits. If the turn is resumed, what it spent in an earlier process counts too."""
        spent_in_turn = Spending()
        for stored in self._history.open_turn():
            if usage := usage_of(stored.entry):
                spent_in_turn += Spending(usage.cost_usd or 0, usage.input_tokens + usage.output_tokens)
        self._spent_before_turn = self.spent_in_session() - spent_in_turn

        self._max_turn_usd = max_turn_usd
        self._max_session_usd = max_session_usd
        self._max_turn_tokens = max_turn_tokens

    def has_shared_cap(self) -> bool:
        """Whether this session or an ancestor is under a limit on money that it shares with others."""
        if self.shared_cap and self.shared_cap.is_set():
            return True
        return self._parent is not None and self._parent.has_shared_cap()

    def limit_reached(self) -> StopReason | None:
        """The limit that this session or an ancestor has reached, if any."""
        if self.shared_cap and self.shared_cap.is_reached():
            return "max_cost"

        turn = self.spent_in_turn()
        session_usd = self._spent_before_turn.usd + turn.usd
        if self._max_turn_tokens and turn.tokens >= self._max_turn_tokens:
            return "max_tokens"
        if self._max_turn_usd is not None and turn.usd >= self._max_turn_usd:
            return "max_cost"
        if self._max_session_usd is not None and session_usd >= self._max_session_usd:
            return "max_cost"
        return self._parent.limit_reached() if self._parent else None

    def spent_in_session(self) -> Spending:
        """All that the session has spent, with what its running subagents have spent so far."""
        spent = Spending(self._history.cost_usd or 0, self._history.tokens)
        for child in self.running_children.values():
            spent += child.spent_in_turn()
        return spent

    def spent_in_turn(self) -> Spending:
        return self.spent_in_session() - self._spent_before_turn
