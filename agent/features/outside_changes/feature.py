"""Tells the model when a file that it has read is changed by the user, a command or a subagent."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from agent.runtime.feature import Feature, FeatureContext
from sessions.ledger.entries import Announced, Changed, Cleared, Note, Prompt, Result
from sessions.ledger.values import Card, ToolCall, unescape_path
from tools.backends import local_files
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import ToolAction, ToolContext
from tools.policy.effects import Read, Write
from tools.workspace.folders import is_within

_MOST_NAMED = 30
_LEAD = "These files have changed since you read them. Read one again before you rely on it:"
_DELETED = " (deleted)"


class OutsideChangesFeature(Feature):
    def __init__(self, session: FeatureContext) -> None:
        super().__init__(session)
        self._earlier: dict[Path, float] | None = None  # read before the session was opened, and when in ns
        self._is_first_step = False

    def for_subagent(self, session: FeatureContext) -> Feature:
        return OutsideChangesFeature(session)

    async def turn_began(self, prompt: Prompt) -> None:
        self._is_first_step = True

    async def after_call(
        self, call: ToolCall, action: ToolAction, outcome: ToolOutcome, context: ToolContext
    ) -> ToolOutcome:
        if self._earlier and action.card.kind in ("read", "edit", "move", "delete"):
            own = [effect.path for effect in action.effects if isinstance(effect, Read | Write)]
            is_met = Path.__eq__ if action.card.kind == "read" else is_within
            self._earlier = {p: ns for p, ns in self._earlier.items() if not any(is_met(p, o) for o in own)}
        return outcome

    async def notes_for_model(self) -> Sequence[Note]:
        toolbox, lines = self.session.toolbox, list[str]()
        is_due = toolbox.workspace.is_local or self._is_first_step  # a remote look takes a round trip a file
        changes = await toolbox.documents.changes_since_seen() if is_due else {}
        if toolbox.workspace.is_local:
            changes = await self._of_earlier() | changes
        self._is_first_step = False
        for path, exists in list(changes.items())[:_MOST_NAMED]:
            lines.append(f"- {toolbox.workspace.folders.display_name(path)}" + _DELETED * (not exists))
        lines += [f"and {len(changes) - _MOST_NAMED:,} more"] * (len(changes) > _MOST_NAMED)
        return [Note(text="\n".join([_LEAD, *lines]))] if lines else []

    async def _of_earlier(self) -> dict[Path, bool]:
        """Another process knew the texts that the model had seen, so this goes by the time."""
        if self._earlier is None:
            self._earlier = self._recall()
        earlier, changes = self._earlier, {}
        found = await asyncio.to_thread(local_files.file_infos, list(earlier)) if earlier else {}
        for path, info in found.items():
            if info is None or (info.kind == "file" and info.changed_ns > earlier[path]):
                changes[path] = info is not None
                del earlier[path]
        return changes

    def _recall(self) -> dict[Path, float]:
        known, cards, cwd = dict[Path, float](), dict[str, Card](), self.session.toolbox.workspace.folders.cwd
        for stored in self.session.journal.history.branch:
            gone: list[Path] = []
            match entry := stored.entry:
                case Announced():
                    cards[entry.call_id] = entry.card
                case Result(status="done") if (card := cards.get(entry.call_id)) is not None:
                    paths = [Path(place.path) for place in card.locations]
                    if card.kind in ("read", "edit"):
                        known |= dict.fromkeys(paths, datetime.fromisoformat(stored.time).timestamp() * 1e9)
                    gone = paths * (card.kind == "delete")
                case Changed() if (card := cards.get(entry.call_id)) and card.kind in ("move", "delete"):
                    gone = [Path(unescape_path(change.path)) for change in entry.changes]
                case Note() if entry.text.startswith(_LEAD):
                    gone = [cwd / line[2:].removesuffix(_DELETED) for line in entry.text.split("\n")[1:]]
                case Cleared():
                    known.clear()
            for path in gone:
                known.pop(path, None)
        return known
