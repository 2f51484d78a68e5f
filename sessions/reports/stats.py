"""Adds up the turns, tool calls, tokens and cost in receipts, by model, role or project."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from sessions.ledger.values import Usage, is_priced, total_usage
from sessions.reports.receipts import Receipt, ReceiptStep

Grouping = Literal["model", "role", "project"]
GROUPINGS: tuple[Grouping, ...] = ("model", "role", "project")
_UNNAMED_GROUP = "(none)"


@dataclass
class UsageTally:
    """The totals of one group of turns."""

    outcomes: Counter[str] = field(default_factory=Counter)
    # For each tool, this counts its calls by status.
    statuses: dict[str, Counter[str]] = field(default_factory=dict)
    usage: Usage | None = None
    unpriced_steps: int = 0

    def add_turn(self, receipt: Receipt) -> None:
        self.outcomes[receipt.outcome] += 1
        for step in receipt.steps:
            self.add_step(step)

    def add_step(self, step: ReceiptStep) -> None:
        self.usage = total_usage([usage for usage in (self.usage, step.usage) if usage])
        if not is_priced(step.usage):
            self.unpriced_steps += 1
        for call in step.calls:
            self.statuses.setdefault(call.tool, Counter())[call.status] += 1

    def report(self) -> dict[str, object]:
        """Return the totals as JSON data. Usage that no provider reported is None."""
        all_statuses = sum(self.statuses.values(), Counter[str]())
        usage = self.usage.model_dump() if self.usage else dict.fromkeys(Usage.model_fields)
        return {
            "turns": self.outcomes.total(),
            "outcomes": dict(self.outcomes.most_common()),
            **_call_figures(all_statuses),
            "tools": {tool: _call_figures(statuses) for tool, statuses in sorted(self.statuses.items())},
            **usage,
            "unpriced_steps": self.unpriced_steps,
        }


@dataclass
class Stats:
    """Totals over all the receipts that were added, and over each model, role and project."""

    groups: dict[Grouping, dict[str, UsageTally]] = field(
        default_factory=lambda: {by: {} for by in GROUPINGS}
    )
    total: UsageTally = field(default_factory=UsageTally)
    _counted_hashes: set[str] = field(default_factory=set)

    def should_count(self, receipt: Receipt) -> bool:
        """Return whether a model was asked in this turn, and no fork's copy of it has been counted."""
        return receipt.model is not None and receipt.hash not in self._counted_hashes

    def add(self, receipts: Iterable[Receipt]) -> None:
        """Add these turns. Each step counts for the model that made it, which may not be the turn's."""
        for receipt in filter(self.should_count, receipts):
            self._counted_hashes.add(receipt.hash)
            self.total.add_turn(receipt)
            for by in GROUPINGS:
                self._group_tally(by, receipt, receipt.model).outcomes[receipt.outcome] += 1
                for step in receipt.steps:
                    self._group_tally(by, receipt, step.model).add_step(step)

    def add_charge(self, step: ReceiptStep) -> None:
        """Add a charge that belongs to no turn, and so to no role or project."""
        self.total.add_step(step)
        for by in GROUPINGS:
            name = step.model if by == "model" else _UNNAMED_GROUP
            self.groups[by].setdefault(name, UsageTally()).add_step(step)

    def report(self, by: Grouping) -> dict[str, dict[str, object]]:
        """Return the totals of each model, role or project, sorted by name."""
        return {name: tally.report() for name, tally in sorted(self.groups[by].items())}

    def _group_tally(self, by: Grouping, receipt: Receipt, model: str | None) -> UsageTally:
        """Return the tally of `model`, or of the receipt's role or project, creating it if needed."""
        name = {"model": model, "role": receipt.role, "project": receipt.cwd}[by]
        return self.groups[by].setdefault(name or _UNNAMED_GROUP, UsageTally())


def _call_figures(statuses: Counter[str]) -> dict[str, object]:
    """Summarize tool calls by their statuses. The failure rate is among the calls that ran to their end."""
    finished = statuses["done"] + statuses["failed"]
    return {
        "calls": statuses.total(),
        "denied": statuses["refused"] + statuses["rejected"],
        "failed": statuses["failed"],
        "failure_rate": statuses["failed"] / finished if finished else None,
    }
