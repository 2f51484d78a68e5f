"""Moves the session's head, and has the files follow. The plan is stored before any file is touched."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agent.base.errors import BadRequestError
from agent.base.markdown import bullet_list
from agent.commands.undo.file_report import describe_restoration
from agent.commands.undo.git_report import describe_git
from agent.commands.undo.git_restoration import GitRestoration
from agent.runtime.toolbox.toolbox import Toolbox
from agent.transcript.changes.entries import to_stored_changes
from agent.transcript.journal import Journal
from sessions.ledger.entries import Changed, Note, Planned, Redone, Undone
from sessions.ledger.hash_chain import StoredEntry
from sessions.ledger.values import GitChange
from tools.base.cancellation import uninterrupted
from tools.checkpoints.changes import FileChange, blobs_of
from tools.checkpoints.git.repository_damage import pruned_objects
from tools.checkpoints.restore.restore import Restoration
from tools.checkpoints.store import unfinished_undos
from tools.documents.documents import Documents
from tools.workspace.missing_folders import describe_missing_folder

_MAX_NAMED_TO_MODEL = 30


@dataclass
class Move:
    parent: int  # the entry from which the session goes on
    entry: Undone | Redone  # its changes are filled in once they are planned
    calls: list[list[FileChange]] = field(default_factory=list)  # to take back: each call's changes, in order
    gaps: list[str] = field(default_factory=list)  # what is known not to be covered
    spared: dict[str, str] = field(default_factory=dict)  # paths to leave as they are, and why
    git_changes: list[GitChange] = field(default_factory=list)  # to take back, in order


@dataclass(frozen=True)
class MovePlan:
    files: Restoration
    git: GitRestoration

    async def carry_out(self) -> None:
        """Git goes first, since it is quick, and files must not follow where it fails."""
        await asyncio.to_thread(self.git.carry_out)
        if self.git.failed:
            stuck = [change.path for change in self.files.changes if self.git.must_stay(change.path)]
            self.files.spared |= dict.fromkeys(stuck, "git failed")
        await self.files.carry_out()
        await asyncio.to_thread(unfinished_undos.unmark, self.git.store, self.git.session_id)


async def make_move(journal: Journal, toolbox: Toolbox, move: Move) -> list[str]:
    """Returns the sections of a report. If it raises GitInTheWayError, nothing has been changed."""
    checkpoints = toolbox.checkpoints
    if not move.calls and not move.git_changes:
        await _record(journal, move, move.entry)
        return await conclude(journal, toolbox, None, move.gaps)
    paths = (Path(change.path) for call in move.calls for change in call)
    if missing := await describe_missing_folder(toolbox.workspace, paths):
        raise BadRequestError(f"Nothing was changed, since {missing}. Put it back, and try again.")
    if obstacle := await checkpoints.unavailable_reason():
        await _record(journal, move, move.entry)
        return await conclude(journal, toolbox, None, [*move.gaps, f"No file was touched: {obstacle}"])

    async def carry_out(plan: MovePlan, entry: Undone | Redone) -> None:
        await asyncio.to_thread(unfinished_undos.mark, plan.git.store, journal.session_id)
        await _record(journal, move, entry)
        await plan.carry_out()
        unmade = [change.reversed() for change in plan.files.changes if change.path in plan.files.spared]
        if unmade:
            await journal.record(Changed(call_id="", changes=to_stored_changes(unmade)))

    async with checkpoints.use_store() as store:
        git = GitRestoration(store, journal.session_id, toolbox.workspace.folders)
        plan = await plan_move(toolbox, toolbox.documents, git, move.calls, move.git_changes, move.spared)
        planned = {
            "changes": to_stored_changes(plan.files.changes),
            "repositories": await asyncio.to_thread(git.save),
        }
        await uninterrupted(carry_out(plan, move.entry.model_copy(update=planned)))
    return await conclude(journal, toolbox, plan, move.gaps)


async def plan_move(
    toolbox: Toolbox,
    documents: Documents,
    git: GitRestoration,
    calls: list[list[FileChange]],
    git_changes: Sequence[GitChange],
    spared: dict[str, str],
) -> MovePlan:
    """A repository and its files go back together or not at all.

    It changes only the store, and puts back git's pruned objects: they do no harm, and the plan needs them.
    """
    max_bytes = toolbox.checkpoints.limits.checkpoint_file_bytes
    if pruned := pruned_objects([change for call in calls for change in call]):
        objects = Restoration(git.store, toolbox.workspace, documents, max_bytes, spared=dict(spared))
        await objects.plan([pruned])
        await objects.carry_out()

    await asyncio.to_thread(git.plan, git_changes, calls)
    while True:
        files = Restoration(git.store, toolbox.workspace, documents, max_bytes)
        files.spared |= {path: reason for path, reason in spared.items() if not git.must_stay(path)}
        await files.plan(await asyncio.to_thread(git.files_to_take_back, calls))
        if git.is_resumed or not await asyncio.to_thread(
            git.spare_files, [*files.spared, *files.partly_restored]
        ):
            break
    await asyncio.to_thread(git.store.hold, git.session_id, blobs_of(files.changes))
    return MovePlan(files, git)


async def conclude(journal: Journal, toolbox: Toolbox, plan: MovePlan | None, gaps: list[str]) -> list[str]:
    """Tell the model which files could not follow, and return the sections of the user's report."""
    toolbox.documents.forget_seen()
    sections, spared = list[str](), list[str]()
    if plan:
        sections = [*describe_git(plan.git), *await asyncio.to_thread(describe_restoration, plan.files)]
        spared = [*plan.files.spared, *plan.files.partly_restored, *map(str, plan.git.untouched)]

    if spared or gaps:
        folders = toolbox.workspace.folders
        names = ", ".join(folders.display_name(Path(path)) for path in spared[:_MAX_NAMED_TO_MODEL])
        text = "The user moved this conversation to another point, and not every file could follow."
        await journal.record(Note(text=f"{text} These may differ from what you expect: {names or 'any'}"))

    sections.append(bullet_list("Not covered:", gaps))
    return [section for section in sections if section]


async def _record(journal: Journal, move: Move, entry: Undone | Redone) -> None:
    history = journal.history
    plan = _plan_in(history.branch_to(move.parent))
    replanned = [] if plan == _plan_in(history.branch) else [plan]
    await journal.record(entry, *replanned, parent=move.parent)


def _plan_in(branch: Sequence[StoredEntry]) -> Planned:
    plans = (stored.entry for stored in reversed(branch) if isinstance(stored.entry, Planned))
    return next(plans, Planned(steps=()))
