"""Keeps a budget of money from being passed unseen: a model whose cost it cannot count needs approval."""

import asyncio
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

from agent.base.errors import UnknownCostError
from agent.transcript.events import CallEnded, CallShown
from agent.transcript.frontend import Approval, Approver
from agent.transcript.journal import Journal
from sessions.ledger.entries import Result
from sessions.ledger.values import Card, ToolCall, Usage


@dataclass
class _Shared:
    """Between a session and its subagents. The keys are models' names."""

    latest_usage: dict[str, Usage | None] = field(default_factory=dict)
    answers_in_turn: dict[str, bool] = field(default_factory=dict)
    allowed_in_session: set[str] = field(default_factory=set)
    asking: asyncio.Lock = field(default_factory=asyncio.Lock)


class CostGuard:
    def __init__(
        self, journal: Journal, approver: Approver, has_budget: Callable[[], bool], parent: "CostGuard | None"
    ) -> None:
        self._journal = journal
        self._approver = approver
        self._has_budget = has_budget
        self._shared: _Shared = parent._shared if parent else _Shared()

    def begin_turn(self) -> None:
        self._shared.answers_in_turn.clear()

    def note_usage(self, model: str, usage: Usage | None) -> None:
        """Of a whole answer, as its server reported it."""
        self._shared.latest_usage[model] = usage

    async def check(self, model: str, *, has_prices: bool, may_report_cost: bool, remedy: str = "") -> None:
        """Call this before each request that is not free. Raises UnknownCostError."""
        problem = self._problem(model, has_prices, may_report_cost, remedy) if self._has_budget() else ""
        if not problem:
            return

        shared = self._shared
        async with shared.asking:
            if model in shared.allowed_in_session:
                return
            if model not in shared.answers_in_turn:
                shared.answers_in_turn[model] = await self._ask(model, problem)
        if not shared.answers_in_turn[model]:
            raise UnknownCostError(problem)

    def _problem(self, model: str, has_prices: bool, may_report_cost: bool, remedy: str) -> str:
        table = f'[model_facts."{model}"] in config.toml'
        if model in self._shared.latest_usage:
            usage = self._shared.latest_usage[model]
            if usage is None:
                return (
                    f"{model} reports no token counts, so the budget cannot count its cost. If it is free, "
                    f"set input_usd = 0 and output_usd = 0 under {table}. Otherwise remove the budget."
                )
            may_report_cost = usage.cost_usd is not None
        if has_prices or may_report_cost:
            return ""

        remedy = (
            remedy or f"Set input_usd and output_usd, for a million tokens or 0 if it is free, under {table}."
        )
        return f"The price of {model} is unknown, so the budget cannot count its cost. {remedy}"

    async def _ask(self, model: str, problem: str) -> bool:
        call = ToolCall(id=f"budget-{uuid.uuid4().hex[:12]}", name="budget", arguments="{}")
        card = Card(title=f"Use {model} in this turn, outside the budget?")
        approval = Approval(call.id, card, problem, "it while this session is open", is_optional=True)
        outcome = "Not allowed."
        self._journal.emit(CallShown(call, card))
        try:
            decision = await self._approver.approve(approval)
            if decision.choice == "always":
                self._shared.allowed_in_session.add(model)
            is_allowed = decision.choice in ("once", "always")
            if is_allowed:
                outcome = "Allowed."
            return is_allowed
        finally:
            self._journal.emit(CallEnded(Result(call_id=call.id, status="done", text=outcome)))
