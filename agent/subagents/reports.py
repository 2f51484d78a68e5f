"""Finds subagents' runs and reports among a session's entries, and builds a report from a run's entries."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from agent.config.roles import Role
from agent.transcript.changes.entries import changes_in
from agent.transcript.events import Subagent
from agent.transcript.narrator import describe_ending, final_answer
from sessions.ledger import entries
from sessions.ledger.entries import Delegated, Entry, Reported, usage_of
from sessions.ledger.hash_chain import StoredEntry
from sessions.ledger.values import ChildStatus, escape_path, total_usage
from tools.checkpoints.changes import FileChange
from tools.checkpoints.worktrees.merge_back import net_changes
from tools.workspace.folders import Folders

_MAX_PARTIAL_RESULT_ITEMS = 20
_MAX_TITLE_CHARS = 200


def identify_subagent(start: Delegated, parent_id: str, parent_name: str) -> Subagent:
    """How events refer to the run that began with `start`. `parent_name` is empty for the top session."""
    return Subagent(
        id=start.child,
        parent=parent_id,
        run=f"{start.child[:8]}-{start.number}",
        name=f"{parent_name}/{start.name}".lstrip("/"),
        goal=start.goal,
        call_id=start.call_id,
        worktree=start.worktree,
    )


def stored_role(start: Delegated) -> Role:
    """The role as it was defined when the run began, whatever has become of its file since."""
    return Role.model_validate(start.definition) if start.definition else Role()


def first_run(stored_entries: Sequence[StoredEntry]) -> list[StoredEntry]:
    """A subagent's entries up to and including the first end of a turn, or all of them if no turn ends."""
    run_entries = []
    for stored in stored_entries:
        run_entries.append(stored)
        if isinstance(stored.entry, entries.TurnEnded):
            break
    return run_entries


def unreported_starts(stored_entries: Iterable[StoredEntry]) -> list[Delegated]:
    """The starts of the runs that have no report among these entries."""
    starts: dict[str, Delegated] = {}
    for stored in stored_entries:
        if isinstance(stored.entry, Delegated):
            starts[stored.entry.child] = stored.entry
        elif isinstance(stored.entry, Reported):
            starts.pop(stored.entry.child, None)
    return list(starts.values())


def find_report(start: Delegated, stored_entries: Iterable[StoredEntry]) -> Reported | None:
    """The subagent's first report after `start`, which is the one that carries the run's cost."""
    has_started = False
    for stored in stored_entries:
        if not has_started:
            has_started = stored.entry == start
        elif isinstance(stored.entry, Reported) and stored.entry.child == start.child:
            return stored.entry
    return None


def as_already_counted(report: Reported) -> Reported:
    """A copy of `report` without its cost, which an earlier turn has counted."""
    return report.model_copy(update={"usage": None, "is_earlier": True})


def changes_by_call(run_entries: Sequence[StoredEntry]) -> list[list[FileChange]]:
    """The file changes of a run, in one list for each call that made some."""
    return [changes_in([stored.entry]) for stored in run_entries if isinstance(stored.entry, entries.Changed)]


def build_report(
    start: Delegated,
    run_entries: Sequence[StoredEntry],
    cwd: Path,
    *,
    status_if_unfinished: ChildStatus,
    orphans: Sequence[Reported] = (),
) -> Reported:
    """Sum up a run for its parent: its status, result, changed files and cost.

    `orphans` are the reports of its own subagents that a crash kept it from collecting.
    """
    run = [stored.entry for stored in run_entries]
    status = status_if_unfinished
    detail = ""
    if run and isinstance(run[-1], entries.TurnEnded):
        status, detail = _status_and_detail(run, run[-1])

    result = _result_text(run)
    if start.worktree:
        result = result.replace(start.worktree, str(cwd))

    folders = Folders(Path(start.worktree or cwd))
    paths = _changed_files(run_entries) | _files_edited_without_checkpoint(run)
    run += orphans
    paid_for = [entry for entry in run if isinstance(entry, entries.Reply | entries.Consulted | Reported)]
    nested_reports = [entry for entry in run if isinstance(entry, Reported)]
    return Reported(
        call_id=start.call_id,
        child=start.child,
        name=start.name,
        role=start.role,
        status=status,
        detail=detail,
        result=result,
        files=tuple(escape_path(folders.display_name(Path(path))) for path in sorted(paths)),
        usage=total_usage([usage for usage in map(usage_of, paid_for) if usage]),
        is_priced=not any(map(entries.has_unknown_cost, paid_for)),
        subagents=tuple(nested.model_copy(update={"result": ""}) for nested in nested_reports),
        hash=run_entries[-1].hash if run_entries else "",
    )


def _changed_files(run_entries: Sequence[StoredEntry]) -> set[str]:
    """The paths, other than folders, that differ between the start of a run and its end."""
    paths = set()
    for change in net_changes(changes_by_call(run_entries)):
        is_folder = any(version and version.kind == "folder" for version in (change.before, change.after))
        if not is_folder:
            paths.add(change.path)
    return paths


def _files_edited_without_checkpoint(run: Sequence[Entry]) -> set[str]:
    """The paths on the cards of calls that had no checkpoint. Nothing else says what those changed."""
    call_ids = {entry.call_id for entry in run if isinstance(entry, entries.Changed) and entry.gap}
    paths: set[str] = set()
    for entry in run:
        if isinstance(entry, entries.Announced) and entry.call_id in call_ids:
            paths.update(location.path for location in entry.card.locations)
    return paths


def _status_and_detail(run: Sequence[Entry], ending: entries.TurnEnded) -> tuple[ChildStatus, str]:
    """The status of a run that has ended, and a sentence that explains it where one is needed."""
    if ending.reason == "failed":
        return "failed", ending.detail
    if ending.reason in ("cancelled", "interrupted"):
        return ending.reason, ""
    if ending.reason != "end_turn":
        return "stopped", f"{describe_ending(ending.reason)}."
    if any(isinstance(entry, entries.Answered) and entry.choice == "unavailable" for entry in run):
        return "blocked", "It needed an approval, and nobody could be asked."

    replies = [entry for entry in run if isinstance(entry, entries.Reply)]
    if replies and replies[-1].calls:  # Only a rejection ends a subagent's turn at a reply with calls.
        return "rejected", "The user rejected one of its calls."
    return "done", ""


def _result_text(run: Sequence[Entry]) -> str:
    """The subagent's final answer or, if it stopped before giving one, the last things it said and did."""
    last_reply = None
    unfinished_text: list[str] = []  # This was streamed after the last whole reply.
    for entry in run:
        if isinstance(entry, entries.Reply):
            last_reply = entry
            unfinished_text.clear()
        elif isinstance(entry, entries.Streamed):
            unfinished_text.append(entry.text)
    if last_reply and not last_reply.calls and not any(unfinished_text):
        return final_answer(run)

    activity = []
    for entry in run:
        if isinstance(entry, entries.Reply) and entry.text.strip():
            activity.append(entry.text.strip())
        elif isinstance(entry, entries.Announced):
            activity.append(f"[{entry.card.title[:_MAX_TITLE_CHARS]}]")
    lines = [*activity[-_MAX_PARTIAL_RESULT_ITEMS:], "".join(unfinished_text)]
    return "\n".join(filter(None, lines))
