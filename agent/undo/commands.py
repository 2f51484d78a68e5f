"""What an undo does about commands: it stops those in the background, and asks about files in doubt."""

import uuid
from collections.abc import Sequence
from pathlib import Path

from agent.changes import unsure_changes_in
from agent.door import Approval, Approver
from agent.events import CallEnded, CallShown
from agent.journal import Journal
from agent.markdown import bullets, code
from agent.toolbox import Toolbox
from sessions.chain import Stored
from sessions.entries import Announced, Changed, Result
from sessions.values import Card, ToolCall, unescape_path
from tools.workspace import Folders

_MAX_LISTED = 200
_QUESTION = (
    "These changed while a command was running, and Talaria cannot tell whether the command or you changed "
    "them. Allow this to take them back too, or reject it to leave them as they are and undo the rest."
)
_MAY_BE_YOURS = "it changed while a command ran, and may hold work of yours"


async def stop_background_commands(toolbox: Toolbox, turns: Sequence[Stored]) -> tuple[str, list[str]]:
    """Stop those that `turns` started, and store their changes.

    Returns a section of the report, and a gap for each one that could not be stopped.
    """
    titles = {
        each.entry.call_id: each.entry.card.title for each in turns if isinstance(each.entry, Announced)
    }
    stopped = await toolbox.jobs.stop_calls(titles)
    unstopped = await toolbox.leftovers.stop(titles)
    await toolbox.leftovers.collect()

    gaps = [f"{code(titles[call_id])}: another Talaria process is still running it" for call_id in unstopped]
    return bullets("Stopped:", [code(titles[call_id]) for call_id in stopped]), gaps


async def files_to_spare(
    entries: Sequence[Changed], journal: Journal, approver: Approver, folders: Folders
) -> dict[str, str]:
    """Ask once about all the files that may be the user's. Returns those to leave, each with the reason."""
    paths = sorted({change.path for change in unsure_changes_in(entries)})
    if not paths:
        return {}

    call = ToolCall(id=f"undo-{uuid.uuid4().hex[:12]}", name="undo", arguments="{}")
    names = "\n".join(folders.name(Path(path)) for path in paths)
    card = Card(title="Take back these files too?", code=names)
    journal.emit(CallShown(call, card))
    outcome = "Not answered."
    try:
        decision = await approver.approve(Approval(call.id, card, _QUESTION, "", is_optional=True))
        is_allowed = decision.choice in ("once", "always")
        outcome = "They are taken back too." if is_allowed else "They are left as they are."
    finally:
        journal.emit(CallEnded(Result(call_id=call.id, status="done", text=outcome)))
    return {} if is_allowed else dict.fromkeys(paths, _MAY_BE_YOURS)


def describe_others(entries: Sequence[Changed], folders: Folders) -> str:
    """Outside the sandbox a command can have a daemon write for it, so the user is told what else changed."""
    own = {change.path for entry in entries for change in (*entry.changes, *entry.unsure)}
    paths = sorted({path for entry in entries for path in entry.others} - own)
    names = [code(folders.name(Path(unescape_path(path)))) for path in paths]
    return bullets("Left alone, as you or another program changed them meanwhile:", names, most=_MAX_LISTED)
