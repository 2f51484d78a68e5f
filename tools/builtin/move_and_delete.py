"""The delete_file and move_file tools."""

import os
from pathlib import Path

from tools.base.cancellation import uninterrupted
from tools.base.errors import ToolError
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import FileDiff, FileLocation, Parameters, Tool, ToolAction, ToolCard, ToolContext
from tools.documents.text_document import TextDocument
from tools.policy.effects import Write
from tools.workspace.folder_scan import is_skipped_by_scan
from tools.workspace.interface import FileInfo

_SHOWN_BYTES = 200_000


class DeleteFile(Parameters):
    path: str


class MoveFile(Parameters):
    path: str
    new_path: str


async def _prepare_delete(call: DeleteFile, context: ToolContext) -> ToolAction:
    workspace = context.workspace
    path = await workspace.locate(call.path, follow=False)
    name = workspace.folders.display_name(path)
    info, document = await _inspect(context, path)
    if info.kind == "folder" and await workspace.list_folder(path):
        raise ToolError(f"{name} is a folder that is not empty. Delete its files first, or use a command.")
    if document and context.documents.changed_since_seen(document):
        raise ToolError(f"{name} has changed since you read it, so it was not deleted. Read it again first.")

    async def require_unchanged() -> None:
        if (await _inspect(context, path))[0] != info:
            raise ToolError(f"{name} changed while this call was waiting, so it was not deleted.")

    async def run() -> ToolOutcome:
        await require_unchanged()
        async with context.checkpoints.around_move(context.call_id, path, None):
            if info.size <= context.limits.checkpoint_file_bytes:  # Linking a larger one changes its time.
                await require_unchanged()
            await uninterrupted(workspace.remove(path))
        context.documents.record_move(path, None)
        return ToolOutcome(f"Deleted {name}.", display="")

    diffs = (FileDiff(str(path), document.text, None),) if document and info.size <= _SHOWN_BYTES else ()
    return ToolAction(
        ToolCard(f"Delete {name}", "delete", (FileLocation(str(path)),), diffs), (Write(path),), run
    )


async def _prepare_move(call: MoveFile, context: ToolContext) -> ToolAction:
    workspace = context.workspace
    source = await workspace.locate(call.path, follow=False)
    new_path = call.new_path + source.name * call.new_path.endswith(("/", os.sep))
    target = await workspace.locate(new_path, follow=False)
    names = f"{workspace.folders.display_name(source)} to {workspace.folders.display_name(target)}"

    async def check() -> None:
        info, _ = await _inspect(context, source)
        existing = await workspace.stat(target)
        # Where letter case is ignored, a file that only changes case is found at its new name too.
        recased = source != target and str(source).casefold() == str(target).casefold() and existing == info
        if existing and not (recased and target.name not in await workspace.list_folder(target.parent)):
            raise ToolError(
                f"{workspace.folders.display_name(target)} already exists. Give the full, unused new path."
            )
        if target.is_relative_to(source):
            raise ToolError("A folder cannot be moved into itself.")

    async def run() -> ToolOutcome:
        async with context.checkpoints.around_move(context.call_id, source, target):
            await check()
            await uninterrupted(workspace.move(source, target))
        context.documents.record_move(source, target)
        return ToolOutcome(f"Moved {names}.", display="")

    await check()
    hides = is_skipped_by_scan(workspace.folders.display_name(target)) and not is_skipped_by_scan(
        workspace.folders.display_name(source)
    )
    effects = (Write(source), Write(target, "Secrets that are moved there are no longer masked." * hides))
    return ToolAction(ToolCard(f"Move {names}", "move", (FileLocation(str(target)),)), effects, run)


async def _inspect(context: ToolContext, path: Path) -> tuple[FileInfo, TextDocument | None]:
    """What is at `path`, with its text if it has any. Raises if taking it away would lose unsaved work."""
    name = context.workspace.folders.display_name(path)
    info = await context.workspace.stat(path)
    if unsaved := await context.documents.find_unsaved_within(path):
        raise _unsaved(context.workspace.folders.display_name(unsaved))
    if info is None:
        raise ToolError(f"{name} does not exist. Use search with a glob to find files.")
    try:
        document = await context.documents.open(path)
    except ToolError:  # a folder, a link, or a binary or huge file
        return info, None
    if document.comparison.state in ("unsaved", "conflict"):
        raise _unsaved(name)
    return info, document


def _unsaved(name: str) -> ToolError:
    return ToolError(f"{name} has unsaved text in the editor. Ask the user to save or discard it first.")


DELETE_FILE = Tool("delete_file", "Delete a file or an empty folder.", DeleteFile, _prepare_delete)

MOVE_FILE = Tool(
    "move_file", "Move or rename a file or folder. It never overwrites anything.", MoveFile, _prepare_move
)
