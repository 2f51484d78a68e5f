"""What some turns did to files, as the Markdown that /diff shows."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from agent.base.markdown import bullets, code, fenced
from agent.transcript.changes.entries import (
    change_entries_of,
    changes_in,
    describe_unknown_changes,
    unsure_changes_in,
)
from agent.transcript.history import History
from sessions.ledger.hash_chain import StoredEntry
from tools.base.diffs import unified_diff
from tools.base.encoding_detection import decode_text
from tools.checkpoints.changes import PathChange, PathVersion, changes_by_path
from tools.checkpoints.session_checkpoints import Checkpoints
from tools.checkpoints.store.shadow_store import ShadowStore
from tools.workspace.folders import Folders

_MOST_DIFF_LINES = 400  # of one file


_MOST_DIFF_CHARS = 200_000  # in all


async def describe_changes(
    turns: Sequence[StoredEntry], history: History, checkpoints: Checkpoints, folders: Folders
) -> str:
    """What `turns` did to files, as Markdown. What the user did meanwhile is left out."""
    changed = list(change_entries_of(turns, history).values())
    steps = changes_by_path(changes_in(changed))
    changes = [change for each in steps.values() for change in each]
    sections = []
    if changes and (obstacle := await checkpoints.unavailable_reason()):
        return f"The changes cannot be shown: {obstacle}."
    if changes:
        async with checkpoints.use_store() as store:
            sections = await asyncio.to_thread(_diffs, changes, store, folders)
    if unsure := sorted({change.path for change in unsure_changes_in(changed)}):
        names = [code(folders.display_name(Path(path))) for path in unsure]
        sections.append(bullets("Changed while a command ran, by it or by you:", names))
    if gaps := describe_unknown_changes(turns, changed):
        sections.append(bullets("What these changed is not known:", gaps))
    return "\n\n".join(sections) or "No file was changed."


def _diffs(changes: list[PathChange], store: ShadowStore, folders: Folders) -> list[str]:
    sections, room = list[str](), _MOST_DIFF_CHARS
    for done, change in enumerate(changes):
        if room < 0:
            rest = [code(folders.display_name(Path(change.path))) for change in changes[done:]]
            return [*sections, bullets("Also changed:", rest)]
        verb = "Created" if change.before is None else "Deleted" if change.after is None else "Changed"
        sections.append(f"{verb} {code(folders.display_name(Path(change.path)))}{_difference(change, store)}")
        room -= len(sections[-1]) + 100
    return sections


def _difference(change: PathChange, store: ShadowStore) -> str:
    before, after = change.before, change.after
    versions = [version for version in (before, after) if version]
    if (
        before
        and after
        and before.mode
        and after.mode
        and before == PathVersion(after.kind, after.blob, before.mode)
    ):
        return f": permissions {before.mode:o} to {after.mode:o}"
    if kinds := {version.kind for version in versions} - {"file"}:
        return f" ({', '.join(sorted(kinds)).replace('ignored', 'ignored folder')})"
    old, new = (
        b"" if each is None else store.get(each.blob) if each.blob else None for each in (before, after)
    )
    if old is None or new is None:
        return " (no copy is kept)"
    old_text, new_text = decode_text(old), decode_text(new)
    if old_text is None or new_text is None:
        return " (binary)"
    if old_text == new_text:
        return " (encoding or line endings)" if before and after else ""
    return "\n" + fenced(unified_diff(old_text, new_text, max_lines=_MOST_DIFF_LINES), "diff")
