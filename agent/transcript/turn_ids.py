"""Tells front ends the id by which an undo button can name each turn."""

from agent.transcript.events import TurnUndoable
from agent.transcript.undoable_turns import TurnEntries, did_anything, turn_id
from sessions.ledger.entries import TurnEnded
from sessions.ledger.hash_chain import StoredEntry


class TurnIds:
    """Follows a session's entries, in order, and gives an event after each turn that can be undone."""

    def __init__(self) -> None:
        self._turn: TurnEntries = []

    def events_after(self, stored: StoredEntry) -> list[TurnUndoable]:
        self._turn.append(stored)
        if not isinstance(stored.entry, TurnEnded):
            return []
        turn = self._turn
        self._turn = []
        return [TurnUndoable(turn_id(turn))] if did_anything(turn) else []
