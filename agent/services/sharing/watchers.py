"""The front doors that have a session open, and the editors among them as its buffers."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from agent.transcript.changes.turn_summary import TurnSummary
from agent.transcript.events import Event
from agent.transcript.frontend import Frontend
from sessions.ledger.entries import TurnEnded
from tools.base.errors import ToolError
from tools.workspace.interface import Buffers


@dataclass(frozen=True)
class TurnNews:
    key: str  # of its prompt
    is_own: bool  # the watcher that is told has sent that
    ending: TurnEnded | None = None  # None while it runs
    has_rewound: bool = False  # so that what the watcher shows is no longer the history
    summary: TurnSummary | None = None


@dataclass(eq=False)
class Watcher:
    door: Frontend
    hear: Callable[[TurnNews], None]
    takes_open_questions: bool  # and not only those with options
    count_cost: Callable[[], None]  # called when the session's cost may have changed
    waiting: list[Event | TurnNews] | None = None  # what has happened while it is still being told the past
    is_welcome: bool = False  # it knows that the session is open, and so can be asked about it

    def tell(self, news: Event | TurnNews) -> None:
        if self.waiting is not None:
            self.waiting.append(news)
        elif isinstance(news, TurnNews):
            self.hear(news)
        else:
            self.door.listener.show(news)


class Watchers:
    """As `Buffers`, it is the prompter's editor, or else any that is there, or else none."""

    def __init__(self) -> None:
        self.present: list[Watcher] = []
        self.prompter: Watcher | None = None  # of the running turn. It may have left

    @property
    def can_read(self) -> bool:
        return (editor := self._editor()) is not None and editor.can_read

    @property
    def can_write(self) -> bool:
        return (editor := self._editor()) is not None and editor.can_write

    def keeps_form(self, path: Path, text: str) -> bool:
        return (editor := self._editor()) is not None and editor.keeps_form(path, text)

    async def read(self, path: Path) -> str | None:
        try:
            return await editor.read(path) if (editor := self._editor()) else None
        except asyncio.CancelledError:
            if is_being_cancelled():
                raise
            return None  # it has gone, and the disk is all there is

    async def write(self, path: Path, text: str) -> None:
        try:
            if editor := self._editor():
                return await editor.write(path, text)
        except asyncio.CancelledError:
            if is_being_cancelled():
                raise
        raise ToolError(f"The editor closed while it was to write {path}. Read the file again.")

    def _editor(self) -> Buffers | None:
        ranked = sorted(self.present, key=lambda watcher: watcher is not self.prompter)
        offered = (watcher.door.buffers for watcher in ranked if watcher.is_welcome)
        return next((each for each in offered if each and (each.can_read or each.can_write)), None)


def is_being_cancelled() -> bool:
    """As against a front door that raises CancelledError because it has gone."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
