"""Finds the changes to repositories that belong to some turns."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from agent.commands.undo.git_report import describe_state_change
from agent.runtime.toolbox.toolbox import Toolbox
from agent.transcript.journal import Journal
from agent.transcript.undoable_turns import entries_made_here
from sessions.ledger.entries import Delegated, GitChanged, Started
from sessions.ledger.hash_chain import StoredEntry
from sessions.ledger.values import GitChange
from tools.checkpoints.git.repository import GitError
from tools.checkpoints.git.state import load_state
from tools.checkpoints.session_checkpoints import Checkpoints
from tools.checkpoints.store.shadow_store import ShadowStore


async def git_changes_of(
    journal: Journal, toolbox: Toolbox, turn_entries: Sequence[StoredEntry]
) -> list[GitChange]:
    """The changes that the calls in some turns made to repositories in this workspace, oldest first.

    Later turns are searched too, since a background command's changes may be stored after its own turn.
    """
    await toolbox.git.record_background_changes()
    call_ids = {
        stored.entry.call_id for stored in turn_entries if isinstance(stored.entry, Started | Delegated)
    }
    seqs_made_here = entries_made_here(journal.history, toolbox.workspace.folders.roots)

    changes: list[GitChange] = []
    for stored in journal.history.stored[turn_entries[0].seq :]:
        entry = stored.entry
        if isinstance(entry, GitChanged) and entry.call_id in call_ids and stored.seq in seqs_made_here:
            changes += entry.changes
    return changes


async def describe_unsure_git_changes(changes: Sequence[GitChange], checkpoints: Checkpoints) -> list[str]:
    """Say, in lines of Markdown, what it would do to take back the changes that may be the user's."""
    unsure = [change for change in changes if change.after and not change.is_certain]
    if not unsure or await checkpoints.unavailable_reason():
        return []

    def describe(store: ShadowStore) -> list[str]:
        lines = []
        for change in reversed(unsure):
            with suppress(GitError):  # A state that is no longer stored cannot be taken back.
                before = load_state(store, change.before)
                after = load_state(store, change.after)
                # Editors rewrite the index all the time, so that alone is not worth a question.
                lines += describe_state_change(replace(after, index=before.index), before)
        return lines

    async with checkpoints.use_store() as store:
        return await asyncio.to_thread(describe, store)
