"""Subagents for front doors: replayed from the ledger, and flattened to tool calls where need be."""

import json
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from agent.subagents.reports import child_of, report_after, report_of, run_of
from agent.transcript import events
from agent.transcript.frontend import Approval
from agent.transcript.narrator import Narrator
from agent.transcript.turn_ids import TurnIds
from sessions.ledger.entries import Delegated, Prompt, Result
from sessions.ledger.hash_chain import StoredEntry
from sessions.ledger.ledger import Ledger
from sessions.ledger.values import Card, Text, ToolCall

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
            run = run_of(await ledger.entries(start.child, after=start.after)) * has_begun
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


def labelled(card: Card, child: events.Subagent) -> Card:
    return card.model_copy(update={"title": f"[{child.name}] {card.title}"})


def flat_approval(approval: Approval) -> Approval:
    if (child := approval.child) is None:
        return approval
    reason = f"The subagent {child.name} asks. {approval.reason}"  # a command's title is not always shown
    return replace(
        approval,
        call_id=f"{child.run}-{approval.call_id}",
        card=labelled(approval.card, child),
        reason=reason,
    )


class Flattener:
    """A child becomes a card that holds its words, and each of its calls a card that bears its name."""

    def __init__(self, *, with_words: bool) -> None:
        self._with_words = with_words
        self._unfinished: dict[str, str] = {}  # the last line of each child's words

    def flatten(self, event: events.SubagentEvent) -> Iterator[events.Event]:
        child = event.child
        match event:
            case events.SubagentStarted():
                call = ToolCall(id=child.run, name="subagent", arguments=json.dumps({"sessionId": child.id}))
                title = f"{child.name}: {Prompt(parts=(Text(text=child.goal),)).summary()}"
                yield events.CallShown(call, Card(title=title, kind="think"))
                yield events.CallRunning(child.run)
            case events.SubagentEnded(_, status, text):
                self._unfinished.pop(child.run, None)
                text = text if status == "done" else f"{status.title()}. {text}".strip()
                text = text if self._with_words else f"[{child.name}] {text}"
                yield events.CallEnded(
                    Result(call_id=child.run, status="done" if status == "done" else "failed", text=text)
                )
            case events.FromSubagent(_, inner):
                yield from self._flatten(child, inner)

    def _flatten(self, child: events.Subagent, event: events.Event) -> Iterator[events.Event]:
        match event:
            case events.ModelText(text) if self._with_words:
                lines, newline, self._unfinished[child.run] = (
                    self._unfinished.get(child.run, "") + text
                ).rpartition("\n")
                yield from [events.CallOutput(child.run, lines + newline)] * bool(newline)
            case events.CallShown(call, card):
                if words := self._unfinished.pop(child.run, ""):
                    yield events.CallOutput(child.run, f"{words}\n")
                yield events.CallShown(
                    call.model_copy(update={"id": f"{child.run}-{call.id}"}), labelled(card, child)
                )
            case events.CallRunning() | events.CallOutput():
                yield replace(event, call_id=f"{child.run}-{event.call_id}")
            case events.CallEnded(result):
                yield events.CallEnded(result.model_copy(update={"call_id": f"{child.run}-{result.call_id}"}))
            case events.Notice():
                yield replace(event, title=f"[{child.name}] {event.title}")
