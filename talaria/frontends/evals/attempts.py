"""One go at a task in a fresh folder: by a model, or by the reference solution to prove the task."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from agent.base.errors import AgentError
from agent.config.settings import Settings
from agent.host.host import Host
from agent.runtime.toolbox.gate_context import GateContext
from agent.services.unattended.folder_copy import copy_over
from agent.services.unattended.prompts import run_unattended
from agent.transcript.events import Notice
from agent.transcript.narrator import describe_ending
from agent.transcript.submission import TurnResult
from sessions.ledger.entries import Result, has_unknown_cost
from sessions.ledger.values import Options, StopReason, Usage
from talaria.frontends.evals.tasks import EvalTask
from tools.base.cancellation import uninterrupted
from tools.workspace.interface import Confinement

_OUTPUT_BYTES = 4_000  # of a command, from its end


@dataclass(frozen=True)
class Attempt:
    task: str
    status: Literal["passed", "failed", "error"]  # an error: no check could judge it
    detail: str = ""
    output: str = ""  # of the check
    session: str | None = None
    stop_reason: StopReason | None = None
    refused_calls: int = 0
    usage: Usage | None = None
    unpriced_steps: int = 0
    number: int = 1
    seconds: float = 0
    folder: str | None = None  # if it is kept


@dataclass(frozen=True)
class AttemptRunner:
    """Its methods raise the expected errors and OSError where a task cannot be set up."""

    host: Host
    settings: Settings
    chosen: Mapping[str, str]  # session options
    tell: Callable[[Notice], None]

    def judge_in(self, folder: Path) -> GateContext:
        return self.host.workspaces.gate_context(Options(cwd=str(folder)), self.settings)

    async def attempt(self, task: EvalTask, folder: Path) -> Attempt:
        await self.set_up(task, folder)
        session, ending = await run_unattended(self.host, task.prompt, folder, self.chosen, self.tell)
        if ending.reason == "failed":
            return _with_turn(Attempt(task.name, "error", str(ending.error)), session, ending)
        try:
            attempt = await self.check(task, folder)
        except OSError as error:  # what the turn cost is still to be told
            attempt = Attempt(task.name, "error", f"The check could not be run: {error}.")
        if ending.reason != "end_turn":
            attempt = replace(attempt, detail=f"{describe_ending(ending.reason)}. {attempt.detail}".strip())
        return _with_turn(attempt, session, ending)

    async def prove(self, task: EvalTask, folder: Path) -> Attempt:
        if not task.solution and not task.commands.solve:
            return Attempt(task.name, "failed", "It has no solution folder and no solve command.")
        untouched, solved = folder / "untouched", folder / "solved"
        await self.set_up(task, untouched)
        if (attempt := await self.check(task, untouched)).status == "passed":
            return replace(attempt, status="failed", detail="The check passes with the task untouched.")
        await self.set_up(task, solved)
        await _lay_over(task.solution, solved)
        await self._must_run("solve", task.commands.solve, task, solved)
        attempt = await self.check(task, solved)
        return replace(attempt, detail=attempt.detail and f"The solution does not pass. {attempt.detail}")

    async def set_up(self, task: EvalTask, folder: Path) -> None:
        await uninterrupted(asyncio.to_thread(folder.mkdir, parents=True))
        await _lay_over(task.files, folder)
        await self._must_run("setup", task.commands.setup, task, folder)

    async def check(self, task: EvalTask, folder: Path) -> Attempt:
        await _lay_over(task.checks, folder)
        fault, output = await self._run(task.commands.check, task, folder)
        return Attempt(task.name, "failed" if fault else "passed", fault and f"The check {fault}.", output)

    async def _must_run(self, name: str, command: str | None, task: EvalTask, folder: Path) -> None:
        fault, output = await self._run(command, task, folder) if command else ("", "")
        if fault:
            raise AgentError(f"The task's {name} command {fault}.\n{output}".strip())

    async def _run(self, command: str, task: EvalTask, folder: Path) -> tuple[str, str]:
        """What went wrong, if anything, and the end of the output."""
        judge, output, timeout_s = self.judge_in(folder), bytearray(), task.commands.timeout_s

        async def collect(data: bytes) -> None:
            output[:] = (output + data)[-_OUTPUT_BYTES:]

        try:
            await judge.workspace.open()
            has_sandbox = (await judge.workspace.sandboxing()).name
            confinement = (
                Confinement(judge.gate("auto").classifier, hides_secrets=False) if has_sandbox else None
            )
            code = (await judge.workspace.run(command, collect, timeout_s, confinement=confinement)).code
        finally:
            await uninterrupted(judge.workspace.close())
        fault = f"was stopped after {timeout_s:g} s" if code is None else f"ended with exit code {code}"
        return "" if code == 0 else fault, output.decode(errors="replace").strip()


async def _lay_over(source: Path | None, folder: Path) -> None:
    await uninterrupted(asyncio.to_thread(copy_over, source, folder))  # or it would race the tidying up


def _with_turn(attempt: Attempt, session: str, ending: TurnResult) -> Attempt:
    return replace(
        attempt,
        session=session,
        stop_reason=ending.reason,
        refused_calls=sum(isinstance(e, Result) and e.status == "refused" for e in ending.entries),
        usage=ending.usage,
        unpriced_steps=sum(map(has_unknown_cost, ending.entries)),
    )
