"""A server's rename as one action, which changes every file or none."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tools.base.cancellation import uninterrupted
from tools.base.errors import CheckpointError, ToolError
from tools.base.line_endings import dominant_line_ending, with_endings
from tools.builtin.save_action import prepare_save
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import ToolAction, ToolCard, ToolContext
from tools.documents.text_document import TextDocument
from tools.language.messages import TextEdit, WorkspaceEdit, parse, path_of
from tools.language.server import Server

_MOST_FILES, _MOST_TRIES, _MOST_NAMED = 500, 3, 10
_FAULTS = (ToolError, OSError, CheckpointError)

Edits = dict[Path, list[TextEdit]]


async def renaming(
    server: Server, where: dict[str, Any], old: str, new: str, mentions: Sequence[Path], context: ToolContext
) -> ToolAction:
    """`mentions` are the files that have the name. The caller must be using `server`."""
    edits, documents = await _settled_edits(server, where | {"newName": new}, context)
    steps = []
    for document in documents:
        raw = await asyncio.to_thread(_applied, server, document.raw or "", edits[document.path])
        line = min(edit.range.start.line for edit in edits[document.path]) + 1
        steps.append(await _writing(context, document, raw, line))
    names = [context.workspace.folders.display_name(document.path) for document in documents]

    async def run() -> ToolOutcome:
        for name, document in zip(names, documents, strict=True):
            if (await context.documents.open_to_change(document.path)).raw != document.raw:
                raise ToolError(f"{name} changed while this call was waiting, so nothing was renamed.")
        remarks = await uninterrupted(_all_or_none(steps, documents, context))
        counts = ", ".join(f"{name} ({len(each)})" for name, each in zip(names, edits.values(), strict=True))
        lines = [f"{name}: {text}" for name, text in zip(names, remarks, strict=True) if text]
        if left := [context.workspace.folders.display_name(path) for path in mentions if path not in edits]:
            more = f" and {len(left) - _MOST_NAMED:,} more" * (len(left) > _MOST_NAMED)
            lines.append(f"Not changed, though the name occurs there: {', '.join(left[:_MOST_NAMED])}{more}.")
        lines.append("Comments and strings may still have the old name.")
        return ToolOutcome("\n".join([f"Renamed {old} to {new} in {counts}.", *lines]), display="")

    card = ToolCard(
        f"Rename {old} to {new} in {len(steps)} file{'s' * (len(steps) > 1)}",
        "edit",
        tuple(location for step in steps for location in step.card.locations),
        tuple(diff for step in steps for diff in step.card.diffs),
    )
    return ToolAction(card, tuple(effect for step in steps for effect in step.effects), run)


async def _settled_edits(
    server: Server, request: dict[str, Any], context: ToolContext
) -> tuple[Edits, list[TextDocument]]:
    """Positions hold only in the very text that the server has, so it is given each file and asked again."""
    for _ in range(_MOST_TRIES):
        edits = await _edits_in(await server.ask("textDocument/rename", request), context)
        documents = [await _open(path, context) for path in edits]
        texts = {document.path: document.raw for document in documents}
        if all(server.texts.get(path) == raw for path, raw in texts.items()):
            return edits, documents
        server.show({**server.texts, **texts})
    raise ToolError("The files keep changing, or some are of another language. Nothing was renamed.")


async def _edits_in(answer: Any, context: ToolContext) -> Edits:
    edits = Edits()
    for whole in parse(WorkspaceEdit, answer):
        parts = [(part.document.uri if part.document else "", part.edits) for part in whole.documents or ()]
        for uri, some in parts or (whole.changes or {}).items():
            if not (path := path_of(uri)):
                raise ToolError("This rename would move or create files. Use move_file and edit_file.")
            known = edits.setdefault(await context.workspace.locate(str(path)), [])
            known += [edit for edit in some if edit not in known]
    if not any(edits.values()):
        raise ToolError("The language server found nothing to rename there.")
    if len(edits) > _MOST_FILES:
        raise ToolError(f"This rename would change {len(edits):,} files, and the most is {_MOST_FILES}.")
    return {path: edits[path] for path in sorted(edits) if edits[path]}


async def _open(path: Path, context: ToolContext) -> TextDocument:
    folders = context.workspace.folders
    if folders.root_of(path) is None:
        raise ToolError(f"This rename would change {path}, outside the workspace. Nothing was renamed.")
    document = await context.documents.open_to_change(path)
    if document.raw is None:
        raise ToolError(f"This rename would change {folders.display_name(path)}, which is gone. Try again.")
    if await asyncio.to_thread(document.comparison.lines_only_on_disk):
        raise ToolError(
            f"The editor's text of {folders.display_name(path)} lacks lines. Ask the user to save it."
        )
    return document


def _applied(server: Server, raw: str, edits: list[TextEdit]) -> str:
    lines, ending, parts, done = server.lines(raw), dominant_line_ending(raw), list[str](), 0
    for edit in sorted(
        edits, key=lambda edit: (lines.offset(edit.range.start), lines.offset(edit.range.end))
    ):
        start, end = lines.offset(edit.range.start), lines.offset(edit.range.end)
        if not done <= start <= end:
            raise ToolError("The language server's edits overlap, so nothing was renamed.")
        parts += [raw[done:start], with_endings(edit.text, ending)]
        done = end
    return "".join([*parts, raw[done:]])


async def _writing(context: ToolContext, document: TextDocument, raw: str, line: int) -> ToolAction:
    is_known = context.documents.changed_since_seen(document) is False
    return await prepare_save(context, document, raw, "", "", line=line, model_has_seen=is_known)


async def _all_or_none(
    steps: Sequence[ToolAction], documents: Sequence[TextDocument], context: ToolContext
) -> list[str]:
    """Returns each step's remarks."""
    remarks: list[str] = []
    try:
        for step in steps:
            remarks.append((await step.run()).text)
    except _FAULTS as error:
        name = context.workspace.folders.display_name
        stuck = [name(done.path) for done in documents[: len(remarks)] if not await _put_back(done, context)]
        state = f"These could not be changed back: {', '.join(stuck)}." if stuck else "Nothing was renamed."
        raise ToolError(
            f"{name(documents[len(remarks)].path)} could not be written: {error} {state}"
        ) from error
    return remarks


async def _put_back(document: TextDocument, context: ToolContext) -> bool:
    try:
        renamed = await context.documents.open(document.path)
        await (await _writing(context, renamed, document.raw or "", 1)).run()
    except _FAULTS:
        return False
    return True
