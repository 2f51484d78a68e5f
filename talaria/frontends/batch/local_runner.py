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
from agent.services.unattended.prompts import Nobody, carry_out, remove_folder, sandboxing_of, unattended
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
    """What holds for every task."""

    mode: str = "auto"
    thinking: str | None = None
    max_seconds: float | None = None


@dataclass(frozen=True)
class Finished:
    session: str
    stop_reason: StopReason
    refused_calls: int
    usage: Usage | None
    seconds: float
    atif: dict[str, Any]


@dataclass(frozen=True)
class Failed:
    why: str
    is_outage: bool = False  # any task would have failed with this model
    is_unpriced: bool = False  # a budget cannot count this model


@dataclass(frozen=True)
class Capped:
    """The batch's money ran out first."""


Outcome = Finished | Failed | Capped


class Watch(Protocol):
    """The batch, as a running task knows it."""

    @property
    def left_usd(self) -> float:
        """Of the cap. It is infinite if there is none."""

    def spend(self, task: BatchTask, usd: float) -> None: ...

    def tell(self, notice: Notice) -> None: ...


class _BatchCap:
    """The batch's limit on money, as the `SharedCap` of one task's budget."""

    def __init__(self, budget: Budget, task: BatchTask, watch: Watch) -> None:
        self._budget = budget
        self._task = task
        self._watch = watch
        self._reported_usd = 0.0

    def report(self) -> None:
        """Tell the batch what the task has spent since the last report."""
        spent_usd = self._budget.spent_in_session().usd
        if spent_usd > self._reported_usd:
            self._watch.spend(self._task, spent_usd - self._reported_usd)
            self._reported_usd = spent_usd

    def is_set(self) -> bool:
        return math.isfinite(self._watch.left_usd)

    def is_reached(self) -> bool:
        self.report()
        return self._watch.left_usd <= 0


class _Bookkeeper(Nobody):
    cap: _BatchCap | None = None

    def show(self, event: Event) -> None:
        super().show(event)
        if self.cap:  # so that a reply is counted before its calls run, which may take long
            self.cap.report()


@dataclass(frozen=True)
class LocalRunner:
    host: Host
    terms: TaskOptions
    root: Path  # where each task gets a folder, named by its key
    seed: Path | None

    async def prepare(self, hidden: tuple[Path, ...], tell: Callable[[Notice], None]) -> None:
        limits = {"turn_s": self.terms.max_seconds} if self.terms.max_seconds else {}
        self.host.restrict((self.root, *hidden), limits=limits, memory=_NO_MEMORY)
        judge = self.host.workspaces.gate_context(
            Options(cwd=str(self.root)), (await self.host.settings()).settings
        )
        sandboxing = await sandboxing_of(judge.workspace)
        if not sandboxing.name and self.terms.mode == "auto":
            why = f"Most commands would have to ask, and so are refused ({sandboxing.why_not})."
            tell(Notice("warning", "There is no sandbox", why))

    async def run(self, task: BatchTask, watch: Watch) -> Outcome:
        """The task's folder is left for the caller."""
        folder, start = self.root / task.key, time.monotonic()
        try:
            await uninterrupted(asyncio.to_thread(folder.mkdir))
            await uninterrupted(asyncio.to_thread(copy_over, self.seed, folder))
            session, ending = await self._turn(task, folder, watch)
            if isinstance(ending.error, UnknownCostError):
                return Failed(str(ending.error), is_unpriced=True)
            if ending.reason in ("failed", "cancelled", "interrupted"):
                return Failed(str(ending.error or "It was cancelled."), _is_outage(ending.error))
            if ending.reason == "max_cost" and watch.left_usd <= 0:
                return Capped()
            return Finished(
                session.id,
                ending.reason,
                sum(isinstance(entry, Result) and entry.status == "refused" for entry in ending.entries),
                ending.usage,
                round(time.monotonic() - start, 2),
                await trajectory(self.host, session.id, "atif"),
            )
        except (*EXPECTED_ERRORS, OSError) as error:
            return Failed(str(error))
        finally:
            await drop_traces(self.host.home, folder)

    async def _turn(self, task: BatchTask, folder: Path, watch: Watch) -> tuple[Session, TurnResult]:
        options = {"model": task.model, "mode": self.terms.mode, "thinking": self.terms.thinking}
        chosen = {name: value for name, value in options.items() if value}
        switches, keeper = _switches(task, (await self.host.settings()).settings), _Bookkeeper(watch.tell)
        try:
            async with unattended(self.host, folder, keeper, chosen, switches) as session:
                keeper.cap = _BatchCap(session.subagents.budget, task, watch)
                session.subagents.budget.shared_cap = keeper.cap
                return session, await carry_out(session, task.prompt)
        finally:
            if keeper.cap:
                keeper.cap.report()


async def drop_traces(home: Home, folder: Path) -> None:
    """The home keeps checkpoints and caches for each project, and this one is never worked in again."""
    project = project_key(folder)
    await remove_folder(home.checkpoints / project)
    await remove_folder(home.data_folder / "sandbox" / project)


def _switches(task: BatchTask, settings: Settings) -> list[str]:
    """A file of tasks cannot switch on what the user has switched off."""
    only = ["-*", *(f"+{name}" for name in task.toolsets), *(f"-{name}" for name in settings.tools.off)]
    return [*only * bool(task.toolsets), "-memory"]


def _is_outage(error: Exception | None) -> bool:
    if not isinstance(error, ModelError):
        return False
    return error.failure in ("key", "credit", "missing") or (error.is_transient and error.status is None)
