"""Changes to files: on their way to the ledger, on their way back, and as the user reads them."""

import asyncio
from bisect import bisect
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path

from agent.base.markdown import bullets, code, fenced
from agent.transcript.events import Notice
from agent.transcript.history import History
from agent.transcript.journal import Journal
from sessions.ledger import values
from sessions.ledger.entries import Announced, Changed, Delegated, Redone, Result, Undone
from sessions.ledger.hash_chain import Stored, now
from sessions.ledger.values import escape_path, unescape_path
from tools.base.diffs import unified
from tools.base.text import plain_text
from tools.checkpoints.changes import Change, Version, by_path
from tools.checkpoints.commands.record import Findings
from tools.checkpoints.reporter import IN_BACKGROUND
from tools.checkpoints.session_checkpoints import Checkpoints
from tools.checkpoints.store.shadow_store import Store
from tools.workspace.interface import Folders

_MOST_DIFF_LINES = 400  # of one file
_MOST_DIFF_CHARS = 200_000  # in all


@dataclass(frozen=True)
class JournalWitness:
    journal: Journal

    async def changed(self, call_id: str, changes: Sequence[Change], gap: str = "") -> None:
        await self.journal.record(Changed(call_id=call_id, changes=to_entries(changes), gap=gap))

    async def command_ended(self, call_id: str, findings: Findings, *, is_late: bool = False) -> None:
        if findings == Findings() and not is_late:
            return

        timed = [(_ledger_time(time_ns), change) for time_ns, change in findings.changes]
        began = min((time for time, _ in timed), default=now())
        recent = takewhile(lambda stored: stored.time > began, reversed(self.journal.history.stored))
        interruptions = sorted(stored.time for stored in recent if isinstance(stored.entry, Changed))

        # Undo goes back in the order of time, so each stretch between other calls' changes gets an entry.
        stretches: dict[int, list[tuple[str, Change]]] = {}
        for time, change in timed:
            stretches.setdefault(bisect(interruptions, time), []).append((time, change))

        entries = []
        for _, stretch in sorted(stretches.items()):
            made_at = min(time for time, _ in stretch) if is_late or interruptions else ""
            changes = to_entries(change for _, change in stretch)
            entries.append(Changed(call_id=call_id, changes=changes, made_at=made_at))

        last = (
            entries.pop()
            if entries
            else Changed(call_id=call_id, changes=(), made_at=began if is_late else "")
        )
        rest = {
            "unsure": to_entries(findings.unsure),
            "others": tuple(map(escape_path, findings.others)),
            "gap": findings.gap,
        }
        await self.journal.record(*entries, last.model_copy(update=rest))

    def notice(self, title: str, detail: str) -> None:
        self.journal.emit(Notice("warning", title, detail))


def _ledger_time(time_ns: int) -> str:
    return datetime.fromtimestamp(time_ns / 1e9, UTC).isoformat(timespec="microseconds")


def to_entries(changes: Iterable[Change]) -> tuple[values.Change, ...]:
    return tuple(
        values.Change.model_validate({"path": escape_path(c.path), "before": c.before, "after": c.after})
        for c in changes
    )


def changes_in(recorded: Iterable[Changed | Undone | Redone]) -> list[Change]:
    return [_change(change) for entry in recorded for change in entry.changes]


def unsure_changes_in(recorded: Iterable[Changed]) -> list[Change]:
    return [_change(change) for entry in recorded for change in entry.unsure]


def changed_by(turns: Sequence[Stored], history: History) -> dict[int, Changed]:
    """The entries that say what `turns` changed, by their numbers, in the order of the changes.

    A background command's changes belong to the turn that started it, whichever turn stores them.
    """
    in_turns = {stored.seq for stored in turns}
    announced: dict[str, int] = {}
    last_delegation = 0
    found = []
    for stored in history.stored:
        match stored.entry:
            case Announced(call_id=call_id):
                announced[call_id] = stored.seq
            case Delegated():
                last_delegation = stored.seq
            case Changed() as entry:
                origin = stored.seq
                if entry.made_at:  # A subagent's call is announced only in its own session.
                    origin = announced.get(entry.call_id) or last_delegation or stored.seq
                if origin in in_turns:
                    found.append((stored.seq, stored.time, entry))
    return {seq: entry for seq, _, entry in _in_order_made(found)}


def _in_order_made(found: list[tuple[int, str, Changed]]) -> list[tuple[int, str, Changed]]:
    """Entries that were stored on time keep their order, even if the clock was set back between them."""
    ordered: list[tuple[int, str, Changed]] = []
    for seq, stored_at, entry in found:
        place = len(ordered)
        while entry.made_at and place and ordered[place - 1][1] > entry.made_at:
            place -= 1
        ordered.insert(place, (seq, entry.made_at or stored_at, entry))
    return ordered


def gaps_in(turns: Sequence[Stored], changed: Collection[Changed]) -> list[str]:
    """A line for each call of `turns` whose changes are not known."""
    cards = {s.entry.call_id: s.entry.card for s in turns if isinstance(s.entry, Announced)}
    collected = {entry.call_id for entry in changed if entry.made_at}
    gaps = []
    for entry in changed:
        is_closed = entry.gap == IN_BACKGROUND and entry.call_id in collected
        if entry.gap and entry.call_id in cards and not is_closed:
            gaps.append(f"{code(cards[entry.call_id].title)}: {entry.gap}")

    known = {entry.call_id for entry in changed}
    for stored in turns:
        match stored.entry:
            case Result(call_id=call_id, status="unknown") if call_id in cards and call_id not in known:
                if cards[call_id].command:
                    gaps.append(f"{code(cards[call_id].title)}: Talaria stopped while it ran")
    return gaps


async def describe_changes(
    turns: Sequence[Stored], history: History, checkpoints: Checkpoints, folders: Folders
) -> str:
    """What `turns` did to files, as Markdown. What the user did meanwhile is left out."""
    changed = list(changed_by(turns, history).values())
    steps = by_path(changes_in(changed))
    changes = [change for each in steps.values() for change in each]
    sections = []
    if changes and (obstacle := await checkpoints.obstacle()):
        return f"The changes cannot be shown: {obstacle}."
    if changes:
        async with checkpoints.using() as store:
            sections = await asyncio.to_thread(_diffs, changes, store, folders)
    if unsure := sorted({change.path for change in unsure_changes_in(changed)}):
        names = [code(folders.name(Path(path))) for path in unsure]
        sections.append(bullets("Changed while a command ran, by it or by you:", names))
    if gaps := gaps_in(turns, changed):
        sections.append(bullets("What these changed is not known:", gaps))
    return "\n\n".join(sections) or "No file was changed."


def _diffs(changes: list[Change], store: Store, folders: Folders) -> list[str]:
    sections, room = list[str](), _MOST_DIFF_CHARS
    for done, change in enumerate(changes):
        if room < 0:
            rest = [code(folders.name(Path(change.path))) for change in changes[done:]]
            return [*sections, bullets("Also changed:", rest)]
        verb = "Created" if change.before is None else "Deleted" if change.after is None else "Changed"
        sections.append(f"{verb} {code(folders.name(Path(change.path)))}{_difference(change, store)}")
        room -= len(sections[-1]) + 100
    return sections


def _difference(change: Change, store: Store) -> str:
    before, after = change.before, change.after
    versions = [version for version in (before, after) if version]
    if (
        before
        and after
        and before.mode
        and after.mode
        and before == Version(after.kind, after.blob, before.mode)
    ):
        return f": permissions {before.mode:o} to {after.mode:o}"
    if kinds := {version.kind for version in versions} - {"file"}:
        return f" ({', '.join(sorted(kinds)).replace('ignored', 'ignored folder')})"
    old, new = (
        b"" if each is None else store.get(each.blob) if each.blob else None for each in (before, after)
    )
    if old is None or new is None:
        return " (no copy is kept)"
    old_text, new_text = plain_text(old), plain_text(new)
    if old_text is None or new_text is None:
        return " (binary)"
    if old_text == new_text:
        return " (encoding or line endings)" if before and after else ""
    return "\n" + fenced(unified(old_text, new_text, most_lines=_MOST_DIFF_LINES), "diff")


def _change(stored: values.Change) -> Change:
    return Change(unescape_path(stored.path), _version(stored.before), _version(stored.after))


def _version(stored: values.Version | None) -> Version | None:
    return None if stored is None else Version(stored.kind, stored.blob, stored.mode)
