"""Takes up a job's open turn from its entries: after it was parked, or after its worker died."""

from itertools import takewhile
from pathlib import Path

from agent.runtime.reply_attempt import GO_ON
from agent.runtime.toolbox.toolbox import Toolbox
from agent.session.turn_cleanup import clean_up, missing_results, untold
from agent.transcript.journal import Journal
from sessions.ledger.entries import (
    Answered,
    Compacted,
    Delegated,
    Entry,
    Note,
    Parked,
    Prompt,
    Reply,
    Result,
    Streamed,
)
from sessions.ledger.values import ToolCall, escape_path, unescape_path

_NO_BACKGROUND = "This job was paused meanwhile. Any command that you had left in the background has ended."


async def park(journal: Journal, toolbox: Toolbox) -> None:
    """Leave the turn open, with what the next process cannot work out for itself."""
    seen = {escape_path(str(path)): version for path, version in toolbox.documents.versions_seen().items()}
    await journal.record(Parked(seen=seen))


async def take_up(journal: Journal, toolbox: Toolbox) -> None:
    """Account for what was cut short. A call that had begun is never run again."""
    turn = [stored.entry for stored in journal.history.open_turn()]
    await clean_up(turn, toolbox.workspace)
    if parked := next((e for e in reversed(_since(turn, Compacted)) if isinstance(e, Parked)), None):
        toolbox.documents.recall({Path(unescape_path(path)): each for path, each in parked.seen.items()})

    replies, latest = [entry for entry in turn if isinstance(entry, Reply)], _since(turn, Reply)
    calls = replies[-1].calls if replies else ()
    # A delegation does nothing of its own, and its subagents are taken up in the same way.
    go_on = {call.id for call in calls if call.name == "delegate"}
    asked = {call.id for call in calls}
    entries: list[Entry] = [
        result
        for result in missing_results(turn, "interrupted")
        if result.call_id not in go_on and (result.status == "unknown" or result.call_id not in asked)
    ]
    if pieces := [entry for entry in latest if isinstance(entry, Streamed)]:
        text, thought = "".join(each.text for each in pieces), "".join(each.thought for each in pieces)
        options = journal.history.conversation.options
        model = journal.history.conversation.detour or (options.model if options else None) or ""
        entries.append(Reply(model=model, text=text, thought=thought, is_cut=True))
        entries += [Note(text=GO_ON)] * bool(text.strip())
    notes = untold([*replies[-1:], *latest], of_open_calls=False)
    notes += [_NO_BACKGROUND] * any('"background"' in c.arguments for each in replies for c in each.calls)
    if calls or pieces:  # a last reply must stay the last thing in the conversation
        entries += [note for text in notes if (note := Note(text=text)) not in latest]
    if entries:
        await journal.record(*entries, live=False)


def unfinished_reply(turn: list[Entry]) -> Reply | None:
    """The turn's last reply, unless the model is to be asked next in any case."""
    reply = next((entry for entry in reversed(turn) if isinstance(entry, Reply)), None)
    is_answered = any(isinstance(entry, Note | Prompt) for entry in _since(turn, Reply))
    return None if reply is None or reply.is_cut or (is_answered and not reply.calls) else reply


def calls_left(turn: list[Entry], calls: tuple[ToolCall, ...]) -> tuple[ToolCall, ...] | None:
    """Those of the last reply that have no result. None if a rejection has ended the turn."""
    latest = _since(turn, Reply)
    answered = {entry.call_id for entry in latest if isinstance(entry, Result)}
    left = tuple(call for call in calls if call.id not in answered)
    awaits_children = any(
        isinstance(entry, Delegated) and left and entry.call_id == left[0].id for entry in latest
    )
    return None if is_rejected(turn) and not awaits_children else left


def is_rejected(turn: list[Entry]) -> bool:
    """A call of its last reply is, and with no reason for the model to go on from."""
    return any(isinstance(e, Answered) and e.choice == "reject" and not e.reason for e in _since(turn, Reply))


def _since(turn: list[Entry], kind: type[Entry]) -> list[Entry]:
    return list(takewhile(lambda entry: not isinstance(entry, kind), reversed(turn)))[::-1]
