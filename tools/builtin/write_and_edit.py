"""The write_file and edit_file tools."""

import asyncio
import os
from typing import Self

from pydantic import Field, model_validator

from tools.base.errors import ToolError
from tools.base.line_endings import dominant_line_ending, with_endings
from tools.builtin.save_action import prepare_save
from tools.contract.tool import Parameters, Tool, ToolAction, ToolContext
from tools.documents.edit_matching import EditResult, apply_edit
from tools.documents.placeholders import refuse_placeholders
from tools.secrets.masks import Masker


class WriteFile(Parameters):
    path: str
    content: str


class SingleEdit(Parameters):
    old_text: str
    new_text: str
    replace_all: bool = False


class EditFile(Parameters):
    path: str
    old_text: str | None = None
    new_text: str | None = None
    replace_all: bool = False
    edits: list[SingleEdit] = Field([], description="Several edits, applied in order, all or none")

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        single = self.old_text is not None and self.new_text is not None
        if (self.old_text or self.new_text) if self.edits else not single:
            raise ValueError("give either old_text and new_text, or edits")
        return self

    def as_list(self) -> list[SingleEdit]:
        return self.edits or [
            SingleEdit(
                old_text=self.old_text or "", new_text=self.new_text or "", replace_all=self.replace_all
            )
        ]


async def _prepare_write(call: WriteFile, context: ToolContext) -> ToolAction:
    if call.path.endswith(("/", os.sep)):
        raise ToolError("path names a folder. Give a file's path: missing folders are made for it.")
    path = await context.workspace.locate(call.path)
    name = context.workspace.folders.display_name(path)
    document = await context.documents.open_to_change(path)
    old = document.text or ""
    raw = await asyncio.to_thread(context.masker.unmask, call.content, old)
    caution = await asyncio.to_thread(context.masker.reason_to_ask, call.content, old, raw)
    if document.raw and document.text:
        changed = context.documents.changed_since_seen(document)
        if changed is not False:
            state = "has changed since you read it" if changed else "already exists and you have not read it"
            raise ToolError(f"{name} {state}, so it was not overwritten. Read it first, then try again.")
        if unread := context.documents.first_unread_line(document):
            raise ToolError(
                f"You have read only part of {name}, so it was not overwritten. Use edit_file, or read "
                f"the rest first, from offset={unread}."
            )
        await asyncio.to_thread(refuse_placeholders, document.text, raw)
        raw = with_endings(raw.removeprefix("\ufeff"), dominant_line_ending(document.raw))
    verb, done = ("Create", "Created") if document.raw is None else ("Write", "Wrote")
    return await prepare_save(
        context,
        document,
        raw,
        f"{verb} {name}",
        f"{done} {name}.",
        line=None,
        model_has_seen=True,
        caution=caution,
    )


async def _prepare_edit(call: EditFile, context: ToolContext) -> ToolAction:
    path = await context.workspace.locate(call.path)
    name = context.workspace.folders.display_name(path)
    document = await context.documents.open_to_change(path)
    if document.raw is None:
        raise ToolError(
            f"{name} does not exist. Create it with write_file, or find the right path with search."
        )
    edits = call.as_list()
    changed = context.documents.changed_since_seen(document)
    if changed and any(edit.replace_all for edit in edits):
        raise ToolError(f"{name} has changed since you read it. Read it again before using replace_all.")

    unmasked = await asyncio.to_thread(_unmasked, edits, document.raw, context.masker)
    results = await asyncio.to_thread(_apply_all, document.raw, unmasked, context.masker)
    sent = "\n".join(edit.new_text for edit in edits)
    caution = await asyncio.to_thread(context.masker.reason_to_ask, sent, document.raw, results[-1].text)
    count = sum(result.count for result in results)
    summary = f"Edited {name}: {count} replacement{'s' * (count > 1)}, from line {results[0].line}."
    if any(result.loose for result in results):
        summary += " old_text differed in whitespace; the file's own indentation was kept."
    if changed:
        summary += (
            " The file had changed since you read it. Those changes were kept; read it again to see them."
        )
    return await prepare_save(
        context,
        document,
        results[-1].text,
        f"Edit {name}",
        summary,
        line=results[0].line,
        model_has_seen=changed is False,
        caution=caution,
    )


def _unmasked(edits: list[SingleEdit], raw: str, masker: Masker) -> list[SingleEdit]:
    return [
        SingleEdit(
            old_text=masker.unmask(edit.old_text, raw),
            new_text=masker.unmask(edit.new_text, raw),
            replace_all=edit.replace_all,
        )
        for edit in edits
    ]


def _apply_all(raw: str, edits: list[SingleEdit], masker: Masker) -> list[EditResult]:
    results = []
    for number, edit in enumerate(edits, 1):
        try:
            refuse_placeholders(edit.old_text, edit.new_text)
            edited = apply_edit(
                raw,
                edit.old_text,
                edit.new_text,
                replace_all=edit.replace_all,
                find_hidden=masker.masked_spans,
            )
            results.append(edited)
        except ToolError as error:
            if len(edits) == 1:
                raise
            fault = str(error).replace(" Nothing was changed.", "", 1)
            after = " after the edits before it" * (number > 1)
            raise ToolError(
                f"No edit was applied, so send them all again. Edit {number} of {len(edits)} failed{after}: "
                f"{fault}"
            ) from error
        raw = results[-1].text
    return results


WRITE_FILE = Tool(
    "write_file",
    "Create a file, or replace all of one that you have read. Missing folders are made. "
    "Prefer edit_file for changing part of a file.",
    WriteFile,
    _prepare_write,
)

EDIT_FILE = Tool(
    "edit_file",
    "Replace old_text with new_text in a file. old_text must be copied exactly and match in one place, so "
    "include enough lines around it; or set replace_all. Line endings and encoding are kept for you.",
    EditFile,
    _prepare_edit,
)
