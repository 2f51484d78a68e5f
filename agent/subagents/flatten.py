"""Subagents for front doors: replayed from the ledger, and flattened to tool calls where need be."""

import json
from collections.abc import Iterator
from dataclasses import replace

from agent.transcript import events
from agent.transcript.frontend import Approval
from sessions.ledger.entries import Prompt, Result
from sessions.ledger.values import Card, Text, ToolCall


def with_subagent_label(card: Card, child: events.Subagent) -> Card:
    return card.model_copy(update={"title": f"[{child.name}] {card.title}"})


def flatten_approval(approval: Approval) -> Approval:
    if (child := approval.child) is None:
        return approval
    reason = f"The subagent {child.name} asks. {approval.reason}"  # a command's title is not always shown
    return replace(
        approval,
        call_id=f"{child.run}-{approval.call_id}",
        card=with_subagent_label(approval.card, child),
        reason=reason,
    )


class SubagentEventFlattener:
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
                    call.model_copy(update={"id": f"{child.run}-{call.id}"}), with_subagent_label(card, child)
                )
            case events.CallRunning() | events.CallOutput():
                yield replace(event, call_id=f"{child.run}-{event.call_id}")
            case events.CallEnded(result):
                yield events.CallEnded(result.model_copy(update={"call_id": f"{child.run}-{result.call_id}"}))
            case events.Notice():
                yield replace(event, title=f"[{child.name}] {event.title}")
