"""Puts what a turn did to files on the disk, before the turn is reported ended."""

import asyncio
from pathlib import Path

from agent.transcript.changes.entries import changes_in
from agent.transcript.events import Notice
from agent.transcript.journal import Journal
from sessions.ledger.entries import Announced, Changed, Redone, Undone
from tools.base import durable_writes


async def sync_changed_files(journal: Journal) -> None:
    """Flush the files that the turn's edits and undos changed.

    An editor's save may not wait for the disk. A command's files were synced when it ended.
    """
    history = journal.history
    entries = [stored.entry for stored in history.open_turn() if stored.seq > history.imported]
    commands = {entry.call_id for entry in entries if isinstance(entry, Announced) and entry.card.command}
    edits = [entry for entry in entries if isinstance(entry, Changed) and entry.call_id not in commands]
    changes = changes_in([*edits, *(entry for entry in entries if isinstance(entry, Undone | Redone))])
    if not changes:
        return

    paths = [Path(change.path) for change in changes]
    try:
        await asyncio.to_thread(durable_writes.sync_with_folders, paths)
    except OSError as error:
        detail = f"The disk reported an error: {error.strerror}. Check the files that this turn changed."
        journal.emit(Notice("warning", "Some changes may not be saved", detail))
