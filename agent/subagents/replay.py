"""Replays a session's stored entries as events, together with those of its subagents."""

from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

from agent.subagents.reports import build_report, find_report, first_run, identify_subagent
from agent.transcript import events
from agent.transcript.narrator import Narrator
from agent.transcript.turn_ids import TurnIds
from sessions.ledger.entries import Delegated, Reported
from sessions.ledger.hash_chain import StoredEntry
from sessions.ledger.ledger import Ledger

_MAX_DEPTH = 10  # An imported session could name itself as its own subagent.


async def replay_events(
    ledger: Ledger, stored_entries: Sequence[StoredEntry], session_id: str, running: Mapping[str, int]
) -> AsyncIterator[events.Event]:
    """Yield the events of a session's entries, with each subagent's run at the place where it began.

    `running` maps the id of each run that is still going on to the `seq` of its last entry to replay.
    """
    narrator = Narrator()
    turn_ids = TurnIds()
    for stored in stored_entries:
        for event in narrator.narrate(stored.entry, live=False):
            yield event
        for event in turn_ids.events_after(stored):
            yield event
        if isinstance(stored.entry, Delegated):
            subagent = identify_subagent(stored.entry, session_id, parent_name="")
            report = find_report(stored.entry, stored_entries)
            async for event in _replay_run(ledger, stored.entry, subagent, report, running):
                yield event


async def _replay_run(
    ledger: Ledger,
    start: Delegated,
    subagent: events.Subagent,
    stored_report: Reported | None,
    running: Mapping[str, int],
) -> AsyncIterator[events.Event]:
    """Yield the events of one subagent's run: its start, what it did, and its end if it has ended."""
    if stored_report and not stored_report.hash:
        run_entries = []  # The run never began, so any entries that follow belong to a later run.
    else:
        run_entries = first_run(await ledger.entries(start.child, after=start.after))
    if subagent.run in running:
        run_entries = [stored for stored in run_entries if stored.seq <= running[subagent.run]]

    yield events.SubagentStarted(subagent)
    async for event in _replay_subagent_entries(ledger, run_entries, subagent, running):
        yield event
    if subagent.run in running:
        return

    if stored_report and not run_entries:  # It never began, or its session is not in this ledger.
        report = stored_report
    else:
        folder = Path(start.worktree or "/")
        report = build_report(start, run_entries, folder, status_if_unfinished="interrupted")
    yield events.SubagentEnded(subagent, report.status, report.detail or report.result)


async def _replay_subagent_entries(
    ledger: Ledger, run_entries: Sequence[StoredEntry], subagent: events.Subagent, running: Mapping[str, int]
) -> AsyncIterator[events.Event]:
    """Yield what a subagent said and did, without its goal, and the runs of its own subagents."""
    narrator = Narrator()
    is_too_deep = subagent.name.count("/") >= _MAX_DEPTH
    for stored in run_entries:
        for event in narrator.narrate(stored.entry, live=False):
            if not isinstance(event, events.UserText):
                yield events.FromSubagent(subagent, event)
        if isinstance(stored.entry, Delegated) and not is_too_deep:
            nested = identify_subagent(stored.entry, subagent.id, subagent.name)
            report = find_report(stored.entry, run_entries)
            async for event in _replay_run(ledger, stored.entry, nested, report, running):
                yield event

    if subagent.run not in running:
        for event in narrator.abandon("Talaria stopped while this call was open."):
            yield events.FromSubagent(subagent, event)
