"""Takes up a job's open turn from its entries: after it was parked, or after its worker died."""

from pathlib import Path

from agent.runtime.open_turn import entries_after_last
from agent.runtime.reply_draft import CONTINUE_REPLY_NOTE
from agent.runtime.toolbox.toolbox import Toolbox
from agent.session.turn_cleanup import clean_up_workspace, missing_results, undelivered_reports
from agent.transcript.journal import Journal
from sessions.ledger.entries import (
    Compacted,
    Entry,
    Note,
    Parked,
    Reply,
    Streamed,
)
from sessions.ledger.values import escape_path, unescape_path

_NO_BACKGROUND = "This job was paused meanwhile. Any command that you had left in the background has ended."


async def park_turn(journal: Journal, toolbox: Toolbox) -> None:
    """Leave the turn open, with what the next process cannot work out for itself."""
    seen = {escape_path(str(path)): version for path, version in toolbox.documents.versions_seen().items()}
    await journal.record(Parked(seen=seen))


async def resume_turn(journal: Journal, toolbox: Toolbox) -> None:
    """Account for what was cut short. A call that had begun is never run again."""
    turn = [stored.entry for stored in journal.history.open_turn()]
    await clean_up_workspace(turn, toolbox.workspace)
    if parked := next(
        (e for e in reversed(entries_after_last(turn, Compacted)) if isinstance(e, Parked)), None
    ):
        toolbox.documents.restore_seen(
            {Path(unescape_path(path)): each for path, each in parked.seen.items()}
        )

    replies, latest = [entry for entry in turn if isinstance(entry, Reply)], entries_after_last(turn, Reply)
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
        model = journal.history.conversation.fallback_model or (options.model if options else None) or ""
        entries.append(Reply(model=model, text=text, thought=thought, is_cut=True))
        entries += [Note(text=CONTINUE_REPLY_NOTE)] * bool(text.strip())
    notes = undelivered_reports([*replies[-1:], *latest], of_open_calls=False)
    notes += [_NO_BACKGROUND] * any('"background"' in c.arguments for each in replies for c in each.calls)
    if calls or pieces:  # a last reply must stay the last thing in the conversation
        entries += [note for text in notes if (note := Note(text=text)) not in latest]
    if entries:
        await journal.record(*entries, live=False)
