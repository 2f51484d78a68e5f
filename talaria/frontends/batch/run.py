"""`talaria batch run`: gives the waiting tasks to this machine or a cluster, and records the results."""

import asyncio
import hashlib
import json
import os
import sys
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from agent.base.errors import BadRequestError
from agent.config.home import Home
from agent.host.host import Host
from agent.models.scripted import is_scripted
from agent.services.outgoing_secrets import load_secret_detector
from agent.services.trajectories.sharegpt import as_sharegpt
from agent.services.unattended.prompts import remove_folder, side_by_side
from agent.transcript.events import Notice
from talaria.frontends.batch.local_runner import (
    Capped,
    Failed,
    Finished,
    LocalRunner,
    Outcome,
    Watch,
    drop_traces,
)
from talaria.frontends.batch.output import FAILURES, NAMES, SHAREGPT, SPENDING, WORKSPACES, Json, OutputFolder
from talaria.frontends.batch.plan import BatchOptions, Planner, waiting_in
from talaria.frontends.batch.progress import Progress
from talaria.frontends.batch.seed_files import copy_seed
from talaria.frontends.batch.tasks import BatchTask
from talaria.terminal.command_runner import DONE, FAILED
from talaria.terminal.output import Printer
from tools.base.cancellation import uninterrupted

_JOBS = 4  # for each machine
_MOST_OUTAGES = 10  # in a row, of one model


async def run_batch(host: Host, plan: BatchOptions) -> int:
    if plan.ray is not None and not find_spec("ray"):
        raise BadRequestError("--ray needs the ray extra: pip install 'talaria-acp[ray]'")
    planner = Planner(host, (await host.settings()).settings, plan)
    await planner.check()
    output = OutputFolder(await asyncio.to_thread(_checked_out, plan))
    mask = (await load_secret_detector(host)).redact
    async with AsyncExitStack() as stack:
        stack.enter_context(output.locked())
        finished = await asyncio.to_thread(output.recover)
        root = await stack.enter_async_context(_scratch(host.home, output.folder))
        progress = await asyncio.to_thread(Progress, output, plan.max_usd, mask)
        await planner.write(root / "waiting.jsonl", finished, progress)
        if progress.tally.models:
            run, machines = await _runner(host, plan, output, root, progress, stack)
            waiting = stack.enter_context(closing(waiting_in(root / "waiting.jsonl")))
            await _Batch(plan, run, waiting, root, output, progress).go(plan.jobs or _JOBS * machines)
        summary = await asyncio.to_thread(progress.summary)
        await asyncio.to_thread(output.summarise, summary)
    if plan.as_json:
        print(json.dumps(summary, indent=2))
    else:
        Printer(sys.stdout).line("\n".join(_described(summary, plan.out)))
    return DONE if summary["finished"] == summary["tasks"] and not summary["bad_rows"] else FAILED


Run = Callable[[BatchTask, Watch], Awaitable[Outcome]]


async def _runner(
    host: Host,
    plan: BatchOptions,
    output: OutputFolder,
    root: Path,
    progress: Progress,
    stack: AsyncExitStack,
) -> tuple[Run, int]:
    """How to run a task, and on how many machines."""
    seed = plan.seed and await asyncio.to_thread(copy_seed, plan.seed, root, output.folder, progress.tell)
    machine, hidden = LocalRunner(host, plan.terms, root, seed), tuple(output.folder / name for name in NAMES)
    if plan.ray is None:
        await machine.prepare(hidden, progress.tell)
        return machine.run, 1

    from talaria.frontends.batch.ray_runner import joined

    cluster = await stack.enter_async_context(joined(plan.ray, machine, progress.tally.models, hidden))
    return cluster.run, len(await cluster.nodes())


@dataclass(frozen=True)
class _Batch:
    plan: BatchOptions
    run: Run
    waiting: Iterator[BatchTask]
    root: Path
    output: OutputFolder
    progress: Progress
    outages: Counter[str | None] = field(default_factory=Counter)
    barred: dict[str | None, str] = field(default_factory=dict)  # models, with the reason

    async def go(self, jobs: int) -> None:
        tally = self.progress.tally
        self.progress.begin()
        try:
            if not await side_by_side(self._work, min(jobs, tally.tasks - tally.earlier)):
                tally.stopped = "It was interrupted."
        finally:
            self.progress.show(is_last=True)

    async def _work(self) -> None:
        progress = self.progress
        for task in self.waiting:
            if task.model in self.barred:
                progress.tally.stopped = self.barred[task.model]
                continue
            outcome = Capped() if progress.left_usd <= 0 else await self.run(task, progress)
            match outcome:
                case Capped():
                    progress.tally.stopped = f"The cap of ${self.plan.max_usd:g} is spent. Raise --max-usd."
                    return
                case Failed(why):
                    progress.reject(task.line, why, task)
                case Finished():
                    await uninterrupted(self._record(task, outcome))
            self._judge_model(task.model, outcome)
            progress.show()
            await remove_folder(self.root / task.key)

    async def _record(self, task: BatchTask, finished: Finished) -> None:
        workspace: str | None = f"{WORKSPACES}/{task.key}"
        try:
            await asyncio.to_thread(self.output.keep_workspace, self.root / task.key, task.key)
        except OSError as error:
            self.progress.say(f"line {task.line}: Its workspace could not be kept ({error}).")
            workspace = None
        usage = finished.usage
        result = {
            "task": task.key,
            "task_id": task.id,
            "line": task.line,
            "model": task.model,
            "toolsets": task.toolsets or None,
            "stop_reason": finished.stop_reason,
            "answer": _answer_in(finished.atif),
            "refused_calls": finished.refused_calls,
            "input_tokens": usage and usage.input_tokens,
            "output_tokens": usage and usage.output_tokens,
            "cost_usd": usage and usage.cost_usd,
            "cost_is_partial": bool(usage and usage.is_partial),
            "seconds": finished.seconds,
            "session": finished.session,
            "workspace": workspace,
        }
        await asyncio.to_thread(lambda: self.output.finish(result, as_sharegpt(finished.atif), finished.atif))
        self.progress.tally.finished += 1

    def _judge_model(self, model: str | None, outcome: Finished | Failed) -> None:
        """Its other tasks are left for a later run if they would all fail, or spend past the cap unseen."""
        self.outages[model] = (
            self.outages[model] + 1 if isinstance(outcome, Failed) and outcome.is_outage else 0
        )
        if self.outages[model] >= _MOST_OUTAGES:
            self.barred[model] = f"{model} failed {_MOST_OUTAGES} tasks in a row, so it was given no more."
        elif isinstance(outcome, Failed) and outcome.is_unpriced:
            self.barred[model] = f"The cost of {model} is unknown, so it was given no more tasks."
        elif self.plan.max_usd and isinstance(outcome, Finished) and _is_unpriced(model, outcome):
            why = "So --max-usd cannot count it. Give its prices in model_facts, or leave out --max-usd."
            self.progress.tell(Notice("warning", f"The price of {model} is unknown", why))
            self.barred[model] = f"The price of {model} is unknown, so it was given no more tasks."


def _is_unpriced(model: str | None, finished: Finished) -> bool:
    if finished.usage is None:  # a turn that ran out of time may have had no reply
        return finished.stop_reason == "end_turn" and not is_scripted(model)
    return finished.usage.cost_usd is None


def _answer_in(atif: Json) -> str:
    """From the trajectory, where secrets are masked."""
    return next((str(step["message"]) for step in reversed(atif["steps"]) if step["source"] == "agent"), "")


def _checked_out(plan: BatchOptions) -> Path:
    """The output folder, once it is known that nothing of the user's will be written over."""
    out = plan.out.resolve()
    if not plan.tasks.exists() or plan.tasks.is_dir():
        raise BadRequestError(f"{plan.tasks} is not a file. TASKS is a JSONL or CSV file.")
    if out.exists() and not out.is_dir():
        raise BadRequestError(f"--out: {plan.out} is not a folder.")
    if plan.seed and (not plan.seed.is_dir() or plan.seed.resolve() == out):
        raise BadRequestError(f"--files: give a folder other than that of --out, unlike {plan.seed}.")
    taken = [name for name in NAMES if (out / name).exists()]
    if taken and (plan.tasks.resolve() in (out / name for name in NAMES) or not (out / SPENDING).exists()):
        raise BadRequestError(f"{plan.out} holds a {taken[0]} that a batch would change. Give another --out.")
    return out


@asynccontextmanager
async def _scratch(home: Home, out: Path) -> AsyncIterator[Path]:
    """Not in `out`, where a task would take a repository or AGENTS.md around that for its own."""
    prefix = f"talaria-batch-{hashlib.sha256(os.fsencode(out)).hexdigest()[:12]}-"
    temporary = await asyncio.to_thread(Path(tempfile.gettempdir()).resolve)
    for folder in await asyncio.to_thread(lambda: list(temporary.glob(f"{prefix}*/*"))):
        await drop_traces(home, folder)  # of a run that was killed
    for stale in await asyncio.to_thread(lambda: list(temporary.glob(f"{prefix}*"))):
        await remove_folder(stale)
    root = await asyncio.to_thread(lambda: Path(tempfile.mkdtemp(prefix=prefix, dir=temporary)))
    try:
        yield root
    finally:
        await remove_folder(root)


def _described(summary: Json, out: Path) -> Iterator[str]:
    earlier = f" ({summary['finished_earlier']:,} in earlier runs)" * bool(summary["finished_earlier"])
    yield f"{summary['finished']:,} of {summary['tasks']:,} tasks finished{earlier}: {out / SHAREGPT}"
    cost = "unknown" if summary["cost_usd"] is None else f"${summary['cost_usd']:.4f}"
    cost += " or more" * bool(summary["cost_usd"] and summary["cost_is_partial"])
    yield f"Tokens in, out: {summary['input_tokens']:,}, {summary['output_tokens']:,}. Cost: {cost}."
    if early := {reason: count for reason, count in summary["stop_reasons"].items() if reason != "end_turn"}:
        yield f"Ended early: {', '.join(f'{count:,} by {reason}' for reason, count in early.items())}."
    if summary["refused_calls"]:
        yield f"Calls refused: {summary['refused_calls']:,}. Nobody could be asked."
    if summary["failed"] or summary["bad_rows"]:
        yield f"Failed tasks: {summary['failed']:,}. Bad rows: {summary['bad_rows']:,}. See {out / FAILURES}"
    if summary["finished"] < summary["tasks"]:
        yield f"{summary['stopped'] or ''} Run it again to do the rest.".strip()
