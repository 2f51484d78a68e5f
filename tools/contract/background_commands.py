"""Commands that run in the background, from one turn to the next, until their session closes."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from tools.base.cancellation import uninterrupted
from tools.base.errors import BackendError, CheckpointError, ToolError
from tools.contract.command_outcome import command_outcome, describe_hazards
from tools.contract.long_output import OutputCollector, strip_terminal_codes
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import ToolContext
from tools.secrets.safe_truncation import safe_tail
from tools.workspace.interface import Confinement, Input

_FIRST_OUTPUT_S = 0.3
_REPORTED_CHARS = 4_000


@dataclass
class BackgroundCommand:
    number: int
    call_id: str  # of the call that started it
    command: str
    confinement: Confinement | None
    output: OutputCollector
    feed: Input = field(default_factory=asyncio.Queue)
    task: asyncio.Task[None] = field(init=False)
    ending: ToolOutcome | None = None
    watchers: int = 0  # calls that will tell the model if it ends now
    is_starting: asyncio.Event = field(default_factory=asyncio.Event)  # set once it has its checkpoint
    is_undone: bool = False  # The model no longer knows of it.

    def describe(self) -> str:
        state = self.ending.text.partition("\n")[0].strip("[]") if self.ending else "running"
        return f"Job {self.number} ({state}): {self.command[:200]}"

    def read_new_output(self) -> ToolOutcome:
        """What it has printed since the last news, and how it stands."""
        state = self.ending.text if self.ending else f"[Job {self.number} is running.]"
        text = f"{strip_terminal_codes(self.output.read_new()).rstrip()}\n{state}".lstrip("\n")
        return ToolOutcome(
            text,
            ok=self.ending is None or self.ending.ok,
            exit_code=self.ending.exit_code if self.ending else None,
        )

    async def wait_and_read(self, seconds: float | None) -> ToolOutcome:
        self.watchers += 1
        try:
            await asyncio.wait([self.task], timeout=seconds)
        finally:
            self.watchers -= 1
        return self.read_new_output()

    async def stop(self) -> ToolOutcome:
        self.task.cancel()
        return await self.wait_and_read(None)

    def stop_for_undo(self) -> None:
        self.is_undone = True
        self.task.cancel()


class BackgroundCommands:
    """`report` is given a title and the end of the output when one ends with nobody watching."""

    def __init__(self, report: Callable[[str, str], Awaitable[None]]) -> None:
        self.all: list[BackgroundCommand] = []
        self._report = report

    def find(self, number: int | None) -> BackgroundCommand:
        """The number may be left out while there is only one."""
        if number is None and len(self.all) > 1:
            raise ToolError("There are several jobs, so give id. Action list shows them.")
        number = 1 if number is None else number
        if not 0 < number <= len(self.all):
            raise ToolError(
                "There is no such job. Jobs end with their session; action list shows this one's."
            )
        return self.all[number - 1]

    def approve_write(self, path: Path) -> None:
        """The gate has allowed it, so it is not to be taken for a job's doing."""
        for job in self.all:
            if job.confinement and job.ending is None:
                job.confinement.approved.add(path)

    async def start(self, command: str, context: ToolContext, timeout_s: float | None) -> ToolOutcome:
        if sum(job.ending is None for job in self.all) >= context.limits.background_commands:
            raise ToolError(f"{context.limits.background_commands} jobs are running already. Stop one first.")
        job = BackgroundCommand(
            len(self.all) + 1,
            context.call_id,
            command,
            context.clearance.confinement,
            OutputCollector(context.long_output_file, context.limits),
        )
        job.task = asyncio.create_task(self._run(job, context, timeout_s))
        self.all.append(job)
        job.watchers += 1
        try:
            await job.is_starting.wait()
            return await job.wait_and_read(_FIRST_OUTPUT_S)
        except asyncio.CancelledError:
            await uninterrupted(job.stop())
            raise
        finally:
            job.watchers -= 1

    async def stop_calls(self, call_ids: Collection[str]) -> list[str]:
        """Stop the jobs of calls that are being undone. Returns the calls whose jobs were still running."""
        running = [job for job in self.all if job.call_id in call_ids and job.ending is None]
        for job in running:
            job.stop_for_undo()
        if running:
            await asyncio.wait([job.task for job in running])
        return [job.call_id for job in running]

    async def close(self) -> None:
        for job in self.all:
            if job.ending is None:
                job.task.cancel()
        await asyncio.gather(*(job.task for job in self.all), return_exceptions=True)

    async def _run(self, job: BackgroundCommand, context: ToolContext, timeout_s: float | None) -> None:
        workspace = context.workspace
        try:
            async with _checkpoint_for(job, context):
                job.is_starting.set()
                ending = await workspace.run(
                    job.command, job.output.add, timeout_s, confinement=job.confinement, feed=job.feed
                )
            told = command_outcome(job.output.text(), ending, timeout_s, job.confinement, workspace.folders)
            output = strip_terminal_codes(job.output.text()).rstrip()
            job.ending = replace(told, text=told.text.removeprefix(output).lstrip("\n"))
        except asyncio.CancelledError:
            job.ending = ToolOutcome(
                f"[stopped]\n{describe_hazards(job.confinement, workspace.folders)}".strip()
            )
        except (OSError, ToolError, BackendError, CheckpointError) as error:
            job.ending = ToolOutcome(f"[failed: {error}]", ok=False)
        finally:
            job.is_starting.set()
        if not job.watchers and not job.is_undone:
            tail = safe_tail(strip_terminal_codes(job.output.text()), _REPORTED_CHARS).rstrip()
            remarks = job.ending.text.partition("\n")[2]
            await self._report(job.describe(), f"{tail}\n{remarks}".strip())


def _checkpoint_for(job: BackgroundCommand, context: ToolContext) -> AbstractAsyncContextManager[None]:
    call = context.clearance.background
    if call is None:
        return nullcontext()
    return context.checkpoints.around_command(replace(call, stop=job.stop_for_undo))
