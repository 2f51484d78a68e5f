"""The run_command tool, and how any command's ending is told to the model."""

import re

from pydantic import Field, PositiveFloat

from tools.base.errors import ToolError
from tools.contract.command_outcome import command_outcome
from tools.contract.long_output import OutputCollector
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import Parameters, Tool, ToolAction, ToolCard, ToolContext
from tools.policy.effects import Execute, Need
from tools.workspace.interface import CommandExit, Confinement

_LONGEST_COMMAND_BYTES = 120_000  # a system takes 128 KiB in one argument
_WRITE_DENIED = re.compile(r"(?i)read-only file ?system|operation not permitted|\b(?:EROFS|EPERM)\b")


class RunCommand(Parameters):
    command: str
    timeout_s: PositiveFloat | None = Field(None, description="Seconds before it is stopped")
    background: bool = Field(False, description="Return at once; see the jobs tool")
    needs: Need | None = Field(None, description="Only after the sandbox has stopped it")


async def _prepare(call: RunCommand, context: ToolContext) -> ToolAction:
    if not call.command.strip() or "\0" in call.command:
        raise ToolError("command must not be empty or hold a NUL character.")
    cwd = context.workspace.folders.cwd

    async def run() -> ToolOutcome:
        if len(call.command.encode()) > _LONGEST_COMMAND_BYTES:
            raise ToolError("The command is too long for the system. Write it to a file, and run that.")
        if call.background:
            return await context.background_commands.start(call.command, context, call.timeout_s)

        timeout_s = effective_timeout(call.timeout_s, context)
        confinement = context.clearance.confinement
        spill = OutputCollector(context.long_output_file, context.limits)
        ending = await _run_once(call.command, context, spill, timeout_s)
        if confinement and await _may_run_again(confinement, spill.text()):
            confinement.read_only.clear()
            await spill.add(b"\n[The user let it write to what was read-only, and it ran again.]\n")
            ending = await _run_once(call.command, context, spill, timeout_s)
        return command_outcome(spill.text(), ending, timeout_s, confinement, context.workspace.folders)

    card = ToolCard(call.command, "execute", command=call.command, cwd=str(cwd))
    return ToolAction(card, (Execute(call.command, cwd, call.needs, in_background=call.background),), run)


async def _run_once(
    command: str, context: ToolContext, spill: OutputCollector, timeout_s: float
) -> CommandExit:
    async def sink(data: bytes) -> None:
        context.output.add(data)
        await spill.add(data)

    try:
        with context.documents.command_running():
            return await context.workspace.run(
                command, sink, timeout_s, confinement=context.clearance.confinement
            )
    finally:
        context.output.flush()


async def _may_run_again(confinement: Confinement, output: str) -> bool:
    """The exit code does not count, since a pipe hides a build's."""
    if not confinement.read_only or confinement.ask_to_write is None or not _WRITE_DENIED.search(output):
        return False
    return await confinement.ask_to_write(confinement.read_only)


def effective_timeout(wanted: float | None, context: ToolContext) -> float:
    return min(wanted or context.limits.command_timeout_s, context.limits.command_max_timeout_s)


RUN_COMMAND = Tool(
    "run_command",
    "Run a shell command in the working folder, and get its output and exit code. Each call starts a new "
    "shell with no input and no terminal, so use non-interactive flags. Use the file tools, not this, to "
    "read, search and edit.",
    RunCommand,
    _prepare,
)
