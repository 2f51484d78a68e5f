"""Receipts: what happened in each turn, read from its entries. The last entry's hash seals it."""

from collections.abc import Iterator, Sequence
from typing import Literal, TypeVar

from pydantic import Field, PositiveInt

from sessions.ledger import entries, values
from sessions.ledger.entries import Hooked, Reported
from sessions.ledger.hash_chain import StoredEntry
from sessions.ledger.values import (
    CallStatus,
    Mode,
    Options,
    PathChange,
    StopReason,
    StoredModel,
    Usage,
    total_usage,
)

_Brief = entries.Setup | entries.Note | entries.Prompt | entries.Result  # what can name a memory or a skill

E = TypeVar("E", bound=StoredModel)


class ReceiptApproval(StoredModel):
    reason: str  # why the user was asked
    choice: str | None  # None: the turn ended first
    by: str | None


class ReceiptCall(StoredModel):
    id: str
    tool: str
    title: str
    input: str
    output: str
    status: CallStatus
    exit_code: int | None
    approval: ReceiptApproval | None
    allowed_by: str | None  # None: it never started
    backend: str | None
    sandbox: str | None = None
    within: str | None = None  # the call whose code made this one


class ReceiptStep(StoredModel):
    """One reply of the model."""

    time: str
    model: str
    text: str
    usage: Usage | None
    calls: tuple[ReceiptCall, ...]
    purpose: str | None = None  # of side work, such as a summary


class EntrySeal(StoredModel):
    seq: PositiveInt
    kind: str
    hash: str


class Receipt(StoredModel):
    format: Literal["talaria-receipt-1"] = "talaria-receipt-1"
    session: str
    turn: int
    started: str
    ended: str
    prompts: tuple[str, ...]  # more than one if it was steered
    outcome: StopReason
    detail: str
    model: str | None  # None: no model was asked, as for a slash command
    role: str | None
    mode: Mode | None
    cwd: str | None
    steps: tuple[ReceiptStep, ...]
    subagents: tuple[Reported, ...] = ()
    hooks: tuple[Hooked, ...] = ()
    files: tuple[PathChange, ...]
    instructions: tuple[str, ...]
    memories: tuple[str, ...]
    skills: tuple[str, ...]
    usage: Usage | None
    entries: tuple[EntrySeal, ...] = Field(min_length=1)
    previous_hash: str
    hash: str

    def is_priced(self) -> bool:
        """Whether `usage` holds all that the turn cost."""
        steps_are = all(values.is_priced(step.usage) for step in self.steps)
        return steps_are and not any(map(entries.has_unknown_cost, self.subagents))

    def calls(self) -> list[ReceiptCall]:
        return [call for step in self.steps for call in step.calls]


def receipts_of(session_id: str, stored: Sequence[StoredEntry]) -> list[Receipt]:
    """One for each finished turn, in the order they happened. A turn that was undone keeps its receipt."""
    receipts, start = list[Receipt](), 0
    briefs: dict[int, tuple[Options | None, tuple[_Brief, ...]]] = {0: (None, ())}
    for place, each in enumerate(stored):
        options, given = briefs.get(each.parent, briefs[0])
        match each.entry:
            case entries.Setup():
                options, given = each.entry.options, (each.entry, *given)  # the first prompt comes before it
            case entries.Configured():
                options = each.entry.options
            case entries.Note() | entries.Prompt() | entries.Result() if any(
                _named_in([each.entry]).values()
            ):
                given = (*given, each.entry)
            case entries.Cleared():
                given = tuple(brief for brief in given[:1] if isinstance(brief, entries.Setup))
            case entries.TurnEnded():
                previous = stored[start - 1].hash if start else ""
                turn, start = stored[start : place + 1], place + 1
                receipts.append(_receipt(session_id, len(receipts) + 1, turn, previous, options, given))
        briefs[each.seq] = (options, given)
    return receipts


def _receipt(
    session_id: str,
    number: int,
    turn: Sequence[StoredEntry],
    previous_hash: str,
    options: Options | None,
    given: tuple[_Brief, ...],
) -> Receipt:
    (ending,) = _all(turn, entries.TurnEnded)
    prompts, steps = _all(turn, entries.Prompt), tuple(_steps(turn))
    used = options if any(not prompt.local for prompt in prompts) else None
    named = _named_in(given if used else ())
    return Receipt(
        session=session_id,
        turn=number,
        started=turn[0].time,
        ended=turn[-1].time,
        prompts=tuple(prompt.text() for prompt in prompts),
        outcome=ending.reason,
        detail=ending.detail,
        model=used.model if used else next((step.model for step in steps), None),
        role=used.role if used else None,
        mode=used.mode if used else None,
        cwd=options.cwd if options else None,
        steps=steps,
        subagents=tuple(_all(turn, Reported)),
        hooks=tuple(_all(turn, Hooked)),
        files=_net_changes(turn),
        instructions=named["sources"],
        memories=named["memories"],
        skills=named["skills"],
        usage=total_usage([usage for each in turn if (usage := entries.usage_of(each.entry))]),
        entries=tuple(EntrySeal(seq=each.seq, kind=each.entry.kind, hash=each.hash) for each in turn),
        previous_hash=previous_hash,
        hash=turn[-1].hash,
    )


def _named_in(given: Sequence[_Brief]) -> dict[str, tuple[str, ...]]:
    return {
        field: tuple(dict.fromkeys(name for entry in given for name in getattr(entry, field, ())))
        for field in ("sources", "memories", "skills")
    }


def _steps(turn: Sequence[StoredEntry]) -> Iterator[ReceiptStep]:
    titles = {entry.call_id: entry.card.title for entry in _all(turn, entries.Announced)}
    asks = {entry.call_id: entry for entry in _all(turn, entries.Asked)}
    answers = {entry.call_id: entry for entry in _all(turn, entries.Answered)}
    starts = {entry.call_id: entry for entry in _all(turn, entries.Started)}
    subcalls = _all(turn, entries.Subcall)
    results = {entry.call_id: entry for entry in _all(turn, entries.Result)}

    def describe(call: values.ToolCall, within: str | None = None) -> ReceiptCall:
        ask, answer, start = asks.get(call.id), answers.get(call.id), starts.get(call.id)
        result = results.get(call.id) or entries.Result(call_id=call.id, status="unknown", text="")
        choice, by = (answer.choice, answer.by) if answer else (None, None)
        return ReceiptCall(
            id=call.id,
            tool=call.name,
            title=titles.get(call.id, call.name),
            input=call.arguments,
            output=result.text,
            status=result.status,
            exit_code=result.exit_code,
            approval=ReceiptApproval(reason=ask.reason, choice=choice, by=by) if ask else None,
            allowed_by=start.allowed_by if start else None,
            backend=start.backend if start else None,
            sandbox=(start.sandbox or None) if start else None,
            within=within,
        )

    for each in turn:
        if isinstance(reply := each.entry, entries.Reply):
            ids = {call.id for call in reply.calls}
            inner = (describe(sub.call, sub.within) for sub in subcalls if sub.within in ids)
            calls = (*map(describe, reply.calls), *inner)
            yield ReceiptStep(
                time=each.time, model=reply.model, text=reply.text, usage=reply.usage, calls=calls
            )
        elif isinstance(side := each.entry, entries.Consulted):
            yield ReceiptStep(
                time=each.time,
                model=side.model,
                text=side.text,
                usage=side.usage,
                calls=(),
                purpose=side.purpose,
            )


def _net_changes(turn: Sequence[StoredEntry]) -> tuple[PathChange, ...]:
    net: dict[str, PathChange] = {}
    for each in turn:
        if isinstance(each.entry, entries.Changed | entries.Undone | entries.Redone):
            for change in each.entry.changes:
                before = net.get(change.path, change).before
                net[change.path] = PathChange(path=change.path, before=before, after=change.after)
    # Two versions of which no copy was kept look the same, yet are recorded only because they differ.
    return tuple(
        change
        for _, change in sorted(net.items())
        if change.before != change.after
        or (change.after and change.after.kind != "folder" and not change.after.blob)
    )


def _all(turn: Sequence[StoredEntry], shape: type[E]) -> list[E]:
    return [each.entry for each in turn if isinstance(each.entry, shape)]
