"""The results of a run, as a table or as JSON."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich import box
from rich.table import Table

from agent.models.scripted import is_scripted
from agent.transcript.visible_text import visible
from sessions.ledger.values import Usage, total_usage
from talaria.frontends.evals.attempts import Attempt
from talaria.terminal.output import Printer


@dataclass(frozen=True)
class EvalReport:
    model: str | None  # None: the suite was proven
    mode: str | None
    sandbox: str | None
    attempts: Sequence[Attempt]  # that finished
    planned: int
    seconds: float

    @property
    def passed(self) -> int:
        return sum(attempt.status == "passed" for attempt in self.attempts)

    @property
    def usage(self) -> Usage | None:
        return total_usage([attempt.usage for attempt in self.attempts if attempt.usage])

    @property
    def unpriced_steps(self) -> int:
        return sum(attempt.unpriced_steps for attempt in self.attempts)

    def as_json(self) -> dict[str, object]:
        return {
            "model": self.model,
            "scripted": is_scripted(self.model),
            "mode": self.mode,
            "sandbox": self.sandbox,
            "planned": self.planned,
            "finished": len(self.attempts),
            "passed": self.passed,
            "usage": self.usage and self.usage.model_dump(),
            "unpriced_steps": self.unpriced_steps,
            "seconds": self.seconds,
            "attempts": [vars(a) | {"usage": a.usage and a.usage.model_dump()} for a in self.attempts],
        }

    def show(self, printer: Printer) -> None:
        if self.attempts:
            printer.console.print(self._table())
        done = f"passed with {self.model}" if self.model else "proven"
        printer.line(f"{self.passed} of {self.planned} {done}, in {self.seconds:.1f} s.")
        if self.model:
            cost = _cost(self.usage, self.unpriced_steps)
            printer.line(f"Tokens in, out: {_tokens(self.usage)}. Cost: {cost}.")
        if is_scripted(self.model):
            printer.line("The replies were scripted, so this is no model's score.")
        if unfinished := self.planned - len(self.attempts):
            spent = " What they spent is left out, but is in `talaria stats`." * bool(self.model)
            printer.line(f"Cancelled, with {unfinished} unfinished.{spent}")

    def _table(self) -> Table:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for heading in ("Task", "Result", "Time", *("Tokens in, out", "Cost", "Session") * bool(self.model)):
            table.add_column(heading, overflow="fold")
        is_repeated = any(attempt.number > 1 for attempt in self.attempts)
        for each in self.attempts:
            cells = [each.task + f" #{each.number}" * is_repeated, each.status, f"{each.seconds:.1f} s"]
            if self.model:
                cells += [
                    _tokens(each.usage),
                    _cost(each.usage, each.unpriced_steps),
                    (each.session or "")[:8],
                ]
            table.add_row(*map(visible, cells))
        return table


def _tokens(usage: Usage | None) -> str:
    return f"{usage.input_tokens:,}, {usage.output_tokens:,}" if usage else "unknown"


def _cost(usage: Usage | None, unpriced_steps: int) -> str:
    if usage is None or usage.cost_usd is None:
        return "unknown"
    return f"${usage.cost_usd:.4f}" + " or more" * bool(unpriced_steps)
