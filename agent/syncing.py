"""Puts what a turn did to files on the disk, before the turn is reported ended."""

import asyncio
from pathlib import Path

from agent.changes import changes_in
from agent.events import Notice
from agent.journal import Journal
from sessions.entries import Changed, Redone, Undone
from tools import durable


async def sync_changed_files(journal: Journal) -> None:
    """Commands and editors seldom wait for the disk themselves."""
    history = journal.history
    entries = [stored.entry for stored in history.open_turn() if stored.seq > history.imported]
    changes = changes_in(entry for entry in entries if isinstance(entry, Changed | Undone | Redone))
    if not changes:
        return

    paths = [Path(change.path) for change in changes]
    try:
        await asyncio.to_thread(durable.sync_all, [*paths, *(path.parent for path in paths)])
    except OSError as error:
        detail = f"The disk reported an error: {error.strerror}. Check the files that this turn changed."
        journal.emit(Notice("warning", "Some changes may not be saved", detail))
