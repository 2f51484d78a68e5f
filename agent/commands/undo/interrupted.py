"""Finishes an undo or a redo whose process died, from the plan that it had stored."""

import asyncio

from agent.commands.undo.git_restoration import GitRestoration
from agent.commands.undo.head_move import conclude, plan_move
from agent.runtime.toolbox.toolbox import Toolbox
from agent.transcript.changes.entries import changes_in, to_stored_changes
from agent.transcript.history import History
from agent.transcript.journal import Journal
from agent.transcript.narrator import final_answer
from agent.transcript.undoable_turns import can_be_undone, entries_made_here, finished_turns
from sessions.ledger.entries import Changed, Redone, Said, TurnEnded, Undone
from tools.base.errors import CheckpointError
from tools.checkpoints.restore.partial_states import as_left_by_crash
from tools.documents.documents import Documents
from tools.workspace.missing_folders import describe_missing_folder

_COMMANDS = {Undone: "undo", Redone: "redo"}
_REPEATED = (
    "This `/{0}` has changed nothing, since the last one was interrupted. Send it again to go further."
)


async def finish_interrupted_move(journal: Journal, toolbox: Toolbox) -> str:
    """If the open turn is an undo or a redo, finish it. Returns words for the turn's ending, or nothing."""
    turn = journal.history.open_turn()
    stored = next((each for each in turn if isinstance(each.entry, Undone | Redone)), None)
    if stored is None or not isinstance(stored.entry, Undone | Redone):
        return ""

    command = _COMMANDS[type(stored.entry)]
    stopped = f"Talaria stopped in the middle of the {command}"
    finished = f"{stopped}, and has now finished it."
    has_answered = any(isinstance(each.entry, Said) for each in turn)
    if has_answered or not (stored.entry.changes or stored.entry.repositories):
        return finished

    obstacle = await toolbox.checkpoints.unavailable_reason() or await describe_missing_folder(
        toolbox.workspace
    )
    if stored.seq not in entries_made_here(journal.history, toolbox.workspace.folders.roots):
        obstacle = "the session has been opened in another folder"
    if not obstacle:
        try:
            report = await _finish(journal, toolbox, stored.entry)
        except CheckpointError as error:
            obstacle = str(error).rstrip(".")
        else:
            await journal.record(Said(text="\n\n".join([finished, *report])), live=False)
            return finished

    remedy = "/redo and then undo again" if command == "undo" else "/undo and then /redo"
    return f"{stopped}, and cannot finish it: {obstacle}. Once that is put right, send {remedy}."


def answer_to_repeat(history: History, kind: type[Undone | Redone]) -> str:
    """What to answer if the last move of this kind was interrupted, and nobody has been told so yet.

    A user who saw no answer sends the command again, and does not mean a second turn by it.
    """
    lead = _REPEATED.format(_COMMANDS[kind])
    for turn in reversed(list(finished_turns(history.branch))):
        first, ending = turn[0].entry, turn[-1].entry
        assert isinstance(ending, TurnEnded)
        answer = final_answer(stored.entry for stored in turn)
        was_interrupted = ending.reason == "interrupted"
        if isinstance(first, kind) and was_interrupted:
            return f"{lead}\n\n{answer or ending.detail}"

        was_told = answer.startswith(lead) and not was_interrupted
        if was_told or can_be_undone(turn) or isinstance(first, Undone | Redone):
            break
    return ""


async def _finish(journal: Journal, toolbox: Toolbox, entry: Undone | Redone) -> list[str]:
    checkpoints, workspace = toolbox.checkpoints, toolbox.workspace
    max_bytes = checkpoints.limits.checkpoint_file_bytes
    # An editor cannot be asked about a session that it is still opening. It keeps its unsaved text itself.
    disk_only = Documents(
        workspace, None, checkpoints.limits.editable_bytes, toolbox.documents.may_read_unasked
    )

    async with checkpoints.use_store() as store:
        owed = await asyncio.to_thread(as_left_by_crash, changes_in([entry]), store, max_bytes)
        # To make a change is to take back its reverse, which spares whatever the user has edited since.
        calls = [[change.reversed() for change in owed]]
        git_changes = [change.reversed() for change in entry.repositories]
        git = GitRestoration(store, journal.session_id, workspace.folders, is_resumed=True)
        plan = await plan_move(toolbox, disk_only, git, calls, git_changes, {})
        await journal.record(Changed(call_id="", changes=to_stored_changes(plan.files.changes)), live=False)
        with toolbox.documents.command_running():
            await plan.carry_out()

    unmade = [change.reversed() for change in owed if change.path in plan.files.spared]
    if unmade:
        await journal.record(Changed(call_id="", changes=to_stored_changes(unmade)), live=False)
    return await conclude(journal, toolbox, plan, [])
