"""Tells the model when a file that it has read is changed by the user, a command or a subagent."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from agent.feature import Feature, Seat
from sessions.entries import Announced, Cleared, Note, Prompt, Result, TurnEnded
from tools.backends import disk

_MOST_NAMED = 30


class OutsideChanges(Feature):
    def __init__(self, seat: Seat) -> None:
        super().__init__(seat)
        self._has_looked = False
        self._is_first_step = False

    def for_subagent(self, seat: Seat) -> Feature:
        return OutsideChanges(seat)

    async def turn_began(self, prompt: Prompt) -> None:
        self._is_first_step = True

    async def news(self) -> Sequence[Note]:
        toolbox, lines = self.seat.toolbox, list[str]()
        is_due = toolbox.workspace.is_local or self._is_first_step  # a remote look takes a round trip a file
        changes = await toolbox.documents.changes_since_seen() if is_due else {}
        if toolbox.workspace.is_local and not self._has_looked:
            changes = await self._while_closed() | changes
        self._has_looked, self._is_first_step = True, False
        for path, exists in list(changes.items())[:_MOST_NAMED]:
            lines.append(f"- {toolbox.workspace.folders.name(path)}" + " (deleted)" * (not exists))
        lines += [f"and {len(changes) - _MOST_NAMED:,} more"] * (len(changes) > _MOST_NAMED)
        lead = "These files have changed since you read them. Read one again before you rely on it:"
        return [Note(text="\n".join([lead, *lines]))] if lines else []

    async def _while_closed(self) -> dict[Path, bool]:
        """Another process knew what the model had seen, so this goes by the time that its last turn ended."""
        touched, cards, ended = dict[Path, None](), dict[str, Announced](), ""
        for stored in self.seat.journal.history.branch:
            match entry := stored.entry:
                case Announced() if entry.card.kind in ("read", "edit", "delete"):
                    cards[entry.call_id] = entry
                case Result(status="done") if announced := cards.get(entry.call_id):
                    for path in (Path(place.path) for place in announced.card.locations):
                        touched[path] = None
                        if announced.card.kind == "delete":
                            del touched[path]
                case Cleared():
                    touched.clear()
                case TurnEnded():
                    ended = stored.time
        if not touched or not ended:
            return {}
        since_ns = datetime.fromisoformat(ended).timestamp() * 1e9
        found = await asyncio.to_thread(disk.describe_all, touched)
        return {
            path: info is not None
            for path, info in found.items()
            if info is None or (info.kind == "file" and info.changed_ns > since_ns)
        }
