"""Tells the model how a command ended."""

import re
import signal

from tools.contract.long_output import strip_terminal_codes
from tools.contract.outcome import ToolOutcome
from tools.workspace.folders import Folders
from tools.workspace.interface import CommandExit, Confinement

_MAX_NAMED = 20


_DENIED = re.compile(
    r"(?i)read-only file ?system|permission denied|not permitted|resource busy|unreachable|unsupported file"
    r"|unable to (?:index|stat|write|process)|no such process"
    r"|resolve host|name resolution|failed to connect|connection refused"
    r"|\b(?:ENOTFOUND|EAI_AGAIN|EROFS|EACCES)\b"  # whole words: ModuleNotFoundError holds the first
)


_SKIPPED_BY_GIT = re.compile(r"error: unable to unlink old '(.+)': ")


_NEEDS_PRIVILEGES = re.compile(r"no new privileges|snap-confine|newuidmap|fusermount|effective uid is not 0")


def command_outcome(
    output: str,
    ending: CommandExit,
    timeout_s: float | None,
    confinement: Confinement | None,
    folders: Folders,
) -> ToolOutcome:
    lines = [strip_terminal_codes(output).rstrip(), _describe(ending, timeout_s)]
    if confinement and ending.code != 0 and _DENIED.search(output):
        lines.append(
            "[It ran in a sandbox, where secrets are hidden and only the workspace and $TMPDIR are writable"
            f"{'' if confinement.network else ', with no network'}. If that stopped it, ask again with "
            'needs="network" or "unconfined". A server needs the network too, to be reached.]'
        )
    elif confinement and not confinement.can_write and confinement.hides_secrets:
        lines.append("[Files that may hold secrets were hidden from it.]")
    if confinement and confinement.read_only and _DENIED.search(output):
        names = ", ".join(map(folders.display_name, confinement.read_only[:_MAX_NAMED]))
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
    return ToolOutcome("\n".join(filter(None, lines)), ok=ending.code == 0, exit_code=ending.code)


def describe_hazards(confinement: Confinement | None, folders: Folders) -> str:
    hazards = list(confinement.hazards.items())[:20] if confinement else []
    names = [
        folders.display_name(path) + " (now ending in .unapproved)" * is_renamed
        for path, is_renamed in hazards
    ]
    put_back = ", ".join(map(folders.display_name, confinement.restored_secrets[:20])) if confinement else ""
    secrets = (
        f"[These may hold secrets, which are not masked where it moved them, so they are back: {put_back}]"
    )
    return secrets * bool(put_back) + (
        f"[These appeared while it ran, and could run code later: {', '.join(names)}. Tell the user. To make "
        'such a file, use write_file, or ask again with needs="unconfined".]'
    ) * bool(names)


def _describe(ending: CommandExit, timeout_s: float | None) -> str:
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
