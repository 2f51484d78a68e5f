"""Stores in the ledger the changes that checkpoints find."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile

from agent.transcript.changes.entries import to_stored_changes
from agent.transcript.events import Notice
from agent.transcript.journal import Journal
from sessions.ledger.entries import Changed
from sessions.ledger.hash_chain import now
from sessions.ledger.values import escape_path
from tools.checkpoints.changes import PathChange
from tools.checkpoints.records.command_record import CommandFindings


@dataclass(frozen=True)
class JournalChangeReporter:
    journal: Journal

    async def changed(self, call_id: str, changes: Sequence[PathChange], gap: str = "") -> None:
        await self.journal.record(Changed(call_id=call_id, changes=to_stored_changes(changes), gap=gap))

    async def command_ended(self, call_id: str, findings: CommandFindings, *, is_late: bool = False) -> None:
        if findings == CommandFindings() and not is_late:
            return

        timed = [(_ledger_time(time_ns), change) for time_ns, change in findings.changes]
        began = min((time for time, _ in timed), default=now())
        recent = takewhile(lambda stored: stored.time > began, reversed(self.journal.history.stored))
        interruptions = sorted(stored.time for stored in recent if isinstance(stored.entry, Changed))

        # Undo goes back in the order of time, so each stretch between other calls' changes gets an entry.
        stretches: dict[int, list[tuple[str, PathChange]]] = {}
        for time, change in timed:
            stretches.setdefault(bisect(interruptions, time), []).append((time, change))

        entries = []
        for _, stretch in sorted(stretches.items()):
            made_at = min(time for time, _ in stretch) if is_late or interruptions else ""
            changes = to_stored_changes(change for _, change in stretch)
            entries.append(Changed(call_id=call_id, changes=changes, made_at=made_at))

        last = (
            entries.pop()
            if entries
            else Changed(call_id=call_id, changes=(), made_at=began if is_late else "")
        )
        rest = {
            "unsure": to_stored_changes(findings.unsure),
            "others": tuple(map(escape_path, findings.others)),
            "gap": findings.gap,
        }
        await self.journal.record(*entries, last.model_copy(update=rest))

    def notice(self, title: str, detail: str) -> None:
        self.journal.emit(Notice("warning", title, detail))


def _ledger_time(time_ns: int) -> str:
    return datetime.fromtimestamp(time_ns / 1e9, UTC).isoformat(timespec="microseconds")
