"""Moves the session's head, and has the files follow. The plan is stored before any file is touched."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agent.changes import to_entries
from agent.errors import BadRequestError
from agent.journal import Journal
from agent.markdown import bullets
from agent.toolbox import Toolbox
from agent.undo.report import describe_restoration
from sessions.chain import Stored
from sessions.entries import Changed, Note, Planned, Redone, Undone
from tools.cancellation import uninterrupted
from tools.checkpoints.changes import Change, blobs_of
from tools.checkpoints.restore import Restoration
from tools.missing_folders import describe_missing_folder

_MAX_NAMED_TO_MODEL = 30


@dataclass
class Move:
    parent: int  # the entry from which the session goes on
    entry: Undone | Redone  # its changes are filled in once they are planned
    calls: list[list[Change]] = field(default_factory=list)  # to take back: each call's changes, in order
    gaps: list[str] = field(default_factory=list)  # what is known not to be covered
    spared: dict[str, str] = field(default_factory=dict)  # paths to leave as they are, and why


async def make_move(journal: Journal, toolbox: Toolbox, move: Move) -> list[str]:
    """Returns the sections of a report."""
    checkpoints = toolbox.checkpoints
    if not move.calls:
        await _record(journal, move, move.entry)
        return await conclude(journal, toolbox, None, move.gaps)
    paths = (Path(change.path) for call in move.calls for change in call)
    if missing := await describe_missing_folder(toolbox.workspace, paths):
        raise BadRequestError(f"Nothing was changed, since {missing}. Put it back, and try again.")
    if obstacle := await checkpoints.obstacle():
        await _record(journal, move, move.entry)
        return await conclude(journal, toolbox, None, [*move.gaps, f"No file was touched: {obstacle}"])

    async def carry_out(restoration: Restoration) -> None:
        entry = move.entry.model_copy(update={"changes": to_entries(restoration.changes)})
        await _record(journal, move, entry)
        await restoration.carry_out()
        unmade = [change.reversed() for change in restoration.changes if change.path in restoration.spared]
        if unmade:
            await journal.record(Changed(call_id="", changes=to_entries(unmade)))

    async with checkpoints.using() as store:
        max_bytes = checkpoints.limits.checkpoint_file_bytes
        restoration = Restoration(store, toolbox.workspace, toolbox.documents, max_bytes)
        restoration.spared |= move.spared
        await restoration.plan(move.calls)
        await asyncio.to_thread(store.hold, journal.session_id, blobs_of(restoration.changes))
        await uninterrupted(carry_out(restoration))
    return await conclude(journal, toolbox, restoration, move.gaps)


async def conclude(
    journal: Journal, toolbox: Toolbox, restoration: Restoration | None, gaps: list[str]
) -> list[str]:
    """Tell the model which files could not follow, and return the sections of the user's report."""
    toolbox.documents.forget_seen()
    sections, spared = list[str](), list[str]()
    if restoration:
        sections = await asyncio.to_thread(describe_restoration, restoration)
        spared = [*restoration.spared, *restoration.partly]

    if spared or gaps:
        folders = toolbox.workspace.folders
        names = ", ".join(folders.name(Path(path)) for path in spared[:_MAX_NAMED_TO_MODEL])
        text = "The user moved this conversation to another point, and not every file could follow."
        await journal.record(Note(text=f"{text} These may differ from what you expect: {names or 'any'}"))

    sections.append(bullets("Not covered:", gaps))
    return [section for section in sections if section]


async def _record(journal: Journal, move: Move, entry: Undone | Redone) -> None:
    history = journal.history
    plan = _plan_in(history.branch_to(move.parent))
    replanned = [] if plan == _plan_in(history.branch) else [plan]
    await journal.record(entry, *replanned, parent=move.parent)


def _plan_in(branch: Sequence[Stored]) -> Planned:
    plans = (stored.entry for stored in reversed(branch) if isinstance(stored.entry, Planned))
    return next(plans, Planned(steps=()))
