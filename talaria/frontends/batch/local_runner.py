"""Runs a batch's tasks on this machine, each in a new folder and a new session."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from agent.base.errors import EXPECTED_ERRORS, ModelError, UnknownCostError
from agent.config.home import Home
from agent.config.settings import Settings
from agent.host.host import Host
from agent.runtime.budget import Budget
from agent.services.trajectories import trajectory
from agent.services.unattended.folder_copy import copy_over
from agent.services.unattended.sessions import (
    UnattendedFrontend,
    probe_sandbox,
    remove_folder,
    run_as_plain_text,
    unattended_session,
)
from agent.session.session import Session
from agent.transcript.events import Event, Notice
from agent.transcript.submission import TurnResult
from sessions.ledger.entries import Result
from sessions.ledger.values import Options, StopReason, Usage
from talaria.frontends.batch.tasks import BatchTask
from tools.base.cancellation import uninterrupted
from tools.checkpoints.store.shadow_store import project_key

_NO_MEMORY = {"prompt_chars": 0, "learn": False, "provider": ""}


@dataclass(frozen=True)
class TaskOptions:
    """The options of the command line that apply to every task."""

    mode: str = "auto"
    thinking: str | None = None
    max_seconds: float | None = None


@dataclass(frozen=True)
class TaskFinished:
    session: str
    stop_reason: StopReason
    refused_calls: int
    usage: Usage | None
    seconds: float
    atif: dict[str, Any]  # The session's trajectory in the ATIF format.


@dataclass(frozen=True)
class TaskFailed:
    reason: str
    is_outage: bool = False  # Any task would have failed with this model.
    is_unpriced: bool = False  # The model's cost is unknown, so a budget cannot count it.


@dataclass(frozen=True)
class CapReached:
    """The batch's cap on spending was reached before the task could finish."""


TaskOutcome = TaskFinished | TaskFailed | CapReached


class BatchMonitor(Protocol):
    """What a running task needs of its batch: the shared cap on spending, and a place for notices."""

    @property
    def left_usd(self) -> float:
        """The dollars that are left of the cap, or infinity if there is no cap."""

    def record_spending(self, task: BatchTask, usd: float) -> None: ...

    def notify(self, notice: Notice) -> None: ...


class _BatchCap:
    """The batch's limit on money, as the `SharedCap` of one task's budget."""

    def __init__(self, budget: Budget, task: BatchTask, monitor: BatchMonitor) -> None:
        self._budget = budget
        self._task = task
        self._monitor = monitor
        self._reported_usd = 0.0

    def report(self) -> None:
        """Tell the batch what the task has spent since the last report."""
        spent_usd = self._budget.spent_in_session().usd
        if spent_usd > self._reported_usd:
            self._monitor.record_spending(self._task, spent_usd - self._reported_usd)
            self._reported_usd = spent_usd

    def is_set(self) -> bool:
        return math.isfinite(self._monitor.left_usd)

    def is_reached(self) -> bool:
        self.report()
        return self._monitor.left_usd <= 0


class _SpendingFrontend(UnattendedFrontend):
    """An unattended front end that reports the task's spending to the batch at every event."""

    cap: _BatchCap | None = None

    def show(self, event: Event) -> None:
        super().show(event)
        if self.cap:  # A reply must be counted before its tool calls run, which may take long.
            self.cap.report()


@dataclass(frozen=True)
class LocalRunner:
    host: Host
    task_options: TaskOptions
    root: Path  # Each task gets a folder in here, named by its key.
    seed: Path | None  # Its contents are copied into each task's folder.

    async def prepare(self, hidden_paths: tuple[Path, ...], notify: Callable[[Notice], None]) -> None:
        """Hide other tasks' folders and `hidden_paths` from the tasks, and warn if there is no sandbox."""
        max_seconds = self.task_options.max_seconds
        limits = {"turn_s": max_seconds} if max_seconds else {}
        self.host.restrict((self.root, *hidden_paths), limits=limits, memory=_NO_MEMORY)

        settings = (await self.host.settings()).settings
        gate_context = self.host.workspaces.gate_context(Options(cwd=str(self.root)), settings)
        sandboxing = await probe_sandbox(gate_context.workspace)
        if not sandboxing.name and self.task_options.mode == "auto":
            detail = f"Most commands would have to ask, and so are refused ({sandboxing.why_not})."
            notify(Notice("warning", "There is no sandbox", detail))

    async def run(self, task: BatchTask, monitor: BatchMonitor) -> TaskOutcome:
        """Run a task as one turn in a new folder. The caller keeps or removes that folder afterwards."""
        folder = self.root / task.key
        started_at = time.monotonic()
        try:
            await uninterrupted(asyncio.to_thread(folder.mkdir))
            await uninterrupted(asyncio.to_thread(copy_over, self.seed, folder))
            session, result = await self._run_turn(task, folder, monitor)

            if isinstance(result.error, UnknownCostError):
                return TaskFailed(str(result.error), is_unpriced=True)
            if result.reason in ("failed", "cancelled", "interrupted"):
                return TaskFailed(
                    str(result.error or "It was cancelled."), is_outage=_is_outage(result.error)
                )
            if result.reason == "max_cost" and monitor.left_usd <= 0:
                return CapReached()

            refused = [
                entry for entry in result.entries if isinstance(entry, Result) and entry.status == "refused"
            ]
            return TaskFinished(
                session=session.id,
                stop_reason=result.reason,
                refused_calls=len(refused),
                usage=result.usage,
                seconds=round(time.monotonic() - started_at, 2),
                atif=await trajectory(self.host, session.id, "atif"),
            )
        except (*EXPECTED_ERRORS, OSError) as error:
            return TaskFailed(str(error))
        finally:
            await remove_project_data(self.host.home, folder)

    async def _run_turn(
        self, task: BatchTask, folder: Path, monitor: BatchMonitor
    ) -> tuple[Session, TurnResult]:
        """Open an unattended session in `folder`, put it under the batch's cap, and run the task's prompt."""
        options = {
            "model": task.model,
            "mode": self.task_options.mode,
            "thinking": self.task_options.thinking,
        }
        given_options = {name: value for name, value in options.items() if value}
        switches = _tool_switches(task, (await self.host.settings()).settings)
        frontend = _SpendingFrontend(monitor.notify)
        try:
            async with unattended_session(self.host, folder, frontend, given_options, switches) as session:
                frontend.cap = _BatchCap(session.subagents.budget, task, monitor)
                session.subagents.budget.shared_cap = frontend.cap
                return session, await run_as_plain_text(session, task.prompt)
        finally:
            if frontend.cap:
                frontend.cap.report()


async def remove_project_data(home: Home, folder: Path) -> None:
    """Remove the checkpoints and caches that the home keeps for a folder which is never worked in again."""
    project = project_key(folder)
    await remove_folder(home.checkpoints / project)
    await remove_folder(home.data_folder / "sandbox" / project)


def _tool_switches(task: BatchTask, settings: Settings) -> list[str]:
    """Return the "+name" and "-name" switches that leave a task only its toolsets, and never memory."""
    if not task.toolsets:
        return ["-memory"]

    switched_on = [f"+{name}" for name in task.toolsets]
    # These come later, so that a file of tasks cannot switch on what the user has switched off.
    switched_off = [f"-{name}" for name in settings.tools.off]
    return ["-*", *switched_on, *switched_off, "-memory"]


def _is_outage(error: Exception | None) -> bool:
    """Return whether any task would fail alike: for a bad key, no credit, no such model or no answer."""
    if not isinstance(error, ModelError):
        return False
    is_unreachable = error.is_transient and error.status is None
    return is_unreachable or error.failure in ("key", "credit", "missing")
