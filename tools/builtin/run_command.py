"""The run_command tool, and how any command's ending is told to the model."""

import re
import signal

from pydantic import Field, PositiveFloat

from tools.base.errors import ToolError
from tools.contract.long_output import Spill, as_displayed
from tools.contract.tool import Action, Card, Context, Outcome, Parameters, Tool
from tools.policy.effects import Execute, Need
from tools.workspace.interface import Confinement, Exit, Folders

_LONGEST_COMMAND_BYTES = 120_000  # a system takes 128 KiB in one argument
_MAX_NAMED = 20
_DENIED = re.compile(
    r"(?i)read-only file ?system|permission denied|not permitted|resource busy|unreachable|unsupported file"
    r"|unable to (?:index|stat|write|process)|no such process"
    r"|resolve host|name resolution|failed to connect|connection refused"
    r"|\b(?:ENOTFOUND|EAI_AGAIN|EROFS|EACCES)\b"  # whole words: ModuleNotFoundError holds the first
)
_WRITE_DENIED = re.compile(r"(?i)read-only file ?system|operation not permitted|\b(?:EROFS|EPERM)\b")
_SKIPPED_BY_GIT = re.compile(r"error: unable to unlink old '(.+)': ")
_NEEDS_PRIVILEGES = re.compile(r"no new privileges|snap-confine|newuidmap|fusermount|effective uid is not 0")


class RunCommand(Parameters):
    command: str
    timeout_s: PositiveFloat | None = Field(None, description="Seconds before it is stopped")
    background: bool = Field(False, description="Return at once; see the jobs tool")
    needs: Need | None = Field(None, description="Only after the sandbox has stopped it")


async def _prepare(call: RunCommand, context: Context) -> Action:
    if not call.command.strip() or "\0" in call.command:
        raise ToolError("command must not be empty or hold a NUL character.")
    cwd = context.workspace.folders.cwd

    async def run() -> Outcome:
        if len(call.command.encode()) > _LONGEST_COMMAND_BYTES:
            raise ToolError("The command is too long for the system. Write it to a file, and run that.")
        if call.background:
            return await context.jobs.start(call.command, context, call.timeout_s)

        timeout_s = timeout_of(call.timeout_s, context)
        confinement = context.clearance.confinement
        spill = Spill(context.spill_file, context.limits)
        ending = await _run_once(call.command, context, spill, timeout_s)
        if confinement and await _may_run_again(confinement, spill.text()):
            confinement.read_only.clear()
            await spill.add(b"\n[The user let it write to what was read-only, and it ran again.]\n")
            ending = await _run_once(call.command, context, spill, timeout_s)
        return outcome_of(spill.text(), ending, timeout_s, confinement, context.workspace.folders)

    card = Card(call.command, "execute", command=call.command, cwd=str(cwd))
    return Action(card, (Execute(call.command, cwd, call.needs, in_background=call.background),), run)


async def _run_once(command: str, context: Context, spill: Spill, timeout_s: float) -> Exit:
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


def timeout_of(wanted: float | None, context: Context) -> float:
    return min(wanted or context.limits.command_timeout_s, context.limits.command_max_timeout_s)


def outcome_of(
    output: str, ending: Exit, timeout_s: float | None, confinement: Confinement | None, folders: Folders
) -> Outcome:
    lines = [as_displayed(output).rstrip(), _describe(ending, timeout_s)]
    if confinement and ending.code != 0 and _DENIED.search(output):
        lines.append(
            "[It ran in a sandbox, where secrets are hidden and only the workspace and $TMPDIR are writable"
            f"{'' if confinement.network else ', with no network'}. If that stopped it, ask again with "
            'needs="network" or "unconfined". A server needs the network too, to be reached.]'
        )
    elif confinement and not confinement.writes and confinement.hides:
        lines.append("[Files that may hold secrets were hidden from it.]")
    if confinement and confinement.read_only and _DENIED.search(output):
        names = ", ".join(map(folders.name, confinement.read_only[:_MAX_NAMED]))
        lines.append(
            f"[These were read-only, because a change to them could not be undone: {names}. If one is meant, "
            'tell the user what would be lost for good, and ask again with needs="unconfined".]'
        )
    if confinement and (skipped := _SKIPPED_BY_GIT.findall(output)):
        lines.append(
            f"[Git could not replace {', '.join(skipped[:_MAX_NAMED])} in the sandbox, whatever its exit "
            "code says. What is there is the version from before: do not commit it. Finish the change with "
            'needs="unconfined".]'
        )
    lines += [f"[{reason}]" for reason in ending.refusals]
    if ending.was_watched and not confinement and _NEEDS_PRIVILEGES.search(output):
        lines.append(
            "[Its writes were watched for undo, which keeps setuid programs from gaining rights. A command "
            "that names such a program is not watched, so send it again with that name in a final comment, "
            "as in `./install.sh # sudo` or `make # snap`.]"
        )
    lines.append(describe_hazards(confinement, folders))
    return Outcome("\n".join(filter(None, lines)), ok=ending.code == 0, exit_code=ending.code)


def describe_hazards(confinement: Confinement | None, folders: Folders) -> str:
    hazards = list(confinement.hazards.items())[:20] if confinement else []
    names = [folders.name(path) + " (now ending in .unapproved)" * is_renamed for path, is_renamed in hazards]
    put_back = ", ".join(map(folders.name, confinement.put_back[:20])) if confinement else ""
    secrets = (
        f"[These may hold secrets, which are not masked where it moved them, so they are back: {put_back}]"
    )
    return secrets * bool(put_back) + (
        f"[These appeared while it ran, and could run code later: {', '.join(names)}. Tell the user. To make "
        'such a file, use write_file, or ask again with needs="unconfined".]'
    ) * bool(names)


def _describe(ending: Exit, timeout_s: float | None) -> str:
    if ending.code is None:
        return (
            f"[Timed out after {timeout_s:g} s, and stopped with all it had started. If it needs longer, "
            "raise timeout_s. If it waits for input or never ends, run it in the background.]"
        )
    line = f"[exit code {ending.code}]"
    if ending.code < 0:
        line = f"[ended by signal {-ending.code}: {signal.strsignal(-ending.code)}]"
    if ending.ended_leftovers:
        line += "\n[It left processes, which were stopped. To keep a command running, set background.]"
    return line


RUN_COMMAND = Tool(
    "run_command",
    "Run a shell command in the working folder, and get its output and exit code. Each call starts a new "
    "shell with no input and no terminal, so use non-interactive flags. Use the file tools, not this, to "
    "read, search and edit.",
    RunCommand,
    _prepare,
)
