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
    model: str | None  # It is None if the suite was proven, which needs no model.
    mode: str | None
    sandbox: str | None
    attempts: Sequence[Attempt]  # Only those that finished are here.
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
            "usage": self.usage.model_dump() if self.usage else None,
            "unpriced_steps": self.unpriced_steps,
            "seconds": self.seconds,
            "attempts": [_attempt_as_json(attempt) for attempt in self.attempts],
        }

    def show(self, printer: Printer) -> None:
        if self.attempts:
            printer.console.print(self._table())

        outcome = f"passed with {self.model}" if self.model else "proven"
        printer.line(f"{self.passed} of {self.planned} {outcome}, in {self.seconds:.1f} s.")
        if self.model:
            cost = _format_cost(self.usage, self.unpriced_steps)
            printer.line(f"Tokens in, out: {_format_tokens(self.usage)}. Cost: {cost}.")
        if is_scripted(self.model):
            printer.line("The replies were scripted, so this is no model's score.")

        unfinished = self.planned - len(self.attempts)
        if unfinished:
            cost_note = " What they spent is left out, but is in `talaria stats`." if self.model else ""
            printer.line(f"Cancelled, with {unfinished} unfinished.{cost_note}")

    def _table(self) -> Table:
        """A table with a row for each attempt."""
        headings = ["Task", "Result", "Time"]
        if self.model:
            headings += ["Tokens in, out", "Cost", "Session"]
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for heading in headings:
            table.add_column(heading, overflow="fold")

        has_repeats = any(attempt.number > 1 for attempt in self.attempts)
        for attempt in self.attempts:
            name = f"{attempt.task} #{attempt.number}" if has_repeats else attempt.task
            cells = [name, attempt.status, f"{attempt.seconds:.1f} s"]
            if self.model:
                short_session_id = (attempt.session or "")[:8]
                cells += [
                    _format_tokens(attempt.usage),
                    _format_cost(attempt.usage, attempt.unpriced_steps),
                    short_session_id,
                ]
            table.add_row(*map(visible, cells))
        return table


def _attempt_as_json(attempt: Attempt) -> dict[str, object]:
    usage = attempt.usage.model_dump() if attempt.usage else None
    return {**vars(attempt), "usage": usage}


def _format_tokens(usage: Usage | None) -> str:
    return f"{usage.input_tokens:,}, {usage.output_tokens:,}" if usage else "unknown"


def _format_cost(usage: Usage | None, unpriced_steps: int) -> str:
    if usage is None or usage.cost_usd is None:
        return "unknown"
    dollars = f"${usage.cost_usd:.4f}"
    return f"{dollars} or more" if unpriced_steps else dollars
