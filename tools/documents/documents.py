"""Text files as the user sees them: the disk, with the editor's buffers laid over it."""

import asyncio
import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from tools.backends import local_files as disk
from tools.base import durable_writes
from tools.base.cancellation import uninterrupted
from tools.base.diffs import unified_diff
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
from tools.documents.git_history import is_in_git
from tools.documents.text_document import TextDocument
from tools.workspace.interface import Buffers, FileInfo, Workspace

_RELOAD_WAITS_S = (0.05, 0.15)
_MOST_REMOTE_LOOKS = 20
_QUICK_BYTES = 32_000  # take less time to compare than to hand to a thread


@dataclass(frozen=True)
class _Seen:
    digest: bytes
    first_unread: int | None  # None: the model has seen every line
    info: FileInfo | None  # when the file was last compared with `digest`
    is_outdated: bool = False  # and the model has been told so


class Documents:
    """One session's view of its files. It remembers which version of each the model has seen."""

    def __init__(
        self, workspace: Workspace, buffers: Buffers | None, most_bytes: int, is_open: Callable[[Path], bool]
    ) -> None:
        """`is_open` says whether the model may learn what a path holds without the user being asked."""
        self._workspace = workspace
        self._buffers = buffers
        self._most_bytes = most_bytes
        self.may_read_unasked = is_open
        self._sightings: dict[Path, BufferComparison] = {}
        self._seen: dict[Path, _Seen] = {}
        self._encodings: dict[Path, tuple[int, Encoding]] = {}  # and a hash of the bytes that each is for
        self._named_encodings: dict[Path, Encoding] = {}
        self._touched: list[Path] = []
        self._command_times: list[range] = []

    @property
    def has_editor(self) -> bool:
        return self._buffers is not None and self._buffers.can_read

    async def open(self, path: Path, encoding: Encoding | None = None) -> TextDocument:
        """Read `path` afresh. It need not exist, but if it does it must be text.

        An `encoding` takes the place of the detected one, and of later guesses about the file.
        """
        document = await self._read(path, encoding)
        for wait in _RELOAD_WAITS_S:
            last = self._sightings.get(path)
            if document.comparison.state in ("same", "unsaved") or document.comparison == last:
                break
            await asyncio.sleep(wait)  # editors reload a changed file within moments
            document = await self._read(path)
        if document.in_editor:
            self._sightings[path] = document.comparison
        return document

    async def open_to_change(self, path: Path) -> TextDocument:
        if path not in self._seen and not self.may_read_unasked(path) and await self._workspace.stat(path):
            # Otherwise the error for a missed edit would quote a file that the user never let us read.
            raise ToolError(f"Read {self._name(path)} with read_file before changing it.")
        document = await self.open(path)
        self._choose_route(document, document.raw or "")
        in_doubt = await asyncio.to_thread(document.comparison.lines_only_on_disk)
        if in_doubt and path not in self._seen:
            raise ToolError(
                f"{self._name(path)} has lines on disk that the editor's text lacks, so nothing was written. "
                "Read it to see both. Unless the editor's text is plainly the newer, ask the user to save "
                "or reload it."
            )
        return document

    def unsaved_files(self) -> dict[Path, BufferComparison]:
        """The files that had unsaved text when they were last looked at."""
        return {path: last for path, last in self._sightings.items() if last.state == "unsaved"}

    async def find_unsaved_within(self, folder: Path) -> Path | None:
        """A file in `folder` that has unsaved text, among those that have been looked at."""
        for path in [path for path in self._sightings if path.is_relative_to(folder)]:
            with suppress(ToolError):
                if (await self.open(path)).comparison.state in ("unsaved", "conflict"):
                    return path
        return None

    def has_seen(self, path: Path) -> bool:
        return path in self._seen

    def mark_seen(self, document: TextDocument, lines: range | None = None) -> None:
        """The model knows this version of the file: all of it, or the `lines` with these numbers."""
        unread = self.first_unread_line(document) if lines is not None else None
        if unread is not None and lines is not None and unread in lines:
            text = document.text or ""
            unread = lines.stop if lines.stop <= text.count("\n", 0, len(text) - 1) + 1 else None
        self._seen[document.path] = _Seen(_digest(document.text), unread, document.info)

    def first_unread_line(self, document: TextDocument) -> int | None:
        return self._seen[document.path].first_unread if self.changed_since_seen(document) is False else 1

    def changed_since_seen(self, document: TextDocument) -> bool | None:
        """None if the model has not seen the file at all."""
        seen = self._seen.get(document.path)
        return None if seen is None else seen.digest != _digest(document.text)

    def check_files(self) -> None:
        """Find which local files have been touched, for `changes_since_seen`. This blocks."""
        if self._workspace.is_local:
            seen = list(self._seen.items())
            self._touched = [
                p for p, each in seen if not (each.is_outdated or disk.is_unchanged(p, each.info))
            ]

    async def changes_since_seen(self) -> dict[Path, bool]:
        """The files that are no longer as the model knows them, each once, and whether they still exist."""
        if self._workspace.is_local:
            paths, self._touched = self._touched, []
            found = await asyncio.to_thread(disk.file_infos, paths) if paths else {}
        else:
            found, paths = {}, [path for path, seen in self._seen.items() if not seen.is_outdated]
            with suppress(OSError):
                found = {path: await self._workspace.stat(path) for path in paths[-_MOST_REMOTE_LOOKS:]}
        changes: dict[Path, bool] = {}
        for path, info in found.items():
            if (seen := self._seen.get(path)) and seen.info != info:
                is_outdated = await self._digest_on_disk(path, info) != seen.digest
                self._seen[path] = replace(seen, info=info, is_outdated=is_outdated)
                changes |= {path: info is not None} if is_outdated else {}
        return changes

    async def _digest_on_disk(self, path: Path, info: FileInfo | None) -> bytes:
        if info is None or info.kind != "file" or info.size > self._most_bytes:
            return b""
        try:
            data = await self._workspace.read(path)
        except OSError:
            return b""
        encoding = await self._known_encoding(path, data) or await asyncio.to_thread(detect_encoding, data)
        if encoding is None:
            return b""
        return await asyncio.to_thread(lambda: _digest(with_newlines(encoding.decode(data))))

    async def _known_encoding(self, path: Path, data: bytes | None) -> Encoding | None:
        """Detecting it anew after each edit could give another answer, and so garble the file."""
        known = self._encodings.get(path)
        if known and known[0] == hash(data):
            return known[1]
        if data and path in self._named_encodings:
            return await asyncio.to_thread(detect_encoding, data, earlier=self._named_encodings[path])
        return None

    def record_move(self, source: Path, target: Path | None) -> None:
        """By the model. With no `target` it is deleted."""
        _move_keys(self._seen, source, target)
        _move_keys(self._encodings, source, target)
        _move_keys(self._named_encodings, source, target)

    def versions_seen(self) -> dict[Path, tuple[str, int | None]]:
        return {path: (seen.digest.hex(), seen.first_unread) for path, seen in self._seen.items()}

    def restore_seen(self, versions: dict[Path, tuple[str, int | None]]) -> None:
        """What `versions_seen` gave in another process."""
        for path, (digest, first_unread) in versions.items():
            self._seen[path] = _Seen(bytes.fromhex(digest), first_unread, None)

    def forget_seen(self) -> None:
        """The conversation no longer holds what was read."""
        self._seen.clear()

    @contextmanager
    def command_running(self) -> Iterator[None]:
        """Files that change inside this block are newer on disk than in the editor."""
        start = time.time_ns()
        try:
            yield
        finally:
            self.record_command_time(start, time.time_ns())

    def record_command_time(self, start_ns: int, end_ns: int) -> None:
        self._command_times.append(range(start_ns - disk.CLOCK_TICK_NS, end_ns))

    async def save(self, document: TextDocument, raw: str) -> tuple[TextDocument, str]:
        """Write `raw` in place of `document`. Returns the file as it is then, and remarks for the model."""
        current = await self.open(document.path)
        if current.text != document.text or (current.comparison.is_guess and current.data != document.data):
            raise ToolError(
                f"{self._name(document.path)} changed while this call was waiting, so nothing was written. "
                "Read it again and redo the change."
            )
        current = replace(current, encoding=await asyncio.to_thread(current.encoding_for, raw))
        data = await asyncio.to_thread(current.encoding.encode, raw)
        editor = self._choose_route(current, raw)
        if editor:
            await _write_in_editor(editor, document.path, raw)
        else:
            await uninterrupted(self._workspace.write(document.path, data))
        if document.path in self._encodings:
            self._encodings[document.path] = (hash(data), current.encoding)
        if editor and (current.in_editor or await self._editor_serves(document.path)):
            text = with_newlines(raw)
            self._sightings[document.path] = BufferComparison(current.comparison.disk, text, "unsaved")
        saved = await self.open(document.path)
        return saved, await asyncio.to_thread(_remarks, saved, raw, data)

    async def save_over_disk(self, document: TextDocument, raw: str) -> None:
        """Like `save`, for one who knows that the disk holds nothing of value."""
        self._sightings[document.path] = document.comparison
        await self.save(document, raw)

    def _choose_route(self, document: TextDocument, raw: str) -> Buffers | None:
        """The editor if the write goes through it, or None for the disk. Raises if neither is safe."""
        name, standing = self._name(document.path), document.comparison.state
        if document.info and not document.info.mode & 0o222:
            raise ToolError(f"{name} is read-only. Ask the user whether it is meant to be changed.")
        if standing == "conflict":
            raise ToolError(
                f"{name} has changed both on disk and in the editor, so nothing was written. "
                "Ask the user to save or reload it, then read it again."
            )
        editor = self._buffers if self._buffers and self._buffers.can_write else None
        if standing == "unsaved":
            if editor is None:
                raise ToolError(
                    f"{name} has unsaved text, and this editor takes no writes. Ask the user to save it."
                )
            return editor
        # An editor applies a write as a difference from its own text, so a stale one would garble it.
        usable = standing == "same" and not document.editor_failed and bool(raw or document.info)
        if not (editor and usable and self._workspace.folders.root_of(document.path)):
            return None
        if document.editor_alters_endings:
            return None
        fits = _fits_a_string(document.encoding, raw) or editor.keeps_form(document.path, document.text or "")
        return editor if fits else None

    async def _read(self, path: Path, named: Encoding | None = None) -> TextDocument:
        if self._workspace.backend == "local" and not self.has_editor:
            info, data = await asyncio.to_thread(disk.info_and_contents, path, self._most_bytes)
        else:
            info, data = await self._workspace.stat(path), None
        if info and info.kind != "file":
            raise ToolError(f"{self._name(path)} is not a regular file.")
        if info and info.size > self._most_bytes:
            raise ToolError(
                f"{self._name(path)} has {info.size:,} bytes, and the most that can be edited is "
                f"{self._most_bytes:,}. Read it with offset and limit, and change it with a command."
            )
        # The editor is asked first: a save between the two readings then leaves the disk the newer.
        offered, editor_failed = await self._ask_editor(path)
        data = await self._workspace.read(path) if info and data is None else data
        rewritten = info is not None and any(info.changed_ns in times for times in self._command_times)
        last = self._sightings.get(path)
        encoding = await self._known_encoding(path, data)
        if named and data is not None:
            encoding = await asyncio.to_thread(named.fitted_to, data)
            if encoding is None:
                raise ToolError(f"{self._name(path)} is not valid {named.name}. Try another encoding.")
            self._named_encodings[path] = named
            last = None if last and last.state == "same" else last

        assemble = partial(_assemble, path, info, data, encoding, offered, last)
        is_quick = data is not None and len(data) + len(offered or "") < _QUICK_BYTES and _is_ascii_text(data)
        document = assemble(rewritten) if is_quick else await asyncio.to_thread(assemble, rewritten)
        is_first_guess = document is not None and last is None and document.comparison.is_guess
        if document and is_first_guess and await asyncio.to_thread(_buffer_is_an_earlier_version, document):
            document = await asyncio.to_thread(assemble, True)
        if document is None:
            raise ToolError(f"{self._name(path)} is a binary file. Inspect it with a command instead.")
        if named or path in self._encodings or document.encoding != Encoding():
            self._encodings[path] = (hash(data), document.encoding)
        return replace(document, editor_failed=editor_failed and info is not None)

    async def _editor_serves(self, path: Path) -> bool:
        offered, _ = await self._ask_editor(path)
        return offered is not None

    async def _ask_editor(self, path: Path) -> tuple[str | None, bool]:
        """The editor's text, and whether it failed to give any."""
        if self._buffers is None or self._workspace.folders.root_of(path) is None:
            return None, False
        try:
            return await self._buffers.read(path), False
        except EditorDeclinedError as error:  # editors decline binary and excluded files
            last = self._sightings.get(path)
            if last and last.state in ("unsaved", "conflict"):
                raise ToolError(
                    f"{self._name(path)} had unsaved text, and now the editor does not show it ({error}). "
                    "Try again, or tell the user."
                ) from error
            return None, True

    def _name(self, path: Path) -> str:
        return self._workspace.folders.display_name(path)


def _assemble(
    path: Path,
    info: FileInfo | None,
    data: bytes | None,
    encoding: Encoding | None,
    offered: str | None,
    last: BufferComparison | None,
    rewritten: bool,
) -> TextDocument | None:
    encoding = encoding or detect_encoding(data or b"")
    if encoding is None:
        return None
    raw = None if data is None else encoding.decode(data)
    disk = None if raw is None else with_newlines(raw)
    # Text that is known to be unsaved may differ from the disk in nothing but letters beyond ASCII.
    as_given = None if offered is None else normalise_buffer(offered)
    if as_given and last and (last.disk, last.buffer, last.state) == (disk, as_given, "unsaved"):
        buffer: str | None = as_given
    else:
        buffer = comparable_buffer_text(offered, data, disk, last)
    sighting = compare_with_disk(disk, buffer, last, rewritten=rewritten)
    if sighting.state == "unsaved":
        raw = with_endings(sighting.buffer or "", dominant_line_ending(raw or offered or ""))
    alters_endings = (
        buffer is not None and as_given is not None and as_given.count("\n") != buffer.count("\n")
    )
    in_editor = offered is not None
    return TextDocument(
        path, info, data, encoding, raw, sighting, in_editor, editor_alters_endings=alters_endings
    )


def _move_keys(by_path: dict[Path, Any], source: Path, target: Path | None) -> None:
    for path in [path for path in by_path if path.is_relative_to(source)]:
        value = by_path.pop(path)
        if target:
            by_path[target / path.relative_to(source)] = value


def _is_ascii_text(data: bytes) -> bool:
    return data.isascii() and b"\0" not in data


def _buffer_is_an_earlier_version(document: TextDocument) -> bool:
    """As after a checkout, a pull or a formatter's run that the editor has not caught up with."""
    if not document.text or document.data is None:
        return False
    return is_in_git(document.path, [document.content or b"", document.text.encode(errors="replace")])


async def _write_in_editor(editor: Buffers, path: Path, raw: str) -> None:
    """Not every editor makes a new file's folders."""
    missing = await asyncio.to_thread(lambda: [folder for folder in path.parents if not folder.exists()])
    if missing:
        await asyncio.to_thread(durable_writes.make_folder, path.parent, mode=0o777)
    try:
        await editor.write(path, raw)
    except ToolError:
        with suppress(OSError):  # something has been put in it
            for folder in missing:
                await asyncio.to_thread(folder.rmdir)
        raise


def _fits_a_string(encoding: Encoding, raw: str) -> bool:
    """Whether an editor that is given `raw` as text will save exactly its bytes."""
    try:
        raw.encode()
    except UnicodeEncodeError:
        return False
    returns = raw.count("\r")
    return encoding == Encoding() and (not returns or returns == raw.count("\r\n") == raw.count("\n"))


def _digest(text: str | None) -> bytes:
    return b"" if text is None else hashlib.sha256(text.encode(errors="surrogatepass")).digest()


def _remarks(saved: TextDocument, raw: str, data: bytes) -> str:
    remarks = []
    if (saved.text or "") not in (with_newlines(raw), f"{with_newlines(raw)}\n"):
        difference = unified_diff(with_newlines(raw), saved.text or "", max_lines=80)
        remarks.append(f"The editor reformatted the file as it was written:\n{difference}")
    elif saved.text == with_newlines(raw) and saved.comparison.state == "same" and saved.data != data:
        remarks.append("The editor saved the file with other line endings or another encoding.")
    if saved.comparison.state == "unsaved":
        remarks.append("The editor has not saved it, so commands still see the old text.")
    return "\n".join(remarks)
