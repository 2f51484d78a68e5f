"""The watchers of a shared session: the front ends that have it open."""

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
class TurnStatus:
    """Tells a watcher that a turn has begun or ended."""

    key: str  # It is the key of the turn's prompt.
    is_own: bool = False  # The watcher that is told has sent that prompt.
    ending: TurnEnded | None = None  # It is None while the turn runs.
    has_rewound: bool = False  # The turn undid others, so what the watcher shows is no longer the history.
    summary: TurnSummary | None = None


@dataclass(eq=False)
class Watcher:
    frontend: Frontend
    on_turn_status: Callable[[TurnStatus], None]
    accepts_free_text: bool  # It can ask its user a question that has no options.
    on_cost_changed: Callable[[], None]  # It is called when the session's cost may have changed.
    backlog: list[Event | TurnStatus] | None = None  # While the past is replayed to it, new events wait here.
    is_ready: bool = False  # It knows that the session is open, and so can be sent requests about it.

    def deliver(self, update: Event | TurnStatus) -> None:
        if self.backlog is not None:
            self.backlog.append(update)
        elif isinstance(update, TurnStatus):
            self.on_turn_status(update)
        else:
            self.frontend.listener.show(update)


class Watchers:
    """It also serves as the session's `Buffers`, by passing each call on to an editor among the watchers."""

    def __init__(self) -> None:
        self.present: list[Watcher] = []
        self.prompter: Watcher | None = None  # It sent the running turn's prompt, and may have left since.

    @property
    def can_read(self) -> bool:
        editor = self._best_editor()
        return editor is not None and editor.can_read

    @property
    def can_write(self) -> bool:
        editor = self._best_editor()
        return editor is not None and editor.can_write

    def keeps_form(self, path: Path, text: str) -> bool:
        editor = self._best_editor()
        return editor is not None and editor.keeps_form(path, text)

    async def read(self, path: Path) -> str | None:
        """The file's text in an editor, or None if no editor has it or the editor has gone."""
        editor = self._best_editor()
        if editor is None:
            return None
        try:
            return await editor.read(path)
        except asyncio.CancelledError:
            if is_current_task_cancelled():
                raise
            return None

    async def write(self, path: Path, text: str) -> None:
        """Write the file through an editor. Raises ToolError if the editor has gone."""
        try:
            if editor := self._best_editor():
                await editor.write(path, text)
                return
        except asyncio.CancelledError:
            if is_current_task_cancelled():
                raise
        raise ToolError(f"The editor closed while it was to write {path}. Read the file again.")

    def _best_editor(self) -> Buffers | None:
        """The prompter's buffers, or else those of any other watcher that has some."""
        prompter_first = sorted(self.present, key=lambda watcher: watcher is not self.prompter)
        for watcher in prompter_first:
            buffers = watcher.frontend.buffers
            if watcher.is_ready and buffers and (buffers.can_read or buffers.can_write):
                return buffers
        return None


def is_current_task_cancelled() -> bool:
    """Tells a real cancel from the CancelledError that a front end raises because its client has gone."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
