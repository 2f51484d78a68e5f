"""Shows subagents as ordinary tool calls, for front ends that know nothing of subagents."""

import json
from collections.abc import Iterator
from dataclasses import replace

from agent.transcript import events
from agent.transcript.frontend import Approval
from sessions.ledger.entries import Prompt, Result
from sessions.ledger.values import Card, Text, ToolCall


def with_subagent_label(card: Card, subagent: events.Subagent) -> Card:
    return card.model_copy(update={"title": f"[{subagent.name}] {card.title}"})


def flatten_approval(approval: Approval) -> Approval:
    """Make a subagent's approval name that subagent and match its flattened call. Others are unchanged."""
    subagent = approval.child
    if subagent is None:
        return approval
    return replace(
        approval,
        call_id=_flat_call_id(subagent, approval.call_id),
        card=with_subagent_label(approval.card, subagent),
        # The reason names the subagent too, because a command's title is not always shown.
        reason=f"The subagent {subagent.name} asks. {approval.reason}",
    )


class SubagentEventFlattener:
    """A subagent becomes a call whose output is its words. Each of its calls is labelled with its name."""

    def __init__(self, *, with_words: bool) -> None:
        """Unless `with_words` is true, what a subagent says before its result is left out."""
        self._with_words = with_words
        self._unfinished_lines: dict[str, str] = {}  # The key is the id of a run.

    def flatten(self, event: events.SubagentEvent) -> Iterator[events.Event]:
        """Yield the ordinary events that stand for one event of a subagent."""
        subagent = event.child
        match event:
            case events.SubagentStarted():
                arguments = json.dumps({"sessionId": subagent.id})
                call = ToolCall(id=subagent.run, name="subagent", arguments=arguments)
                short_goal = Prompt(parts=(Text(text=subagent.goal),)).summary()
                yield events.CallShown(call, Card(title=f"{subagent.name}: {short_goal}", kind="think"))
                yield events.CallRunning(subagent.run)
            case events.SubagentEnded(_, status, text):
                self._unfinished_lines.pop(subagent.run, None)
                yield events.CallEnded(self._final_result(subagent, status, text))
            case events.FromSubagent(_, inner_event):
                yield from self._flatten_inner_event(subagent, inner_event)

    def _final_result(self, subagent: events.Subagent, status: str, text: str) -> Result:
        is_done = status == "done"
        if not is_done:
            text = f"{status.title()}. {text}".strip()
        if not self._with_words:
            text = f"[{subagent.name}] {text}"
        return Result(call_id=subagent.run, status="done" if is_done else "failed", text=text)

    def _flatten_inner_event(self, subagent: events.Subagent, event: events.Event) -> Iterator[events.Event]:
        """Flatten an event of the subagent's own session. Its words are passed on in whole lines."""
        match event:
            case events.ModelText(text) if self._with_words:
                pending = self._unfinished_lines.get(subagent.run, "") + text
                whole_lines, newline, unfinished_line = pending.rpartition("\n")
                self._unfinished_lines[subagent.run] = unfinished_line
                if newline:
                    yield events.CallOutput(subagent.run, whole_lines + newline)
            case events.CallShown(call, card):
                if unfinished_line := self._unfinished_lines.pop(subagent.run, ""):
                    yield events.CallOutput(subagent.run, f"{unfinished_line}\n")
                flat_call = call.model_copy(update={"id": _flat_call_id(subagent, call.id)})
                yield events.CallShown(flat_call, with_subagent_label(card, subagent))
            case events.CallRunning() | events.CallOutput():
                yield replace(event, call_id=_flat_call_id(subagent, event.call_id))
            case events.CallEnded(result):
                call_id = _flat_call_id(subagent, result.call_id)
                yield events.CallEnded(result.model_copy(update={"call_id": call_id}))
            case events.Notice():
                yield replace(event, title=f"[{subagent.name}] {event.title}")


def _flat_call_id(subagent: events.Subagent, call_id: str) -> str:
    """An id for a subagent's call that cannot clash with those of its parent or of other subagents."""
    return f"{subagent.run}-{call_id}"
