"""Finishes the undo of a session that nobody has opened again, before another works on its files."""

import asyncio
import logging
from typing import TYPE_CHECKING

from agent.base.errors import EXPECTED
from agent.transcript.events import Notice
from agent.transcript.narrator import answer_in
from sessions.ledger.errors import UnknownSessionError
from tools.checkpoints.store import unfinished_undos

if TYPE_CHECKING:
    from agent.session.session import Session

log = logging.getLogger(__name__)


async def finish_others_moves(session: "Session") -> None:
    """`session` has just been made or opened, and is told what was done."""
    stores = session.toolbox.project.home.checkpoints
    store, session_ids = await asyncio.to_thread(
        unfinished_undos.marked_sessions, stores, session.options.cwd
    )
    for session_id in session_ids:
        try:
            if session_id != session.id and await _finish(session, session_id):
                await asyncio.to_thread(unfinished_undos.unmark, store, session_id)
        except EXPECTED as error:  # the other session's trouble must not keep this one from opening
            log.warning("The undo in session %s was not finished: %s", session_id, error)
            session.tell(Notice("warning", f"An undo in session {session_id} is unfinished", str(error)))


async def _finish(session: "Session", other_id: str) -> bool:
    """False if a living process is still at it."""
    try:
        record = await session.outfitter.ledger.get(other_id)
    except UnknownSessionError:
        return True

    other = type(session)(record, session.config.loaded, session.frontend, session.outfitter)
    try:
        await other.journal.catch_up()
        start = other.journal.history.head
        if not other.journal.history.open_turn():
            return True
        await other.restore()
    finally:
        await other.close()

    history = other.journal.history
    if history.open_turn():
        return False
    answer = answer_in(stored.entry for stored in history.stored[start:])
    session.tell(Notice("warning", f"Session {other_id} had stopped while it restored files here", answer))
    return True
