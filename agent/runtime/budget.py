"""What a turn may spend, with all that its subagents spend meanwhile."""

from agent.transcript.history import History
from sessions.ledger.entries import usage_of
from sessions.ledger.values import StopReason


class Budget:
    def __init__(self, history: History, above: "Budget | None") -> None:
        self.running_children: dict[str, Budget] = {}  # of the children whose cost is not in `history` yet
        self._history, self._above = history, above
        self._usd_before, self._tokens_before = 0.0, 0
        self._most_usd: float | None = None
        self._most_tokens: int | None = None
        self._session_usd: float | None = None

    def begin_turn(self, turn_usd: float | None, session_usd: float | None, tokens: int | None) -> None:
        """What the turn has spent in another process counts too."""
        usd, used = self._spent()
        paid = [usage for stored in self._history.open_turn() if (usage := usage_of(stored.entry))]
        self._usd_before = usd - sum(each.cost_usd or 0 for each in paid)
        self._tokens_before = used - sum(each.input_tokens + each.output_tokens for each in paid)
        self._most_usd, self._session_usd, self._most_tokens = turn_usd, session_usd, tokens

    def has_cap(self) -> bool:
        """Whether money is limited by anything but the settings."""
        return self._above is not None and self._above.has_cap()

    def limit_reached(self) -> StopReason | None:
        """Its own, or an ancestor's."""
        usd, tokens = self._spent_in_turn()
        if self._most_tokens and tokens >= self._most_tokens:
            return "max_tokens"
        budgets = ((self._most_usd, usd), (self._session_usd, self._usd_before + usd))
        if any(most is not None and used >= most for most, used in budgets):
            return "max_cost"
        return self._above.limit_reached() if self._above else None

    def _spent(self) -> tuple[float, int]:
        below = [child._spent_in_turn() for child in self.running_children.values()]
        usd = (self._history.cost_usd or 0) + sum(usd for usd, _ in below)
        return usd, self._history.tokens + sum(tokens for _, tokens in below)

    def _spent_in_turn(self) -> tuple[float, int]:
        usd, tokens = self._spent()
        return usd - self._usd_before, tokens - self._tokens_before
