"""What `/undo`, `/rewind` and `/redo` do. Each returns its answer to the user."""

import asyncio
from pathlib import Path

from agent.base.errors import BadRequestError
from agent.base.markdown import bullet_list, inline_code
from agent.commands.undo.git_changes import git_changes_of
from agent.commands.undo.git_restoration import GitInTheWayError
from agent.commands.undo.head_move import Move, make_move
from agent.commands.undo.interrupted import answer_to_repeat
from agent.commands.undo.new_repositories import with_new_repositories
from agent.commands.undo.shell_commands import ask_about_doubts, describe_others, stop_background_commands
from agent.runtime.toolbox.toolbox import Toolbox
from agent.transcript.changes.entries import (
    change_entries_of,
    changes_in,
    describe_unknown_changes,
    unsure_changes_in,
)
from agent.transcript.frontend import Approver
from agent.transcript.history import History
from agent.transcript.journal import Journal
from agent.transcript.undoable_turns import (
    NO_TURN,
    can_be_undone,
    did_anything,
    entries_made_here,
    find_turn,
    finished_turns,
    never_ran,
    quote_prompt,
    undoable_turns,
)
from sessions.ledger.entries import Note, Redone, Undone
from sessions.ledger.hash_chain import StoredEntry

_ELSEWHERE = "Changes made before this session came to this folder: for those no file was touched"
_NOTHING_TO_REDO = "There is nothing to redo. After a new prompt only files can come back, with `/redo PATH`."


async def undo_last(journal: Journal, toolbox: Toolbox, approver: Approver, count: int) -> str:
    """Take back the last `count` turns, whichever they are."""
    if answer := answer_to_repeat(journal.history, Undone):
        return answer

    turns = undoable_turns(journal.history)
    if not turns:
        return NO_TURN
    if count > len(turns):
        raise BadRequestError(f"The most turns that can be taken back is {len(turns)}.")
    return await rewind(journal, toolbox, approver, count)


async def undo_named(journal: Journal, toolbox: Toolbox, approver: Approver, name: str) -> str:
    """Take back the turn with this id, but only if no later turn did anything."""
    history = journal.history
    turns = undoable_turns(history)
    place = find_turn(turns, name)
    if place is None:
        if find_turn(list(filter(can_be_undone, finished_turns(history.stored))), name) is None:
            raise BadRequestError(f"This session has no turn {inline_code(name)} to take back.")
        return "That turn has already been taken back. Nothing was changed."

    later = [turn for turn in turns[place + 1 :] if did_anything(turn)]
    if later:
        return (
            f"Nothing was taken back, because {quote_prompt(turns[place])} is no longer the last turn: "
            f"{quote_prompt(later[-1])} came after it. `/rewind {len(turns) - place}` takes back all from there on."
        )
    return await rewind(journal, toolbox, approver, len(turns) - place)


async def rewind(journal: Journal, toolbox: Toolbox, approver: Approver, count: int) -> str:
    history = journal.history
    taken = [stored for turn in undoable_turns(history)[-count:] for stored in turn]
    unrun = [
        turn for turn in finished_turns(history.branch) if never_ran(turn) and turn[0].seq > taken[0].seq
    ]

    stopped, unstopped = await stop_background_commands(toolbox, taken)

    folders = toolbox.workspace.folders
    here = entries_made_here(history, folders.roots)
    changed = change_entries_of(taken, history)
    own = [entry for seq, entry in changed.items() if seq in here]
    calls = [[*unsure_changes_in([entry]), *changes_in([entry])] for entry in own]
    max_bytes = toolbox.checkpoints.limits.checkpoint_file_bytes
    calls = await asyncio.to_thread(with_new_repositories, calls, taken, max_bytes)
    undone = Undone(tip=history.open_turn()[0].parent, changes=())
    move = Move(
        taken[0].parent, undone, calls, [*describe_unknown_changes(taken, changed.values()), *unstopped]
    )
    if len(own) < len(changed):
        move.gaps.append(_ELSEWHERE)

    move.git_changes = await git_changes_of(journal, toolbox, taken)
    await ask_about_doubts(move, own, journal, toolbox, approver)

    try:
        report = await make_move(journal, toolbox, move)
    except GitInTheWayError as error:
        return f"Nothing was taken back. {error}"

    lead = (
        f"Took back {quote_prompt(taken)}."
        if count == 1
        else f"Took back {count} turns, from {quote_prompt(taken)} on."
    )
    dropped = bullet_list(
        "Queued after it and never run, so send it again if you want it:", [*map(quote_prompt, unrun)]
    )
    sections = [lead, stopped, *report, describe_others(own, folders), dropped, "`/redo` reverses this."]
    return "\n\n".join(filter(None, sections))


async def redo(journal: Journal, toolbox: Toolbox) -> str:
    history = journal.history
    if answer := answer_to_repeat(history, Redone):
        return answer

    last = _last_undo(history)
    if last is None or not isinstance(last.entry, Undone) or not 0 < last.entry.tip < last.seq:
        return _NOTHING_TO_REDO

    move = Move(last.entry.tip, Redone(changes=()))
    if last.seq in entries_made_here(history, toolbox.workspace.folders.roots):
        move.calls.append(changes_in([last.entry]))
        move.git_changes += last.entry.repositories
    elif last.entry.changes:
        move.gaps.append(_ELSEWHERE)

    try:
        report = await make_move(journal, toolbox, move)
    except GitInTheWayError as error:
        return f"Nothing was brought back. {error}"
    return "\n\n".join([f"Brought back {quote_prompt(undoable_turns(history)[-1])}.", *report])


async def redo_files(journal: Journal, toolbox: Toolbox, name: str) -> str:
    """Reverse what the latest undo to touch them did to a file, or to the files in a folder."""
    history, folders = journal.history, toolbox.workspace.folders
    here = entries_made_here(history, folders.roots)
    wanted = folders.cwd / name.strip("`'\"")
    for stored in reversed(history.stored):
        if not isinstance(stored.entry, Undone) or stored.seq not in here:
            continue
        changes = [
            change for change in changes_in([stored.entry]) if Path(change.path).is_relative_to(wanted)
        ]
        if changes:
            report = await make_move(journal, toolbox, Move(history.head, Redone(changes=()), [changes]))
            await journal.record(Note(text=f"The user brought back an undone version of {wanted}."))
            return "\n\n".join(report) or "It is already as it was before the undo."
    raise BadRequestError(f"No undo has changed {inline_code(name)}.")


def _last_undo(history: History) -> StoredEntry | None:
    """The latest undo on this branch, unless the conversation has gone on since."""
    for turn in reversed(list(finished_turns(history.branch))):
        if can_be_undone(turn):
            return None
        if isinstance(turn[0].entry, Undone):
            return turn[0]
    return None
