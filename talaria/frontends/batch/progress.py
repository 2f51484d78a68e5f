"""What a batch has done and spent, and how that is shown while it runs."""

import math
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Never

from tqdm import tqdm

from agent.transcript.events import Notice
from agent.transcript.visible_text import visible
from talaria.frontends.batch.output import FAILURES, RESULTS, SPENDING, Json, OutputFolder
from talaria.frontends.batch.tasks import BatchTask

_MAX_NOTICES = 100
_LINE_INTERVAL_S = 10  # Without a terminal, a line of progress is printed this often.
_LINE_FORMAT = "{l_bar}{bar:20}| {n_fmt}/{total_fmt}{postfix}"
_SUMMED_FIELDS = ("input_tokens", "output_tokens", "refused_calls")


@dataclass
class TaskCounts:
    tasks: int = 0
    finished: int = 0  # This includes `finished_earlier`.
    finished_earlier: int = 0
    failed: int = 0
    bad_rows: int = 0
    stopped: str | None = None  # The reason why this run did not try every task.
    models: set[str] = field(default_factory=set)  # The models that the waiting tasks use.


class BatchProgress:
    """Counts a run's tasks and spending, and shows them. It is every task's `BatchMonitor`."""

    def __init__(self, output: OutputFolder, max_usd: float | None, redact: Callable[[str], str]) -> None:
        self.counts = TaskCounts()
        self.spent_usd: float = sum(record.get("usd", 0) for record in output.read(SPENDING))
        self._output = output
        self._max_usd = max_usd
        self._redact = redact
        self._shown_notices: set[Notice] = set()
        self._bar: tqdm[Never] | None = None
        self._last_line_at = time.monotonic()

    @property
    def left_usd(self) -> float:
        return round((self._max_usd or math.inf) - self.spent_usd, 9)

    def record_spending(self, task: BatchTask, usd: float) -> None:
        self.spent_usd += usd
        self._output.append(SPENDING, {"task": task.key, "usd": round(usd, 12)})

    def notify(self, notice: Notice) -> None:
        """Print a warning or an error, but only once, since every task's session would give the same."""
        if notice.severity == "info" or notice in self._shown_notices:
            return
        if len(self._shown_notices) < _MAX_NOTICES:
            self._shown_notices.add(notice)
            self.print_line(f"{notice.title}. {notice.detail}".strip())

    def print_line(self, text: str) -> None:
        """Print to standard error, with secrets masked and without breaking the progress bar."""
        tqdm.write(visible(self._redact(text)), sys.stderr)

    def record_bad_row(self, line: int, reason: str) -> None:
        self.print_line(f"line {line}: {reason}")
        self._output.append(FAILURES, {"line": line, "task": None, "error": self._redact(reason)})
        self.counts.bad_rows += 1

    def record_failed_task(self, task: BatchTask, reason: str) -> None:
        self.print_line(f"line {task.line}: The task failed. {reason}")
        self._output.append(FAILURES, {"line": task.line, "task": task.key, "error": self._redact(reason)})
        self.counts.failed += 1

    def start_display(self) -> None:
        """Print the number of tasks, and start a progress bar if there is a terminal."""
        earlier = self.counts.finished_earlier
        suffix = f", of which {earlier:,} are finished already" if earlier else ""
        self.print_line(f"Tasks: {self.counts.tasks:,}{suffix}.")
        if sys.stderr.isatty():
            self._bar = tqdm(total=self.counts.tasks, initial=earlier, unit="task", dynamic_ncols=True)

    def update_display(self, *, is_last: bool = False) -> None:
        """Advance the progress bar or, without a terminal, print a line of progress now and then."""
        done = self.counts.finished + self.counts.failed
        details = []
        if self.spent_usd:
            details.append(f"${self.spent_usd:.2f}")
        if self.counts.failed:
            details.append(f"{self.counts.failed} failed")
        postfix = ", ".join(details)

        if self._bar is not None:
            self._bar.set_postfix_str(postfix, refresh=False)
            self._bar.update(done - self._bar.n)
            if is_last:
                self._bar.close()
        elif is_last or time.monotonic() - self._last_line_at > _LINE_INTERVAL_S:
            self._last_line_at = time.monotonic()
            line = tqdm.format_meter(
                done, self.counts.tasks, 0, ascii=True, bar_format=_LINE_FORMAT, postfix=postfix
            )
            self.print_line(line)

    def summary(self) -> Json:
        """Return the contents of summary.json, whose sums cover all runs in the folder. This blocks."""
        totals = Counter[str]()
        stop_reasons = Counter[str]()
        finished_usd = 0.0
        unpriced_tasks = 0
        for result in self._output.read(RESULTS):
            finished_usd += result.get("cost_usd") or 0
            for name in _SUMMED_FIELDS:
                totals[name] += result.get(name) or 0
            if result.get("cost_usd") is None or result.get("cost_is_partial"):
                unpriced_tasks += 1
            stop_reasons[result.get("stop_reason", "")] += 1

        # A try that did not finish may have been stopped before all of its cost was recorded.
        has_unfinished_tries = round(self.spent_usd - finished_usd, 6) > 0
        is_cost_unknown = unpriced_tasks > 0 and not self.spent_usd
        counts = self.counts
        return {
            "tasks": counts.tasks,
            "finished": counts.finished,
            "finished_earlier": counts.finished_earlier,
            "failed": counts.failed,
            "unfinished": counts.tasks - counts.finished - counts.failed,
            "bad_rows": counts.bad_rows,
            "stopped": counts.stopped,
            "stop_reasons": dict(stop_reasons),
            "refused_calls": totals["refused_calls"],
            "input_tokens": totals["input_tokens"],
            "output_tokens": totals["output_tokens"],
            "cost_usd": None if is_cost_unknown else round(self.spent_usd, 9),
            "cost_is_partial": unpriced_tasks > 0 or has_unfinished_tries,
            "unpriced_tasks": unpriced_tasks,
        }
