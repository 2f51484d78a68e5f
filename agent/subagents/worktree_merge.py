"""Brings a subagent's changes from its worktree into the workspace, as one call that the gate judges."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from agent.runtime.tool_calls.runner import ToolCallRunner
from agent.runtime.toolbox.toolbox import Toolbox
from agent.transcript.changes.entries import to_stored_changes
from agent.transcript.journal import Journal
from sessions.ledger.entries import Changed, Delegated, Result
from tools.base import durable_writes
from tools.base.cancellation import uninterrupted
from tools.base.encoding_detection import decode_text
from tools.base.errors import ToolError
from tools.builtin.save_action import diff_for_card
from tools.checkpoints.changes import FileChange, FileVersion, blobs_of
from tools.checkpoints.restore.restore import Restoration
from tools.checkpoints.store.shadow_store import ShadowStore
from tools.checkpoints.worktrees.merge_back import export_files
from tools.checkpoints.worktrees.patch import build_patch, fits_in_patch
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import FileDiff, FileLocation, ToolAction, ToolCard, ToolContext
from tools.policy.effects import Write

_MOST_SHOWN = 200  # files


Merger = Callable[[Delegated, list[FileChange]], Awaitable[Result]]


def merger(calls: ToolCallRunner, journal: Journal) -> Merger:
    return lambda start, changes: calls.run_internal_call(
        start.call_id, "merge", partial(_prepare, start.name, changes, journal)
    )


async def _prepare(
    name: str, changes: list[FileChange], journal: Journal, context: ToolContext
) -> ToolAction:
    """It fails unless every change goes in. Those that can, do."""
    checkpoints, folders = context.checkpoints, context.workspace.folders
    async with checkpoints.use_store() as store:
        # To make a change is to take back its reverse, and that already spares everyone else's edits.
        merge = Restoration(store, context.workspace, context.documents, context.limits.checkpoint_file_bytes)
        await merge.plan([[change.reversed() for change in changes]])
        await asyncio.to_thread(store.hold, checkpoints.session_id, blobs_of(merge.changes), is_edit=True)
        await asyncio.to_thread(checkpoints.hold_changes, store, merge.changes)
        files = [c for c in merge.changes if _is_file(c.before) or _is_file(c.after)]
        diffs = await asyncio.to_thread(lambda: tuple(_diff(store, change) for change in files[:_MOST_SHOWN]))

    def conflicts() -> str:
        reasons = {**merge.spared, **merge.partly_restored}
        return "; ".join(
            f"{folders.display_name(Path(path))} ({why})" for path, why in list(reasons.items())[:50]
        )

    async def carry_out() -> None:
        await journal.record(Changed(call_id=context.call_id, changes=to_stored_changes(merge.changes)))
        await merge.carry_out()
        if unmade := [change.reversed() for change in merge.changes if change.path in merge.spared]:
            await journal.record(Changed(call_id=context.call_id, changes=to_stored_changes(unmade)))

    async def run() -> ToolOutcome:
        async with checkpoints.use_store():
            await uninterrupted(carry_out())
        if conflicts():
            return ToolOutcome(
                f"Merged, but for a conflict, where nothing was overwritten: {conflicts()}.", ok=False
            )
        return ToolOutcome("Merged.", display="")

    if conflicts() and not merge.changes:
        raise ToolError(f"Not merged, because of a conflict: {conflicts()}.")
    title = f"Merge {name}'s changes to {len(files)} file{'s' * (len(files) != 1)}"
    card = ToolCard(title, "edit", tuple(FileLocation(change.path) for change in files[:_MOST_SHOWN]), diffs)
    return ToolAction(card, tuple(Write(Path(change.path)) for change in merge.changes), run)


async def save_patch(
    changes: list[FileChange], worktree: Path, cwd: Path, toolbox: Toolbox
) -> tuple[Path, Path | None]:
    """So that work which was not merged is not lost. Returns the patch, and any folder of large files."""
    path = toolbox.output_folder / f"{uuid.uuid4().hex[:12]}.diff"
    folder = path.with_suffix(".files")

    def write(store: ShadowStore) -> bool:
        small, large = list[FileChange](), list[FileChange]()
        for change in changes:
            fits = fits_in_patch(change, store, toolbox.checkpoints.limits.checkpoint_file_bytes)
            (small if fits else large).append(change)

        durable_writes.write_file(path, build_patch(small, cwd, store))
        return export_files(large, worktree, cwd, store, folder)

    async with toolbox.checkpoints.use_store() as store:
        has_large_files = await asyncio.to_thread(write, store)
    return path, folder if has_large_files else None


async def save_build_output(changes: list[FileChange], worktree: Path, cwd: Path, toolbox: Toolbox) -> Path:
    """A folder that is named like build output may hold a report, or something else of worth."""
    folder = toolbox.output_folder / f"{uuid.uuid4().hex[:12]}.files"
    async with toolbox.checkpoints.use_store() as store:
        await asyncio.to_thread(export_files, changes, worktree, cwd, store, folder)
    return folder


def _is_file(version: FileVersion | None) -> bool:
    return version is not None and version.kind != "folder"


def _diff(store: ShadowStore, change: FileChange) -> FileDiff:
    old, new = _texts(store, change)
    return FileDiff(change.path, old, None) if new is None else diff_for_card(change.path, old, new)


def _texts(store: ShadowStore, change: FileChange) -> tuple[str | None, str | None]:
    def text_of(version: FileVersion | None) -> str | None:
        if version is None or version.kind == "folder":
            return None
        data = store.get(version.blob) if version.blob else None
        text = None if data is None else decode_text(data)
        if version.kind == "link":
            return f"[a link to {text}]\n"
        return f"[binary or too large: {version.blob or 'no copy is kept'}]\n" if text is None else text

    return text_of(change.before), text_of(change.after)
