"""Holds a session's notices back between turns, when editors would not show them."""

from collections.abc import Iterator
from contextlib import contextmanager

from agent.transcript.events import Notice
from agent.transcript.journal import Journal


class Notices:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._waiting: list[Notice] = []
        self._is_in_turn = False

    def notify(self, notice: Notice) -> None:
        if self._is_in_turn:
            self._journal.emit(notice)
        elif notice not in self._waiting:
            self._waiting.append(notice)

    @contextmanager
    def in_turn(self) -> Iterator[None]:
        """Show the notices that have waited, and show new ones at once until the block ends."""
        waiting = self._waiting
        self._waiting = []
        self._is_in_turn = True
        try:
            for notice in waiting:
                self._journal.emit(notice)
            yield
        finally:
            self._is_in_turn = False
