"""`talaria eval`: runs the tasks of a suite side by side, and reports."""

import asyncio
import json
import sys
import tempfile
import textwrap
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from agent.base.errors import EXPECTED_ERRORS, BadRequestError
from agent.config.settings import Settings
from agent.host.host import Host
from agent.services.unattended.prompts import remove_folder, sandboxing_of, side_by_side
from agent.transcript.events import Notice
from talaria.frontends.evals.attempts import Attempt, AttemptRunner
from talaria.frontends.evals.report import EvalReport
from talaria.frontends.evals.tasks import EvalTask, find_suite, load_suite
from talaria.terminal.command_runner import DONE, FAILED
from talaria.terminal.output import Printer

_OUTPUT_LINES = 8
_DEFAULT_JOBS = 4
_DEFAULT_USD = 1.0


@dataclass(frozen=True)
class EvalPlan:
    suite: Path | None = None
    patterns: Sequence[str] = ()
    model: str | None = None
    mode: str = "auto"
    thinking: str | None = None
    jobs: int | None = None
    repeat: int = 1
    max_seconds: float = 600
    max_usd: float | None = None
    keeps: bool = False
    proves: bool = False
    as_json: bool = False


class EvalProgress:
    def __init__(self, planned: int) -> None:
        self.printer = Printer(sys.stderr)
        self.finished: list[Attempt] = []
        self._planned = planned
        self._told: set[Notice] = set()

    def show_notice(self, notice: Notice) -> None:
        if notice.severity != "info" and notice not in self._told:  # every session would say the same
            self._told.add(notice)
            self.printer.show(notice)

    def add(self, attempt: Attempt) -> None:
        self.finished.append(attempt)
        has_passed = attempt.status == "passed"
        refused = f" Refused calls: {attempt.refused_calls}." * bool(attempt.refused_calls)
        told = f"{attempt.task}: {attempt.status}.{refused} {attempt.detail}".strip()
        self.printer.line(f"[{len(self.finished)}/{self._planned}] {told}", "green" if has_passed else "red")
        if attempt.output and not has_passed:
            last = "\n".join(attempt.output.splitlines()[-_OUTPUT_LINES:])
            self.printer.line(textwrap.indent(last, "  "), "dim")


async def list_tasks(plan: EvalPlan) -> None:
    _, tasks = await asyncio.to_thread(_load, plan)
    if plan.as_json:
        rows = [{"task": task.name, "prompt": task.prompt, "check": task.commands.check} for task in tasks]
        print(json.dumps(rows, indent=2))
        return
    printer, width = Printer(sys.stdout), max(len(task.name) for task in tasks)
    for task in tasks:
        printer.line(f"{task.name:{width}}  {textwrap.shorten(task.prompt, 70, placeholder='...')}")


async def run_eval(host: Host, plan: EvalPlan) -> int:
    suite, tasks = await asyncio.to_thread(_load, plan)
    settings, progress = (await host.settings()).settings, EvalProgress(len(tasks) * plan.repeat)
    model = None if plan.proves else await host.find_model(settings, plan.model)
    options = {"model": model, "mode": plan.mode, "thinking": plan.thinking}
    examiner = AttemptRunner(
        host, settings, {key: value for key, value in options.items() if value}, progress.show_notice
    )
    root = await asyncio.to_thread(lambda: Path(tempfile.mkdtemp(prefix="talaria-eval-")).resolve())
    try:
        max_usd = plan.max_usd or await _default_usd(host, settings, model)
        host.restrict((suite, root), limits={"turn_s": plan.max_seconds, "turn_usd": max_usd})
        sandbox = await _sandbox_of(examiner, plan, root)
        if model:
            money = f" and ${max_usd:g}" if max_usd else ". Its price is unknown, so its cost has no limit"
            limits = f"Each may take {plan.max_seconds:g} s{money}."
            progress.printer.line(f"Attempts: {len(tasks) * plan.repeat}, with {model}. {limits}", "cyan")
        start = time.monotonic()
        jobs = plan.jobs or default_jobs(host, settings, model)
        await _run_all(examiner, plan, tasks, root, progress, jobs)
        attempts = sorted(progress.finished, key=lambda attempt: (attempt.task, attempt.number))
        report = EvalReport(
            model, model and plan.mode, sandbox, attempts, len(tasks) * plan.repeat, _since(start)
        )
    finally:
        if not plan.keeps:
            await remove_folder(root)
        if await asyncio.to_thread(root.exists):
            progress.printer.line(f"The folders are left in {root}", "cyan")
    if plan.as_json:
        print(json.dumps(report.as_json(), indent=2))
    else:
        report.show(Printer(sys.stdout))
    return DONE if report.passed == report.planned else FAILED


def default_jobs(host: Host, settings: Settings, model: str | None) -> int:
    """Attempts that share a local server wait for each other, and spend their time budgets waiting."""
    if model is None:
        return _DEFAULT_JOBS
    provider = host.catalogue.find_provider(model.partition("/")[0], settings)
    return 1 if provider and provider.local else _DEFAULT_JOBS


async def _default_usd(host: Host, settings: Settings, name: str | None) -> float | None:
    """A server of the user's own that has no prices is taken to be free, unless they ask for a budget."""
    if name is None:
        return _DEFAULT_USD
    provider = host.catalogue.find_provider(name.partition("/")[0], settings)
    if provider is None or provider.is_hosted or provider.local:
        return _DEFAULT_USD
    model = await host.catalogue.open(name, settings, Path.cwd())
    return _DEFAULT_USD if model.facts.rates else None


def _load(plan: EvalPlan) -> tuple[Path, list[EvalTask]]:
    suite = find_suite(plan.suite).resolve()
    return suite, load_suite(suite, plan.patterns)


async def _sandbox_of(examiner: AttemptRunner, plan: EvalPlan, root: Path) -> str | None:
    sandboxing = await sandboxing_of(examiner.judge_in(root).workspace)
    if not sandboxing.name:
        if not plan.proves and plan.mode != "full":
            raise BadRequestError(
                f"There is no sandbox ({sandboxing.why_not}), and the checks run code that the model wrote. "
                "Set one up, or on a machine that you can afford to lose, pass --mode full."
            )
        examiner.tell(Notice("warning", "There is no sandbox", "Everything runs with your rights."))
    return sandboxing.name or None


async def _run_all(
    examiner: AttemptRunner,
    plan: EvalPlan,
    tasks: list[EvalTask],
    root: Path,
    progress: EvalProgress,
    jobs: int,
) -> None:
    """Returns early at a stop signal."""
    waiting = ((task, number) for number in range(1, plan.repeat + 1) for task in tasks)

    async def work() -> None:
        for task, number in waiting:
            folder, start = root / f"{task.name}-{number}", time.monotonic()
            try:
                attempt = await (examiner.prove if plan.proves else examiner.attempt)(task, folder)
            except (*EXPECTED_ERRORS, OSError) as error:
                attempt = Attempt(task.name, "error", str(error))
            kept = str(folder) if plan.keeps else None
            progress.add(replace(attempt, number=number, seconds=_since(start), folder=kept))
            if not plan.keeps:
                await remove_folder(folder)

    await side_by_side(work, min(jobs, len(tasks) * plan.repeat))


def _since(start: float) -> float:
    return round(time.monotonic() - start, 2)
