"""The delete_file and move_file tools."""

import os
from pathlib import Path

from tools.base.cancellation import uninterrupted
from tools.base.errors import ToolError
from tools.contract.tool import Action, Card, Context, Diff, Location, Outcome, Parameters, Tool
from tools.documents.documents import Document
from tools.policy.effects import Write
from tools.workspace.interface import FileInfo
from tools.workspace.path_kinds import is_unwatched

_SHOWN_BYTES = 200_000


class DeleteFile(Parameters):
    path: str


class MoveFile(Parameters):
    path: str
    new_path: str


async def _prepare_delete(call: DeleteFile, context: Context) -> Action:
    workspace = context.workspace
    path = await workspace.locate(call.path, follow=False)
    name = workspace.folders.name(path)
    info, document = await _inspect(context, path)
    if info.kind == "folder" and await workspace.names(path):
        raise ToolError(f"{name} is a folder that is not empty. Delete its files first, or use a command.")
    if document and context.documents.changed_since_seen(document):
        raise ToolError(f"{name} has changed since you read it, so it was not deleted. Read it again first.")

    async def require_unchanged() -> None:
        if (await _inspect(context, path))[0] != info:
            raise ToolError(f"{name} changed while this call was waiting, so it was not deleted.")

    async def run() -> Outcome:
        await require_unchanged()
        async with context.checkpoints.moving(context.call_id, path, None):
            if info.size <= context.limits.checkpoint_file_bytes:  # Linking a larger one changes its time.
                await require_unchanged()
            await uninterrupted(workspace.remove(path))
        context.documents.moved(path, None)
        return Outcome(f"Deleted {name}.", display="")

    diffs = (Diff(str(path), document.text, None),) if document and info.size <= _SHOWN_BYTES else ()
    return Action(Card(f"Delete {name}", "delete", (Location(str(path)),), diffs), (Write(path),), run)


async def _prepare_move(call: MoveFile, context: Context) -> Action:
    workspace = context.workspace
    source = await workspace.locate(call.path, follow=False)
    new_path = call.new_path + source.name * call.new_path.endswith(("/", os.sep))
    target = await workspace.locate(new_path, follow=False)
    names = f"{workspace.folders.name(source)} to {workspace.folders.name(target)}"

    async def check() -> None:
        info, _ = await _inspect(context, source)
        existing = await workspace.stat(target)
        # Where letter case is ignored, a file that only changes case is found at its new name too.
        recased = source != target and str(source).casefold() == str(target).casefold() and existing == info
        if existing and not (recased and target.name not in await workspace.names(target.parent)):
            raise ToolError(
                f"{workspace.folders.name(target)} already exists. Give the full, unused new path."
            )
        if target.is_relative_to(source):
            raise ToolError("A folder cannot be moved into itself.")

    async def run() -> Outcome:
        async with context.checkpoints.moving(context.call_id, source, target):
            await check()
            await uninterrupted(workspace.move(source, target))
        context.documents.moved(source, target)
        return Outcome(f"Moved {names}.", display="")

    await check()
    hides = is_unwatched(workspace.folders.name(target)) and not is_unwatched(workspace.folders.name(source))
    effects = (Write(source), Write(target, "Secrets that are moved there are no longer masked." * hides))
    return Action(Card(f"Move {names}", "move", (Location(str(target)),)), effects, run)


async def _inspect(context: Context, path: Path) -> tuple[FileInfo, Document | None]:
    """What is at `path`, with its text if it has any. Raises if taking it away would lose unsaved work."""
    name = context.workspace.folders.name(path)
    info = await context.workspace.stat(path)
    if unsaved := await context.documents.unsaved_within(path):
        raise _unsaved(context.workspace.folders.name(unsaved))
    if info is None:
        raise ToolError(f"{name} does not exist. Use search with a glob to find files.")
    try:
        document = await context.documents.open(path)
    except ToolError:  # a folder, a link, or a binary or huge file
        return info, None
    if document.sighting.standing in ("unsaved", "conflict"):
        raise _unsaved(name)
    return info, document


def _unsaved(name: str) -> ToolError:
    return ToolError(f"{name} has unsaved text in the editor. Ask the user to save or discard it first.")


DELETE_FILE = Tool("delete_file", "Delete a file or an empty folder.", DeleteFile, _prepare_delete)

MOVE_FILE = Tool(
    "move_file", "Move or rename a file or folder. It never overwrites anything.", MoveFile, _prepare_move
)
