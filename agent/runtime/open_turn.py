"""Reads how far an unfinished turn has come, so that another process can go on with it."""

from itertools import takewhile

from sessions.ledger.entries import Answered, Delegated, Entry, Note, Prompt, Reply, Result
from sessions.ledger.values import ToolCall


def unfinished_reply(turn: list[Entry]) -> Reply | None:
    """The turn's last reply, unless the model is to be asked next in any case."""
    reply = next((entry for entry in reversed(turn) if isinstance(entry, Reply)), None)
    is_answered = any(isinstance(entry, Note | Prompt) for entry in entries_after_last(turn, Reply))
    return None if reply is None or reply.is_cut or (is_answered and not reply.calls) else reply


def calls_left(turn: list[Entry], calls: tuple[ToolCall, ...]) -> tuple[ToolCall, ...] | None:
    """Those of the last reply that have no result. None if a rejection has ended the turn."""
    latest = entries_after_last(turn, Reply)
    answered = {entry.call_id for entry in latest if isinstance(entry, Result)}
    left = tuple(call for call in calls if call.id not in answered)
    awaits_children = any(
        isinstance(entry, Delegated) and left and entry.call_id == left[0].id for entry in latest
    )
    return None if is_ended_by_rejection(turn) and not awaits_children else left


def is_ended_by_rejection(turn: list[Entry]) -> bool:
    """A call of its last reply is, and with no reason for the model to go on from."""
    return any(
        isinstance(e, Answered) and e.choice == "reject" and not e.reason
        for e in entries_after_last(turn, Reply)
    )


def entries_after_last(turn: list[Entry], kind: type[Entry]) -> list[Entry]:
    return list(takewhile(lambda entry: not isinstance(entry, kind), reversed(turn)))[::-1]
