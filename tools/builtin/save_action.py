"""The action that saves a file."""

import asyncio
from pathlib import Path

from tools.base import durable_writes
from tools.base.diffs import changed_region
from tools.base.line_endings import with_newlines
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import FileDiff, FileLocation, ToolAction, ToolCard, ToolContext
from tools.documents.text_document import TextDocument
from tools.policy.effects import Write

_WHOLE_DIFF_CHARS = 200_000


_IN_DOUBT = (
    "The editor's text lacks {lines} of the file on disk, so the diff is against the disk. If that is not "
    "your own unsaved work, reject this and reload the file."
)


async def prepare_save(
    context: ToolContext,
    document: TextDocument,
    raw: str,
    title: str,
    summary: str,
    *,
    line: int | None,
    model_has_seen: bool,
    caution: str = "",
) -> ToolAction:
    """The action that writes `raw`. `model_has_seen` says that the model has seen this version of the file."""
    data = document.encoding_for(raw).encode(raw)  # fail before the user is asked, not after

    unread = line is not None and context.documents.first_unread_line(document)
    in_doubt = len(await asyncio.to_thread(document.comparison.lines_only_on_disk))

    async def run() -> ToolOutcome:
        kept = (
            await asyncio.to_thread(_keep_disk_text, document, context.long_output_file) if in_doubt else ""
        )
        async with context.checkpoints.around_write(context.call_id, document.path, document.content, data):
            saved, remarks = await context.documents.save(document, raw)
        if saved.content is not None and saved.content != data:
            await context.checkpoints.record_rewrite(context.call_id, document.path, data, saved.content)
        if model_has_seen:
            context.documents.mark_seen(saved, range(0) if unread else None)
        remarks = f"{kept}\n{remarks}".strip()
        return ToolOutcome(f"{summary}\n{remarks}".strip(), display=remarks.partition("\n")[0].rstrip(":"))

    old = document.comparison.disk if in_doubt else document.text
    diff = await asyncio.to_thread(diff_for_card, str(document.path), old, with_newlines(raw))
    card = ToolCard(title, "edit", (FileLocation(str(document.path), line),), (diff,))
    if in_doubt:
        doubt = _IN_DOUBT.format(lines=f"{in_doubt} line{'s' * (in_doubt > 1)}")
        caution = f"{doubt} {caution}".strip()
    return ToolAction(card, (Write(document.path, caution),), run)


def _keep_disk_text(document: TextDocument, spill_file: Path) -> str:
    copy = spill_file.with_suffix(".disk")
    durable_writes.write_file(copy, document.data or b"")
    return f"The editor's text lacked lines that were on disk. The disk's version is kept in {copy}."


def diff_for_card(path: str, old: str | None, new: str) -> FileDiff:
    if old is None or len(old) + len(new) <= _WHOLE_DIFF_CHARS:
        return FileDiff(path, old, new)
    skipped, before, after = changed_region(old, new)  # every change, without the bulk around them
    return FileDiff(path, "".join(before), "".join(after), skipped)
