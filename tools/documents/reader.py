"""Reads a text file from both the disk and the editor, and decides which of the two is newer."""

import asyncio
from dataclasses import dataclass, replace
from pathlib import Path

from tools.backends import local_files
from tools.base.encoding import Encoding
from tools.base.encoding_detection import detect_encoding
from tools.base.errors import EditorDeclinedError, ToolError
from tools.base.line_endings import dominant_line_ending, with_endings, with_newlines
from tools.documents.buffer_conflicts import (
    BufferComparison,
    comparable_buffer_text,
    compare_with_disk,
    normalise_buffer,
)
from tools.documents.file_encodings import FileEncodings
from tools.documents.git_history import is_in_git
from tools.documents.text_document import TextDocument
from tools.workspace.interface import Buffers, FileInfo, Workspace

_RELOAD_WAITS_S = (0.05, 0.15)
# Less ASCII text than this takes less time to compare than to hand to a thread.
_MAX_BYTES_WITHOUT_THREAD = 32_000


@dataclass(frozen=True)
class _DocumentSources:
    """Everything that a TextDocument is built from."""

    path: Path
    info: FileInfo | None
    data: bytes | None  # The bytes on disk. None if there is no such file.
    encoding: Encoding | None  # None if it has yet to be detected.
    editor_text: str | None  # None if the editor gave none.
    last: BufferComparison | None  # The comparison from when the file was last read.
    disk_was_rewritten: bool  # Whether the disk is known to have changes that the editor may lack.

    @property
    def is_quick_to_build(self) -> bool:
        if self.data is None:
            return False
        size = len(self.data) + len(self.editor_text or "")
        return size < _MAX_BYTES_WITHOUT_THREAD and self.data.isascii() and b"\0" not in self.data


class DocumentReader:
    """Reads one session's files, and remembers how each last compared with the editor's text."""

    def __init__(
        self, workspace: Workspace, buffers: Buffers | None, encodings: FileEncodings, max_bytes: int
    ) -> None:
        self.last_comparisons: dict[Path, BufferComparison] = {}
        self._workspace = workspace
        self._buffers = buffers
        self._encodings = encodings
        self._max_bytes = max_bytes
        self._command_times_ns: list[range] = []

    @property
    def has_editor(self) -> bool:
        return self._buffers is not None and self._buffers.can_read

    def record_command_time(self, start_ns: int, end_ns: int) -> None:
        self._command_times_ns.append(range(start_ns - local_files.CLOCK_TICK_NS, end_ns))

    async def read(self, path: Path, named_encoding: Encoding | None = None) -> TextDocument:
        """Read `path`. If the editor has newly fallen behind the disk, give it a moment to reload."""
        document = await self._read_once(path, named_encoding)
        for wait_s in _RELOAD_WAITS_S:
            is_editor_behind = document.comparison.state in ("stale", "conflict")
            if not is_editor_behind or document.comparison == self.last_comparisons.get(path):
                break
            await asyncio.sleep(wait_s)
            document = await self._read_once(path)

        if document.in_editor:
            self.last_comparisons[path] = document.comparison
        return document

    async def editor_gives_text(self, path: Path) -> bool:
        editor_text, _ = await self._ask_editor(path)
        return editor_text is not None

    async def _read_once(self, path: Path, named_encoding: Encoding | None = None) -> TextDocument:
        """Read the disk and the editor, and compare them. Raises ToolError unless it is editable text."""
        data = None
        if self._workspace.backend == "local" and not self.has_editor:  # One trip to a thread does for both.
            info, data = await asyncio.to_thread(local_files.info_and_contents, path, self._max_bytes)
        else:
            info = await self._workspace.stat(path)
        if info:
            self._require_editable(path, info)

        # The editor is asked first. If the user saves between the two readings, the disk is then the newer.
        editor_text, editor_failed = await self._ask_editor(path)
        if info and data is None:
            data = await self._workspace.read(path)

        disk_was_rewritten = info is not None and self._changed_during_command(info)
        last = self.last_comparisons.get(path)
        encoding = await self._encodings.look_up(path, data)
        if named_encoding and data is not None:
            encoding = await self._adopt_named_encoding(path, data, named_encoding)
            if last and last.state == "same":  # It was made with the old encoding, and tells nothing now.
                last = None

        sources = _DocumentSources(path, info, data, encoding, editor_text, last, disk_was_rewritten)
        document = await _build_checking_git(sources)
        if document is None:
            raise ToolError(f"{self._name(path)} is a binary file. Inspect it with a command instead.")

        is_plain_utf8 = document.encoding == Encoding()
        if named_encoding or not is_plain_utf8 or self._encodings.is_remembered(path):
            self._encodings.remember(path, data, document.encoding)
        return replace(document, editor_failed=editor_failed and info is not None)

    def _require_editable(self, path: Path, info: FileInfo) -> None:
        if info.kind != "file":
            raise ToolError(f"{self._name(path)} is not a regular file.")
        if info.size > self._max_bytes:
            raise ToolError(
                f"{self._name(path)} has {info.size:,} bytes, and the most that can be edited is "
                f"{self._max_bytes:,}. Read it with offset and limit, and change it with a command."
            )

    def _changed_during_command(self, info: FileInfo) -> bool:
        return any(info.changed_ns in period for period in self._command_times_ns)

    async def _adopt_named_encoding(self, path: Path, data: bytes, named: Encoding) -> Encoding:
        """Use the encoding that the model named, from now on. Raises ToolError if it does not fit `data`."""
        encoding = await asyncio.to_thread(named.fitted_to, data)
        if encoding is None:
            raise ToolError(f"{self._name(path)} is not valid {named.name}. Try another encoding.")
        self._encodings.set_named_by_model(path, named)
        return encoding

    async def _ask_editor(self, path: Path) -> tuple[str | None, bool]:
        """Return the editor's text or None, and whether the editor was asked and declined."""
        if self._buffers is None or self._workspace.folders.root_of(path) is None:
            return None, False
        try:
            return await self._buffers.read(path), False
        except EditorDeclinedError as error:  # Editors decline binary and excluded files.
            last = self.last_comparisons.get(path)
            if last and last.has_unsaved_text:
                raise ToolError(
                    f"{self._name(path)} had unsaved text, and now the editor does not show it ({error}). "
                    "Try again, or tell the user."
                ) from error
            return None, True

    def _name(self, path: Path) -> str:
        return self._workspace.folders.display_name(path)


async def _build_checking_git(sources: _DocumentSources) -> TextDocument | None:
    """Build the document. If its first reading only guesses that the editor is ahead, check that with git."""
    if sources.is_quick_to_build:
        document = _build_document(sources)
    else:
        document = await asyncio.to_thread(_build_document, sources)
    if document is None:
        return None

    is_first_guess = sources.last is None and document.comparison.is_guess
    if is_first_guess and await asyncio.to_thread(_editor_has_old_version, document):
        return await asyncio.to_thread(_build_document, replace(sources, disk_was_rewritten=True))
    return document


def _build_document(sources: _DocumentSources) -> TextDocument | None:
    """Decode the disk's bytes and compare them with the editor's text. Returns None for a binary file."""
    encoding = sources.encoding or detect_encoding(sources.data or b"")
    if encoding is None:
        return None
    raw = None if sources.data is None else encoding.decode(sources.data)
    disk = None if raw is None else with_newlines(raw)

    editor_text = None if sources.editor_text is None else normalise_buffer(sources.editor_text)
    buffer: str | None
    if editor_text and _is_still_unsaved(sources.last, disk, editor_text):
        # If it differs from the disk only in letters beyond ASCII, it must not pass for another decoding.
        buffer = editor_text
    else:
        buffer = comparable_buffer_text(sources.editor_text, sources.data, disk, sources.last)

    comparison = compare_with_disk(disk, buffer, sources.last, disk_was_rewritten=sources.disk_was_rewritten)
    if comparison.state == "unsaved":
        line_ending = dominant_line_ending(raw or sources.editor_text or "")
        raw = with_endings(buffer or "", line_ending)

    editor_alters_endings = False
    if buffer is not None and editor_text is not None:
        editor_alters_endings = editor_text.count("\n") != buffer.count("\n")
    return TextDocument(
        sources.path,
        sources.info,
        sources.data,
        encoding,
        raw,
        comparison,
        in_editor=editor_text is not None,
        editor_alters_endings=editor_alters_endings,
    )


def _is_still_unsaved(last: BufferComparison | None, disk: str | None, buffer: str) -> bool:
    """Whether `buffer` was unsaved at the last comparison, and neither text has changed since."""
    return last is not None and last.state == "unsaved" and last.disk == disk and last.buffer == buffer


def _editor_has_old_version(document: TextDocument) -> bool:
    """Whether git knows the editor's text, as after a checkout, pull or format that the editor has missed."""
    if not document.text or document.data is None:
        return False
    return is_in_git(document.path, [document.content or b"", document.text.encode(errors="replace")])
