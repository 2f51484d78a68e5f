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

_MOST_NOTICES = 100
_LINE_EVERY_S = 10  # where there is no terminal


@dataclass
class Tally:
    """`finished` includes the tasks that earlier runs finished, which are counted in `earlier` too."""

    tasks: int = 0
    finished: int = 0
    earlier: int = 0
    failed: int = 0
    bad_rows: int = 0
    stopped: str | None = None  # why it did not try every task
    models: set[str] = field(default_factory=set)  # that the waiting tasks use


class Progress:
    """The `Watch` of every task in a run."""

    def __init__(self, output: OutputFolder, max_usd: float | None, mask: Callable[[str], str]) -> None:
        self.tally = Tally()
        self.spent_usd: float = sum(line.get("usd", 0) for line in output.read(SPENDING))
        self._output, self._max_usd, self._mask = output, max_usd, mask
        self._told: set[Notice] = set()
        self._bar: tqdm[Never] | None = None
        self._shown = time.monotonic()

    @property
    def left_usd(self) -> float:
        return round((self._max_usd or math.inf) - self.spent_usd, 9)

    def spend(self, task: BatchTask, usd: float) -> None:
        self.spent_usd += usd
        self._output.add(SPENDING, {"task": task.key, "usd": round(usd, 12)})

    def tell(self, notice: Notice) -> None:
        if notice.severity != "info" and notice not in self._told and len(self._told) < _MOST_NOTICES:
            self._told.add(notice)  # every session would say the same
            self.say(f"{notice.title}. {notice.detail}".strip())

    def say(self, text: str) -> None:
        tqdm.write(visible(self._mask(text)), sys.stderr)

    def reject(self, line: int, why: str, task: BatchTask | None = None) -> None:
        """A bad row, or a `task` that failed."""
        self.say(f"line {line}: {'The task failed. ' * bool(task)}{why}")
        self._output.add(FAILURES, {"line": line, "task": task and task.key, "error": self._mask(why)})
        self.tally.failed += bool(task)
        self.tally.bad_rows += not task

    def begin(self) -> None:
        tally = self.tally
        earlier = f", of which {tally.earlier:,} are finished already" * bool(tally.earlier)
        self.say(f"Tasks: {tally.tasks:,}{earlier}.")
        if sys.stderr.isatty():
            self._bar = tqdm(total=tally.tasks, initial=tally.earlier, unit="task", dynamic_ncols=True)

    def show(self, *, is_last: bool = False) -> None:
        tally, done = self.tally, self.tally.finished + self.tally.failed
        more = [f"${self.spent_usd:.2f}"] * bool(self.spent_usd) + [f"{tally.failed} failed"] * bool(
            tally.failed
        )
        if self._bar is not None:
            self._bar.set_postfix_str(", ".join(more), refresh=False)
            self._bar.update(done - self._bar.n)
            if is_last:
                self._bar.close()
        elif is_last or time.monotonic() - self._shown > _LINE_EVERY_S:
            self._shown = time.monotonic()
            form = "{l_bar}{bar:20}| {n_fmt}/{total_fmt}{postfix}"
            self.say(
                tqdm.format_meter(done, tally.tasks, 0, ascii=True, bar_format=form, postfix=", ".join(more))
            )

    def summary(self) -> Json:
        """Its sums are of all runs in the folder. This blocks."""
        tally, sums, reasons = self.tally, Counter[str](), Counter[str]()
        finished_usd = 0.0
        for result in self._output.read(RESULTS):
            finished_usd += result.get("cost_usd") or 0
            sums.update(
                {name: result.get(name) or 0 for name in ("input_tokens", "output_tokens", "refused_calls")}
            )
            sums["unpriced"] += result.get("cost_usd") is None or bool(result.get("cost_is_partial"))
            reasons[result.get("stop_reason", "")] += 1
        has_unfinished_tries = round(self.spent_usd - finished_usd, 6) > 0  # which a stop may have cut
        return {
            "tasks": tally.tasks,
            "finished": tally.finished,
            "finished_earlier": tally.earlier,
            "failed": tally.failed,
            "unfinished": tally.tasks - tally.finished - tally.failed,
            "bad_rows": tally.bad_rows,
            "stopped": tally.stopped,
            "stop_reasons": dict(reasons),
            "refused_calls": sums["refused_calls"],
            "input_tokens": sums["input_tokens"],
            "output_tokens": sums["output_tokens"],
            "cost_usd": round(self.spent_usd, 9) if self.spent_usd or not sums["unpriced"] else None,
            "cost_is_partial": bool(sums["unpriced"]) or has_unfinished_tries,
            "unpriced_tasks": sums["unpriced"],
        }
