"""What a subagent's run came to, read from its own entries, and put into words for its parent."""

from collections.abc import Iterable, Sequence
from itertools import dropwhile
from pathlib import Path

from agent.config.roles import Role
from agent.transcript.changes.entries import changes_in
from agent.transcript.events import Subagent
from agent.transcript.narrator import describe_ending, final_answer
from sessions.ledger import entries, values
from sessions.ledger.entries import Delegated, Reported, usage_of
from sessions.ledger.hash_chain import StoredEntry
from sessions.ledger.values import ChildStatus, total_usage
from tools.checkpoints.changes import FileChange
from tools.checkpoints.worktrees.merge_back import net_changes
from tools.workspace.folders import Folders


def child_of(start: Delegated, parent_id: str, parent_name: str) -> Subagent:
    name = f"{parent_name}/{start.name}".lstrip("/")
    return Subagent(
        start.child,
        parent_id,
        f"{start.child[:8]}-{start.number}",
        name,
        start.goal,
        start.call_id,
        start.worktree,
    )


def role_of(start: Delegated | None) -> Role:
    """As it stood then, whatever has become of its file."""
    return Role.model_validate(start.definition) if start and start.definition else Role()


def first_run(stored: Sequence[StoredEntry]) -> list[StoredEntry]:
    """Of a child's entries after a run's start, those of that run."""
    end = next(
        (place for place, each in enumerate(stored) if isinstance(each.entry, entries.TurnEnded)), None
    )
    return list(stored if end is None else stored[: end + 1])


def outstanding(stored: Iterable[StoredEntry]) -> list[Delegated]:
    """The runs that have begun and have no report."""
    starts: dict[str, Delegated] = {}
    for entry in (each.entry for each in stored):
        if isinstance(entry, Delegated):
            starts[entry.child] = entry
        elif isinstance(entry, Reported):
            starts.pop(entry.child, None)
    return list(starts.values())


def report_after(start: Delegated, stored: Iterable[StoredEntry]) -> Reported | None:
    """The first report of that run, which is the one that carries its cost."""
    since = dropwhile(lambda entry: entry != start, (each.entry for each in stored))
    return next((e for e in since if isinstance(e, Reported) and e.child == start.child), None)


def as_earlier(report: Reported) -> Reported:
    return report.model_copy(update={"usage": None, "is_earlier": True})


def changes_by_call(run: Sequence[StoredEntry]) -> list[list[FileChange]]:
    return [changes_in([each.entry]) for each in run if isinstance(each.entry, entries.Changed)]


def report_of(
    start: Delegated,
    run: Sequence[StoredEntry],
    cwd: Path,
    *,
    otherwise: ChildStatus,
    orphans: Sequence[Reported] = (),
) -> Reported:
    """`otherwise` is its status if it has no ending."""
    made = [each.entry for each in run]
    ending = made[-1] if made and isinstance(made[-1], entries.TurnEnded) else None
    status, detail = _status(made, ending) if ending else (otherwise, "")
    made += orphans
    paid = [e for e in made if isinstance(e, entries.Reply | entries.Consulted | Reported)]
    folders = Folders(Path(start.worktree or cwd))
    files = [
        c
        for c in net_changes(changes_by_call(run))
        if "folder" not in {v.kind for v in (c.before, c.after) if v}
    ]
    # Where there are no checkpoints, only its cards say what it changed.
    unkept = {entry.call_id for entry in made if isinstance(entry, entries.Changed) and entry.gap}
    cards = (entry.card for entry in made if isinstance(entry, entries.Announced) and entry.call_id in unkept)
    edited = {place.path for card in cards for place in card.locations}
    return Reported(
        call_id=start.call_id,
        child=start.child,
        name=start.name,
        role=start.role,
        status=status,
        detail=detail,
        result=_result(made).replace(start.worktree, str(cwd)) if start.worktree else _result(made),
        files=tuple(
            values.escape_path(folders.display_name(Path(p)))
            for p in sorted({c.path for c in files} | edited)
        ),
        usage=total_usage([usage for entry in paid if (usage := usage_of(entry))]),
        is_priced=not any(map(entries.has_unknown_cost, paid)),
        subagents=tuple(e.model_copy(update={"result": ""}) for e in made if isinstance(e, Reported)),
        hash=run[-1].hash if run else "",
    )


def _status(made: Sequence[entries.Entry], ending: entries.TurnEnded) -> tuple[ChildStatus, str]:
    answers = [entry for entry in made if isinstance(entry, entries.Answered)]
    if ending.reason in ("cancelled", "interrupted", "failed"):
        return ending.reason, ending.detail * (ending.reason == "failed")
    if ending.reason != "end_turn":
        return "stopped", f"{describe_ending(ending.reason)}."
    if any(answer.choice == "unavailable" for answer in answers):
        return "blocked", "It needed an approval, and nobody could be asked."
    last = next((entry for entry in reversed(made) if isinstance(entry, entries.Reply)), None)
    if last and last.calls:  # only a rejection ends a child's turn with calls
        return "rejected", "The user rejected one of its calls."
    return "done", ""


def _result(made: Sequence[entries.Entry]) -> str:
    """Its last words, or where it stopped among its calls, all that it said and did."""
    last = max((place for place, entry in enumerate(made) if isinstance(entry, entries.Reply)), default=-1)
    unfinished = "".join(entry.text for entry in made[last + 1 :] if isinstance(entry, entries.Streamed))
    if last >= 0 and isinstance(reply := made[last], entries.Reply) and not reply.calls and not unfinished:
        return final_answer(made)
    told = []
    for entry in made:
        if isinstance(entry, entries.Reply) and entry.text.strip():
            told.append(entry.text.strip())
        elif isinstance(entry, entries.Announced):
            told.append(f"[{entry.card.title[:200]}]")
    return "\n".join(filter(None, [*told[-20:], unfinished]))
