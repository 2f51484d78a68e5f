"""One attempt at a task in a fresh folder: by a model, or by the reference solution to prove the task."""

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
from agent.services.unattended.sessions import run_unattended
from agent.transcript.events import Notice
from agent.transcript.narrator import describe_ending
from agent.transcript.submission import TurnResult
from sessions.ledger.entries import Result, has_unknown_cost
from sessions.ledger.values import Options, StopReason, Usage
from talaria.frontends.evals.tasks import EvalTask
from tools.base.cancellation import uninterrupted
from tools.workspace.interface import Confinement

_MAX_OUTPUT_BYTES = 4_000  # This much of the end of a command's output is kept.


@dataclass(frozen=True)
class Attempt:
    """How an attempt went. The names of the fields are keys in the output of `talaria eval --json`."""

    task: str
    status: Literal["passed", "failed", "error"]  # It is "error" if no check could judge the attempt.
    detail: str = ""
    output: str = ""  # The end of the check's output.
    session: str | None = None
    stop_reason: StopReason | None = None
    refused_calls: int = 0
    usage: Usage | None = None
    unpriced_steps: int = 0
    number: int = 1
    seconds: float = 0
    folder: str | None = None  # It is set if the folder is kept.


@dataclass(frozen=True)
class _CommandResult:
    failure: str  # How the command failed, as in "ended with exit code 1", or "" if it succeeded.
    output: str


@dataclass(frozen=True)
class AttemptRunner:
    """Sets up, runs and checks tasks. If one cannot be set up, it raises OSError or an expected error."""

    host: Host
    settings: Settings
    session_options: Mapping[str, str]
    show_notice: Callable[[Notice], None]

    def gate_context_in(self, folder: Path) -> GateContext:
        return self.host.workspaces.gate_context(Options(cwd=str(folder)), self.settings)

    async def attempt(self, task: EvalTask, folder: Path) -> Attempt:
        """Set the task up in `folder`, have the model work on it, and run the task's check."""
        await self.set_up(task, folder)
        session_id, turn = await run_unattended(
            self.host, task.prompt, folder, self.session_options, self.show_notice
        )
        if turn.reason == "failed":
            return _with_turn_facts(Attempt(task.name, "error", str(turn.error)), session_id, turn)

        try:
            attempt = await self.check(task, folder)
        except OSError as error:  # The cost of the turn must still be reported.
            attempt = Attempt(task.name, "error", f"The check could not be run: {error}.")
        if turn.reason != "end_turn":
            attempt = replace(attempt, detail=f"{describe_ending(turn.reason)}. {attempt.detail}".strip())
        return _with_turn_facts(attempt, session_id, turn)

    async def prove(self, task: EvalTask, folder: Path) -> Attempt:
        """Show without a model that the task's check fails at first, and passes with its solution."""
        if not task.solution and not task.commands.solve:
            return Attempt(task.name, "failed", "It has no solution folder and no solve command.")

        untouched_folder = folder / "untouched"
        await self.set_up(task, untouched_folder)
        untouched = await self.check(task, untouched_folder)
        if untouched.status == "passed":
            return replace(untouched, status="failed", detail="The check passes with the task untouched.")

        solved_folder = folder / "solved"
        await self.set_up(task, solved_folder)
        await _copy_files(task.solution, solved_folder)
        await self._run_or_raise("solve", task.commands.solve, task, solved_folder)
        solved = await self.check(task, solved_folder)
        if solved.status == "passed":
            return solved
        return replace(solved, detail=f"The solution does not pass. {solved.detail}")

    async def set_up(self, task: EvalTask, folder: Path) -> None:
        """Create `folder` with the task's files, and run the task's setup command there."""
        await uninterrupted(asyncio.to_thread(folder.mkdir, parents=True))
        await _copy_files(task.files, folder)
        await self._run_or_raise("setup", task.commands.setup, task, folder)

    async def check(self, task: EvalTask, folder: Path) -> Attempt:
        """Copy the task's checks over the work in `folder`, and run its check command."""
        await _copy_files(task.checks, folder)
        result = await self._run_command(task.commands.check, task, folder)
        if result.failure:
            return Attempt(task.name, "failed", f"The check {result.failure}.", result.output)
        return Attempt(task.name, "passed", output=result.output)

    async def _run_or_raise(self, name: str, command: str | None, task: EvalTask, folder: Path) -> None:
        """Run one of the task's optional commands, if it has that one. Raises AgentError if it fails."""
        if not command:
            return
        result = await self._run_command(command, task, folder)
        if result.failure:
            raise AgentError(f"The task's {name} command {result.failure}.\n{result.output}".strip())

    async def _run_command(self, command: str, task: EvalTask, folder: Path) -> _CommandResult:
        """Run a command in `folder` within the task's time limit, in the sandbox if there is one."""
        context = self.gate_context_in(folder)
        workspace = context.workspace
        timeout_s = task.commands.timeout_s
        output = bytearray()

        async def keep_end_of_output(data: bytes) -> None:
            output[:] = (output + data)[-_MAX_OUTPUT_BYTES:]

        try:
            await workspace.open()
            sandboxing = await workspace.sandboxing()
            confinement = None
            if sandboxing.name:
                confinement = Confinement(context.gate("auto").classifier, hides_secrets=False)
            ending = await workspace.run(command, keep_end_of_output, timeout_s, confinement=confinement)
        finally:
            await uninterrupted(workspace.close())

        if ending.code == 0:
            failure = ""
        elif ending.code is None:
            failure = f"was stopped after {timeout_s:g} s"
        else:
            failure = f"ended with exit code {ending.code}"
        return _CommandResult(failure, output.decode(errors="replace").strip())


async def _copy_files(source: Path | None, folder: Path) -> None:
    # If a cancel left the thread running, it would race with the removal of the folder.
    await uninterrupted(asyncio.to_thread(copy_over, source, folder))


def _with_turn_facts(attempt: Attempt, session_id: str, turn: TurnResult) -> Attempt:
    """`attempt` with the session, the stop reason, the refusals and the cost of the model's turn."""
    return replace(
        attempt,
        session=session_id,
        stop_reason=turn.reason,
        refused_calls=sum(isinstance(entry, Result) and entry.status == "refused" for entry in turn.entries),
        usage=turn.usage,
        unpriced_steps=sum(map(has_unknown_cost, turn.entries)),
    )
