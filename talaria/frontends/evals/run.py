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
from agent.services.unattended.sessions import probe_sandbox, remove_folder, run_concurrently
from agent.transcript.events import Notice
from talaria.frontends.evals.attempts import Attempt, AttemptRunner
from talaria.frontends.evals.report import EvalReport
from talaria.frontends.evals.tasks import EvalTask, find_suite, load_suite
from talaria.terminal.command_runner import DONE, FAILED
from talaria.terminal.output import Printer

_MAX_SHOWN_OUTPUT_LINES = 8
_MAX_LISTED_PROMPT_CHARS = 70
_DEFAULT_JOBS = 4
_DEFAULT_USD = 1.0


@dataclass(frozen=True)
class EvalPlan:
    """The options of `talaria eval`."""

    suite: Path | None = None
    patterns: Sequence[str] = ()
    model: str | None = None
    mode: str = "auto"
    thinking: str | None = None
    jobs: int | None = None
    repeat: int = 1
    max_seconds: float = 600
    max_usd: float | None = None
    keeps_folders: bool = False
    only_proves: bool = False  # If true, the reference solutions are checked, and no model is used.
    as_json: bool = False


class EvalProgress:
    """Collects the finished attempts, and prints each to standard error."""

    def __init__(self, planned: int) -> None:
        self.printer = Printer(sys.stderr)
        self.finished: list[Attempt] = []
        self._planned = planned
        self._shown_notices: set[Notice] = set()

    def show_notice(self, notice: Notice) -> None:
        """Print a warning or an error, but only once, since every session would give the same ones."""
        if notice.severity != "info" and notice not in self._shown_notices:
            self._shown_notices.add(notice)
            self.printer.show(notice)

    def add(self, attempt: Attempt) -> None:
        """Print how an attempt went and, unless it passed, the end of its check's output."""
        self.finished.append(attempt)
        has_passed = attempt.status == "passed"
        refused = f" Refused calls: {attempt.refused_calls}." if attempt.refused_calls else ""
        summary = f"{attempt.task}: {attempt.status}.{refused} {attempt.detail}".strip()
        self.printer.line(
            f"[{len(self.finished)}/{self._planned}] {summary}", "green" if has_passed else "red"
        )
        if attempt.output and not has_passed:
            last_lines = "\n".join(attempt.output.splitlines()[-_MAX_SHOWN_OUTPUT_LINES:])
            self.printer.line(textwrap.indent(last_lines, "  "), "dim")


async def list_tasks(plan: EvalPlan) -> None:
    """Print the tasks that `plan` selects, without running them."""
    _, tasks = await asyncio.to_thread(_load_tasks, plan)
    if plan.as_json:
        rows = [{"task": task.name, "prompt": task.prompt, "check": task.commands.check} for task in tasks]
        print(json.dumps(rows, indent=2))
        return

    printer = Printer(sys.stdout)
    name_width = max(len(task.name) for task in tasks)
    for task in tasks:
        short_prompt = textwrap.shorten(task.prompt, _MAX_LISTED_PROMPT_CHARS, placeholder="...")
        printer.line(f"{task.name:{name_width}}  {short_prompt}")


async def run_eval(host: Host, plan: EvalPlan) -> int:
    """Run the attempts in temporary folders, and print the report. The exit code says if all passed."""
    suite, tasks = await asyncio.to_thread(_load_tasks, plan)
    planned = len(tasks) * plan.repeat
    settings = (await host.settings()).settings
    progress = EvalProgress(planned)
    model = None if plan.only_proves else await host.find_model(settings, plan.model)
    options = {"model": model, "mode": plan.mode, "thinking": plan.thinking}
    given_options = {name: value for name, value in options.items() if value}
    runner = AttemptRunner(host, settings, given_options, progress.show_notice)

    root = await asyncio.to_thread(_make_temporary_folder)
    try:
        max_usd = plan.max_usd or await _default_budget_usd(host, settings, model)
        host.restrict((suite, root), limits={"turn_s": plan.max_seconds, "turn_usd": max_usd})
        sandbox = await _check_sandbox(runner, plan, root)
        if model:
            limits = _describe_limits(plan.max_seconds, max_usd)
            progress.printer.line(f"Attempts: {planned}, with {model}. {limits}", "cyan")

        start = time.monotonic()
        jobs = plan.jobs or default_jobs(host, settings, model)
        await _run_attempts(runner, plan, tasks, root, progress, jobs)
        attempts = sorted(progress.finished, key=lambda attempt: (attempt.task, attempt.number))
        mode = plan.mode if model else None
        report = EvalReport(model, mode, sandbox, attempts, planned, _seconds_since(start))
    finally:
        if not plan.keeps_folders:
            await remove_folder(root)
        if await asyncio.to_thread(root.exists):
            progress.printer.line(f"The folders are left in {root}", "cyan")

    if plan.as_json:
        print(json.dumps(report.as_json(), indent=2))
    else:
        report.show(Printer(sys.stdout))
    return DONE if report.passed == report.planned else FAILED


def default_jobs(host: Host, settings: Settings, model: str | None) -> int:
    """How many attempts to run at once. On a local server they would spend their time limits waiting."""
    if model is None:
        return _DEFAULT_JOBS
    provider = host.catalogue.find_provider(model.partition("/")[0], settings)
    return 1 if provider and provider.local else _DEFAULT_JOBS


async def _default_budget_usd(host: Host, settings: Settings, model_name: str | None) -> float | None:
    """What an attempt may cost. There is no limit on a server of the user's own that has no prices."""
    if model_name is None:
        return _DEFAULT_USD
    provider = host.catalogue.find_provider(model_name.partition("/")[0], settings)
    if provider is None or provider.is_hosted or provider.local:
        return _DEFAULT_USD
    model = await host.catalogue.open(model_name, settings, Path.cwd())
    return _DEFAULT_USD if model.facts.rates else None


def _describe_limits(max_seconds: float, max_usd: float | None) -> str:
    if max_usd:
        return f"Each may take {max_seconds:g} s and ${max_usd:g}."
    return f"Each may take {max_seconds:g} s. Its price is unknown, so its cost has no limit."


def _load_tasks(plan: EvalPlan) -> tuple[Path, list[EvalTask]]:
    """The folder of the suite, and the tasks in it that `plan` selects. This blocks."""
    suite = find_suite(plan.suite).resolve()
    return suite, load_suite(suite, plan.patterns)


def _make_temporary_folder() -> Path:
    return Path(tempfile.mkdtemp(prefix="talaria-eval-")).resolve()


async def _check_sandbox(runner: AttemptRunner, plan: EvalPlan, root: Path) -> str | None:
    """Return the sandbox's name. Without one, warn, or raise BadRequestError if the plan needs one."""
    sandboxing = await probe_sandbox(runner.gate_context_in(root).workspace)
    if sandboxing.name:
        return sandboxing.name

    if not plan.only_proves and plan.mode != "full":
        raise BadRequestError(
            f"There is no sandbox ({sandboxing.why_not}), and the checks run code that the model wrote. "
            "Set one up, or on a machine that you can afford to lose, pass --mode full."
        )
    runner.show_notice(Notice("warning", "There is no sandbox", "Everything runs with your rights."))
    return None


async def _run_attempts(
    runner: AttemptRunner,
    plan: EvalPlan,
    tasks: list[EvalTask],
    root: Path,
    progress: EvalProgress,
    jobs: int,
) -> None:
    """Run every attempt, `jobs` at a time, and add each to `progress`. A stop signal ends this early."""
    # All the workers take from this one iterator.
    waiting = ((task, number) for number in range(1, plan.repeat + 1) for task in tasks)
    run_one = runner.prove if plan.only_proves else runner.attempt

    async def worker() -> None:
        for task, number in waiting:
            folder = root / f"{task.name}-{number}"
            start = time.monotonic()
            try:
                attempt = await run_one(task, folder)
            except (*EXPECTED_ERRORS, OSError) as error:
                attempt = Attempt(task.name, "error", str(error))

            kept_folder = str(folder) if plan.keeps_folders else None
            progress.add(replace(attempt, number=number, seconds=_seconds_since(start), folder=kept_folder))
            if not plan.keeps_folders:
                await remove_folder(folder)

    await run_concurrently(worker, min(jobs, len(tasks) * plan.repeat))


def _seconds_since(start: float) -> float:
    return round(time.monotonic() - start, 2)
