"""Replays a session's stored entries as events, together with those of its subagents."""

from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

from agent.subagents.reports import child_of, first_run, report_after, report_of
from agent.transcript import events
from agent.transcript.narrator import Narrator
from agent.transcript.turn_ids import TurnIds
from sessions.ledger.entries import Delegated
from sessions.ledger.hash_chain import StoredEntry
from sessions.ledger.ledger import Ledger

_DEEPEST = 10  # an imported session could name itself as its child


async def replay_events(
    ledger: Ledger,
    stored: Sequence[StoredEntry],
    session_id: str,
    running: Mapping[str, int],
    within: events.Subagent | None = None,
) -> AsyncIterator[events.Event]:
    """The events of `stored`, with each child's run where it began.

    `running` holds the runs that go on, each with the last of its entries to tell.
    """
    narrator, turn_ids = Narrator(), TurnIds()
    for each in stored:
        for event in narrator.narrate(each.entry, live=False):
            if within is None or not isinstance(event, events.UserText):
                yield events.FromSubagent(within, event) if within else event
        if within is None:
            for event in turn_ids.events_after(each):
                yield event
        if isinstance(start := each.entry, Delegated) and (not within or within.name.count("/") < _DEEPEST):
            child = child_of(start, session_id, within.name if within else "")
            told = report_after(start, stored)
            has_begun = told is None or bool(told.hash)  # else what follows is a later run's
            run = first_run(await ledger.entries(start.child, after=start.after)) * has_begun
            if child.run in running:
                run = [step for step in run if step.seq <= running[child.run]]
            yield events.SubagentStarted(child)
            async for event in replay_events(ledger, run, child.id, running, child):
                yield event
            if child.run not in running:
                report = report_of(start, run, Path(start.worktree or "/"), otherwise="interrupted")
                if told and not run:  # it never began, or its session is not in this ledger
                    report = told
                yield events.SubagentEnded(child, report.status, report.detail or report.result)
    if within and within.run not in running:
        for event in narrator.abandon("Talaria stopped while this call was open."):
            yield events.FromSubagent(within, event)
