"""Turns entries into events, whether they were written a moment or a month ago."""

from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from agent.transcript import events
from agent.transcript.events import Event
from agent.transcript.reply_errors import omission_reason, unreadable_call_reason
from sessions.ledger import entries, values
from sessions.ledger.entries import Entry
from sessions.ledger.values import ToolCall

NON_ACP_STOP_REASONS = (
    "max_time",
    "max_cost",
    "repeating",
)  # that ACP has no word for, so they are always told
_ENDINGS = {
    "max_tokens": "The turn stopped at a limit of tokens",
    "max_turn_requests": "The turn stopped at its limit of model calls",
    "max_time": "The turn stopped at its budget of time",
    "max_cost": "The turn stopped because a budget of money is spent",
    "repeating": "The turn was stopped because the model kept repeating itself",
    "refusal": "This turn was refused, and left out of the conversation",
    "cancelled": "The turn was cancelled",
    "failed": "The turn failed",
    "interrupted": "The turn was interrupted",
}
_COMPACTIONS = {
    "masked": "Old tool output is left out of the conversation",
    "summary": "The earlier conversation is replaced by a summary",
    "no_reasoning": "The model's earlier reasoning is left out",
    "no_images": "Images are left out",
    "too_long": "The prompt is too long, and is left out",
    "withheld": "What came after the model's last reply is left out",
}


def describe_compaction(entry: entries.Compacted) -> str:
    return _COMPACTIONS[entry.method]


def describe_fallback(entry: entries.Rerouted) -> str:
    return f"Falling back to {entry.model}"


def describe_ending(reason: values.StopReason) -> str:
    return _ENDINGS.get(reason, "")


def ending_notice(ending: entries.TurnEnded) -> events.Notice:
    title = describe_ending(ending.reason)
    return events.Notice(
        "error" if ending.reason == "failed" else "warning", title, ending.detail, lasting=True
    )


def final_answer(turn: Iterable[Entry]) -> str:
    """The last thing said to the user, whole even if a fault cut it into parts."""
    answer, goes_on = "", False
    for entry in turn:
        if isinstance(entry, entries.Reply):
            if entry.finish == "stop" and not (entry.text.strip() or entry.calls or entry.is_cut):
                continue  # it has nothing to add to what came with its last calls
            earlier = answer if goes_on else ""
            answer = earlier + entry.text[entry.repeated_text :]
            goes_on = entry.is_cut
        elif isinstance(entry, entries.Said):
            answer = entry.text
    return answer


class Narrator:
    """Must be given entries in order."""

    def __init__(self) -> None:
        self._calls: dict[str, ToolCall] = {}
        self._shown: set[str] = set()
        self._changed: dict[str, list[str]] = {}
        self._streamed_text = 0
        self._streamed_thought = 0

    def narrate(self, entry: Entry, *, live: bool) -> Iterator[Event]:
        """With `live`, leaves out what the front door has already: its own prompt, the stream, the ending."""
        match entry:
            case entries.Prompt() if not live:
                yield events.UserText(entry.parts)
            case entries.Streamed():
                self._streamed_text += len(entry.text)
                self._streamed_thought += len(entry.thought)
                if not live:
                    yield from _speech(entry.thought, entry.text)
            case entries.Reply():
                if not live:
                    yield from self._speech_after_pieces(entry)
                yield from _notices(entry)
                self._calls = {call.id: call for call in entry.calls}
                self._streamed_text = self._streamed_thought = 0
            case entries.Subcall():
                self._calls[entry.call.id] = entry.call
            case entries.Note() | entries.Compacted() | entries.Rerouted():
                yield from _notices(entry)
            case entries.Consulted(purpose="transcription") if live and entry.text:
                yield events.Notice("info", "Heard", entry.text, lasting=True)
            case entries.Said():
                yield events.DirectAnswer(entry.text)
            case entries.Announced() if entry.call_id in self._calls:
                self._shown.add(entry.call_id)
                yield events.CallShown(self._calls[entry.call_id], entry.card)
            case entries.Started() if entry.call_id in self._shown:
                yield events.CallRunning(entry.call_id)
            case entries.Changed() if entry.call_id in self._shown:
                self._changed.setdefault(entry.call_id, []).extend(_files_in(entry))
            case entries.Result() if entry.call_id in self._shown:
                self._shown.remove(entry.call_id)
                yield events.CallEnded(entry, tuple(dict.fromkeys(self._changed.pop(entry.call_id, ()))))
            case entries.Planned():
                yield events.PlanChanged(entry.steps)
            case entries.TurnEnded():
                self._streamed_text = self._streamed_thought = 0
                if entry.reason in NON_ACP_STOP_REASONS or (not live and entry.reason != "end_turn"):
                    yield ending_notice(entry)

    def _speech_after_pieces(self, reply: entries.Reply) -> Iterator[Event]:
        if self._streamed_text > len(
            reply.text
        ):  # its thinking was shown as text, and the pieces hold it all
            return
        thought = reply.thought[reply.repeated_thought + self._streamed_thought :]
        yield from _speech(thought, reply.text[reply.repeated_text + self._streamed_text :])

    def abandon(self, why: str) -> Iterator[Event]:
        """End the calls that are still shown as open, when their results can no longer be stored."""
        while self._shown:
            yield events.CallEnded(entries.Result(call_id=self._shown.pop(), status="unknown", text=why))


def _files_in(entry: entries.Changed) -> Iterator[str]:
    for change in entry.changes:
        if any(version and version.kind in ("file", "link") for version in (change.before, change.after)):
            yield unquote(change.path)  # a byte that is not UTF-8 cannot be shown


def _notices(entry: entries.Reply | entries.Note | entries.Compacted | entries.Rerouted) -> Iterator[Event]:
    match entry:
        case entries.Reply() if omission_reason(entry) and not unreadable_call_reason(
            entry
        ):  # a note tells of a miscall
            detail = f"{omission_reason(entry)} The session's JSON export has the whole reply."
            yield events.Notice("warning", "A part of the model's reply is left out", detail, lasting=True)
        case entries.Note() if entry.title:
            yield events.Notice(
                "info", entry.title, entry.text.removeprefix(entry.title).strip(), lasting=True
            )
        case entries.Compacted():
            detail = f"{entry.reason}\n\n{entry.summary}".strip()
            yield events.Notice("info", describe_compaction(entry), detail, lasting=True, is_compaction=True)
        case entries.Rerouted(model=None):
            yield events.Notice("info", "Going back to the chosen model", entry.reason, lasting=True)
        case entries.Rerouted():
            yield events.Notice("warning", describe_fallback(entry), entry.reason, lasting=True)


def _speech(thought: str, text: str) -> Iterator[Event]:
    if thought:
        yield events.ModelThought(thought)
    if text:
        yield events.ModelText(text)
