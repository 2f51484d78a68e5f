"""Holding a session's lease, and closing turns: our own, and those that a dead process left open."""

import asyncio
import logging
from pathlib import Path

from agent.commands.undo.interrupted import finish_interrupted_move
from agent.runtime.toolbox.toolbox import Toolbox
from agent.session.disk_sync import sync_changed_files
from agent.subagents.reports import describe_report
from agent.transcript.changes.entries import changes_in
from agent.transcript.compacted_messages import cut_middle
from agent.transcript.journal import Journal
from agent.transcript.undoable_turns import NOT_RUN_NOTE
from sessions.ledger.entries import (
    Changed,
    Consulted,
    Entry,
    Prompt,
    Redone,
    Reply,
    Reported,
    Result,
    Started,
    Streamed,
    Subcall,
    TurnEnded,
    Undone,
)
from sessions.ledger.turn_queue import Lease
from sessions.ledger.values import StopReason
from tools.workspace.interface import Workspace

log = logging.getLogger(__name__)

_MOST_REPORT_BYTES = 8_000
_NOTES = {
    "cancelled": "The user cancelled the previous turn.",
    "interrupted": "The previous turn was cut short because Talaria stopped.",
    "max_time": "The previous turn was stopped at its budget of time.",
    "repeating": "The previous turn was stopped because you kept repeating the same calls.",
    "max_tokens": "Your last reply hit the token limit, so no call in it was run. Take smaller steps.",
}
_CUT_SHORT = "Talaria stopped in the middle of it. Nothing was run again; send a prompt to go on."
_UNKNOWN = (
    "Talaria stopped while this call was running, so its outcome is unknown: it may have done all, some or "
    "none of its work. It was not run again. Check before repeating it."
)


async def end_turn(journal: Journal, reason: StopReason, detail: str = "", *, live: bool = True) -> None:
    """End the open turn, giving a result to each call that has none."""
    turn = [stored.entry for stored in journal.history.open_turn()]
    local = not any(isinstance(entry, Prompt) and not entry.local for entry in turn)
    replies = [entry for entry in turn if isinstance(entry, Reply)]
    is_roles_limit = reason == "max_tokens" and not (replies and replies[-1].finish == "length")
    note = "" if local or is_roles_limit else _NOTES.get(reason, "")
    if reason == "refusal" and replies:
        detail = detail or replies[-1].refusal
    ending = TurnEnded(
        reason=reason, detail=detail, note="\n\n".join(filter(None, [note, *undelivered_reports(turn)]))
    )
    await sync_changed_files(journal)
    await journal.record(
        *_unfinished_reply(journal, turn, live), *missing_results(turn, reason), ending, live=live
    )


def _unfinished_reply(journal: Journal, turn: list[Entry], live: bool) -> list[Consulted]:
    """A reply that was streaming when its process died has cost something, though nobody knows what."""
    conversation = journal.history.conversation
    if live or not (turn and isinstance(turn[-1], Streamed) and conversation.options):
        return []
    model = conversation.fallback_model or conversation.options.model or ""
    return [Consulted(model=model, purpose="unfinished")]


async def recover_after_crash(journal: Journal, lease: Lease, toolbox: Toolbox) -> None:
    """Catch up with the ledger and close what was left open. Nothing is run: that is for the user to ask."""
    _, strays = await asyncio.gather(journal.catch_up(), lease.abandoned_admissions())
    if turn := journal.history.open_turn():
        own = [stored.entry for stored in turn if stored.seq > journal.history.imported]
        await clean_up_workspace(own, toolbox.workspace)
        await toolbox.leftovers.collect()
        await toolbox.git.record_after_crash()
        detail = await finish_interrupted_move(journal, toolbox) or _CUT_SHORT
        await end_turn(journal, "interrupted", detail, live=False)
    for stray in strays:
        prompt = stray.prompt.model_copy(update={"withdrawn": stray.withdrawn})
        await journal.record(prompt, _ending_of_stray(prompt), admission=stray.id, live=stray.withdrawn)


def _ending_of_stray(prompt: Prompt) -> TurnEnded:
    reason: StopReason = "cancelled" if prompt.withdrawn and not prompt.by_shutdown else "interrupted"
    if prompt.local:
        return TurnEnded(reason=reason, detail="This command was not run.")
    if reason == "cancelled":
        return TurnEnded(reason=reason)
    if prompt.withdrawn:
        return TurnEnded(reason=reason, detail="Talaria stopped before this prompt was run.")
    detail = "Talaria stopped before this prompt was run. The model will see it with your next one."
    return TurnEnded(reason=reason, detail=detail, note=NOT_RUN_NOTE)


async def clean_up_workspace(turn: list[Entry], workspace: Workspace) -> None:
    answered = {entry.call_id for entry in turn if isinstance(entry, Result)}
    unfinished = [e for e in turn if isinstance(e, Started | Changed) and e.call_id not in answered]
    writing: list[Changed | Undone | Redone] = [
        *(entry for entry in turn if isinstance(entry, Undone | Redone)),
        *(entry for entry in unfinished if isinstance(entry, Changed)),
    ]
    owner = next((entry.owner for entry in unfinished if isinstance(entry, Started)), "")
    await workspace.clean_up_after(owner, [Path(change.path) for change in changes_in(writing)])


def undelivered_reports(turn: list[Entry], *, of_open_calls: bool = True) -> list[str]:
    """The reports of subagents whose call was cut short before it could give them."""
    calls = {call.id for entry in turn if isinstance(entry, Reply) and of_open_calls for call in entry.calls}
    results = {entry.call_id: entry.status for entry in turn if isinstance(entry, Result)}
    calls = {call for call in (*calls, *results) if results.get(call, "cancelled") == "cancelled"}
    reports = (entry for entry in turn if isinstance(entry, Reported) and entry.call_id in calls)
    return [cut_middle(describe_report(report), _MOST_REPORT_BYTES) for report in reports]


def missing_results(turn: list[Entry], reason: StopReason) -> list[Result]:
    started = {entry.call_id for entry in turn if isinstance(entry, Started)}
    answered = {entry.call_id for entry in turn if isinstance(entry, Result)}
    results = []
    calls = [call for entry in turn if isinstance(entry, Reply) for call in entry.calls]
    for call in (*calls, *(entry.call for entry in turn if isinstance(entry, Subcall))):
        if call.id in answered:
            continue
        if call.id not in started:
            results.append(Result(call_id=call.id, status="skipped", text="Not run: the turn ended first."))
        elif reason in ("cancelled", "max_time"):
            text = "Cancelled while running. Check what it did before relying on it."
            results.append(Result(call_id=call.id, status="cancelled", text=text))
        else:
            results.append(Result(call_id=call.id, status="unknown", text=_UNKNOWN))
    return results
