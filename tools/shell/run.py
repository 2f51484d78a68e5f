"""The run_command tool."""

import signal

from pydantic import Field, PositiveFloat

from tools.contract import Action, Card, Context, Outcome, Parameters, Tool
from tools.errors import ToolError
from tools.policy.effects import Execute
from tools.spill import Spill, as_displayed
from tools.workspace import Exit


class RunCommand(Parameters):
    command: str
    timeout_s: PositiveFloat | None = Field(None, description="Seconds before it is stopped")


async def _prepare(call: RunCommand, context: Context) -> Action:
    if not call.command.strip() or "\0" in call.command:
        raise ToolError("command must not be empty or hold a NUL character.")
    limits, cwd = context.limits, context.workspace.folders.cwd
    timeout_s = min(call.timeout_s or limits.command_timeout_s, limits.command_max_timeout_s)

    async def run() -> Outcome:
        spill = Spill(context.spill_file, limits)

        async def sink(data: bytes) -> None:
            context.output.add(data)
            await spill.add(data)

        try:
            with context.documents.command_running():
                ending = await context.workspace.run(call.command, sink, timeout_s)
        finally:
            context.output.flush()
        text = f"{as_displayed(spill.text()).rstrip()}\n{_describe(ending, timeout_s)}".lstrip("\n")
        return Outcome(text, ok=ending.code == 0, exit_code=ending.code)

    card = Card(call.command, "execute", command=call.command, cwd=str(cwd))
    return Action(card, (Execute(call.command, cwd),), run)


def _describe(ending: Exit, timeout_s: float) -> str:
    if ending.code is None:
        return (
            f"[Timed out after {timeout_s:g} s, and stopped with all it had started. If it needs longer, "
            "raise timeout_s. If it waits for input or never ends, run it another way.]"
        )
    line = f"[exit code {ending.code}]"
    if ending.code < 0:
        line = f"[ended by signal {-ending.code}: {signal.strsignal(-ending.code)}]"
    if ending.ended_leftovers:
        line += (
            "\n[It left processes writing to its output, which were stopped. To keep one running until the "
            "session closes, redirect its output: `command >file 2>&1 &`.]"
        )
    return line


RUN_COMMAND = Tool(
    "run_command",
    "Run a shell command in the working folder, and get its output and exit code. Each call starts a new "
    "shell with no input and no terminal, so use non-interactive flags. Use the file tools, not this, to "
    "read, search and edit.",
    RunCommand,
    _prepare,
)
