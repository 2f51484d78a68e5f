"""Saves a text file: through the editor where that is safe, and otherwise straight to the disk."""

import asyncio
from contextlib import suppress
from pathlib import Path

from tools.base import durable_writes
from tools.base.cancellation import uninterrupted
from tools.base.diffs import unified_diff
from tools.base.encoding import Encoding
from tools.base.errors import ToolError
from tools.base.line_endings import with_newlines
from tools.documents.buffer_conflicts import BufferComparison
from tools.documents.file_encodings import FileEncodings
from tools.documents.reader import DocumentReader
from tools.documents.text_document import TextDocument
from tools.workspace.interface import Buffers, Workspace

_WRITE_PERMISSIONS = 0o222
_MAX_DIFF_LINES = 80


class DocumentWriter:
    def __init__(
        self, workspace: Workspace, buffers: Buffers | None, reader: DocumentReader, encodings: FileEncodings
    ) -> None:
        self._workspace = workspace
        self._buffers = buffers
        self._reader = reader
        self._encodings = encodings

    async def save(self, document: TextDocument, raw: str) -> tuple[TextDocument, str]:
        """Replace the text of `document` with `raw`. Returns a new reading, and remarks for the model."""
        path = document.path
        current = await self._read_if_unchanged(document)
        encoding = await asyncio.to_thread(current.encoding_for, raw)
        data = await asyncio.to_thread(encoding.encode, raw)

        self.require_writable(current)
        editor = self._editor_to_write_through(current, raw, encoding)
        if editor:
            await _write_in_editor(editor, path, raw)
        else:
            await uninterrupted(self._workspace.write(path, data))

        if self._encodings.is_remembered(path):
            self._encodings.remember(path, data, encoding)
        if editor and (current.in_editor or await self._reader.editor_gives_text(path)):
            # Some editors save the new text, and some only put it in the buffer. The next reading tells.
            comparison = BufferComparison(current.comparison.disk, with_newlines(raw), "unsaved")
            self._reader.last_comparisons[path] = comparison

        saved = await self._reader.read(path)
        return saved, await asyncio.to_thread(_describe_editor_changes, saved, raw, data)

    def require_writable(self, document: TextDocument) -> None:
        """Raise ToolError if the file is read-only, or if no way of writing it would spare unsaved text."""
        name = self._workspace.folders.display_name(document.path)
        state = document.comparison.state
        if document.info and not document.info.mode & _WRITE_PERMISSIONS:
            raise ToolError(f"{name} is read-only. Ask the user whether it is meant to be changed.")
        if state == "conflict":
            raise ToolError(
                f"{name} has changed both on disk and in the editor, so nothing was written. "
                "Ask the user to save or reload it, then read it again."
            )
        if state == "unsaved" and not (self._buffers and self._buffers.can_write):
            raise ToolError(
                f"{name} has unsaved text, and this editor takes no writes. Ask the user to save it."
            )

    async def _read_if_unchanged(self, document: TextDocument) -> TextDocument:
        """Read the file again. Raises ToolError if it has changed since `document` was read."""
        current = await self._reader.read(document.path)
        # Where it is only a guess that the editor's text is the newer, a change on disk counts too.
        disk_changed = current.comparison.is_guess and current.data != document.data
        if current.text != document.text or disk_changed:
            name = self._workspace.folders.display_name(document.path)
            raise ToolError(
                f"{name} changed while this call was waiting, so nothing was written. "
                "Read it again and redo the change."
            )
        return current

    def _editor_to_write_through(
        self, document: TextDocument, raw: str, encoding: Encoding
    ) -> Buffers | None:
        """Return the editor if `raw` should be written through it, or None to write to the disk."""
        editor = self._buffers
        if not editor or not editor.can_write:
            return None
        if document.comparison.state == "unsaved":
            return editor

        # An editor applies a write as a difference from its own text, so a stale one would garble it.
        if document.comparison.state != "same" or document.editor_failed or document.editor_alters_endings:
            return None
        is_new_and_empty = not raw and not document.info
        if is_new_and_empty or not self._workspace.folders.root_of(document.path):
            return None
        if _any_editor_saves_exactly(raw, encoding) or editor.keeps_form(document.path, document.text or ""):
            return editor
        return None


async def _write_in_editor(editor: Buffers, path: Path, raw: str) -> None:
    """Write through the editor. A new file's folders are made first, since not every editor makes them."""
    missing_folders = await asyncio.to_thread(_missing_folders, path)
    if missing_folders:
        await asyncio.to_thread(durable_writes.make_folder, path.parent, mode=0o777)
    try:
        await editor.write(path, raw)
    except ToolError:
        with suppress(OSError):  # A folder that something has been put in meanwhile stays.
            for folder in missing_folders:
                await asyncio.to_thread(folder.rmdir)
        raise


def _missing_folders(path: Path) -> list[Path]:
    return [folder for folder in path.parents if not folder.exists()]


def _any_editor_saves_exactly(raw: str, encoding: Encoding) -> bool:
    """Whether `raw` is valid, plain UTF-8 with only LF or only CRLF endings, which no editor alters."""
    if encoding != Encoding():
        return False
    try:
        raw.encode()
    except UnicodeEncodeError:
        return False
    return "\r" not in raw or raw.count("\r") == raw.count("\r\n") == raw.count("\n")


def _describe_editor_changes(saved: TextDocument, raw: str, data: bytes) -> str:
    """Tell the model how the `saved` file differs from the intended text `raw` and bytes `data`."""
    remarks = []
    intended = with_newlines(raw)
    if (saved.text or "") not in (intended, f"{intended}\n"):
        difference = unified_diff(intended, saved.text or "", max_lines=_MAX_DIFF_LINES)
        remarks.append(f"The editor reformatted the file as it was written:\n{difference}")
    elif saved.text == intended and saved.comparison.state == "same" and saved.data != data:
        remarks.append("The editor saved the file with other line endings or another encoding.")

    if saved.comparison.state == "unsaved":
        remarks.append("The editor has not saved it, so commands still see the old text.")
    return "\n".join(remarks)
