"""Receipts rolled up by model, role or project."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from sessions.ledger.values import Usage, is_priced, total_usage
from sessions.reports.receipts import Receipt, ReceiptStep

Grouping = Literal["model", "role", "project"]
GROUPINGS: tuple[Grouping, ...] = ("model", "role", "project")
_NONE = "(none)"


@dataclass
class UsageTally:
    outcomes: Counter[str] = field(default_factory=Counter)
    statuses: dict[str, Counter[str]] = field(default_factory=dict)  # of each tool's calls
    usage: Usage | None = None
    unpriced_steps: int = 0

    def add_turn(self, receipt: Receipt) -> None:
        self.outcomes[receipt.outcome] += 1
        for step in receipt.steps:
            self.add_step(step)

    def add_step(self, step: ReceiptStep) -> None:
        self.usage = total_usage([usage for usage in (self.usage, step.usage) if usage])
        self.unpriced_steps += not is_priced(step.usage)
        for call in step.calls:
            self.statuses.setdefault(call.tool, Counter())[call.status] += 1

    def report(self) -> dict[str, object]:
        usage = self.usage.model_dump() if self.usage else dict.fromkeys(Usage.model_fields)
        return {
            "turns": self.outcomes.total(),
            "outcomes": dict(self.outcomes.most_common()),
            **_call_figures(sum(self.statuses.values(), Counter())),
            "tools": {tool: _call_figures(statuses) for tool, statuses in sorted(self.statuses.items())},
            **usage,
            "unpriced_steps": self.unpriced_steps,
        }


@dataclass
class Stats:
    groups: dict[Grouping, dict[str, UsageTally]] = field(
        default_factory=lambda: {by: {} for by in GROUPINGS}
    )
    total: UsageTally = field(default_factory=UsageTally)
    _seen: set[str] = field(default_factory=set)

    def should_count(self, receipt: Receipt) -> bool:
        """A turn counts once, however many forks hold it, and only if a model was asked."""
        return receipt.model is not None and receipt.hash not in self._seen

    def add(self, receipts: Iterable[Receipt]) -> None:
        for receipt in filter(self.should_count, receipts):
            self._seen.add(receipt.hash)
            self.total.add_turn(receipt)
            for by in GROUPINGS:
                self._tally(by, receipt, receipt.model).outcomes[receipt.outcome] += 1
                for step in receipt.steps:
                    self._tally(by, receipt, step.model).add_step(step)

    def add_charge(self, step: ReceiptStep) -> None:
        """One that belongs to no turn, and so to no role or project."""
        self.total.add_step(step)
        for by in GROUPINGS:
            self.groups[by].setdefault(step.model if by == "model" else _NONE, UsageTally()).add_step(step)

    def report(self, by: Grouping) -> dict[str, dict[str, object]]:
        return {name: tally.report() for name, tally in sorted(self.groups[by].items())}

    def _tally(self, by: Grouping, receipt: Receipt, model: str | None) -> UsageTally:
        name = {"model": model, "role": receipt.role, "project": receipt.cwd}[by]
        return self.groups[by].setdefault(name or _NONE, UsageTally())


def _call_figures(statuses: Counter[str]) -> dict[str, object]:
    finished = statuses["done"] + statuses["failed"]
    return {
        "calls": statuses.total(),
        "denied": statuses["refused"] + statuses["rejected"],
        "failed": statuses["failed"],
        "failure_rate": statuses["failed"] / finished if finished else None,
    }
