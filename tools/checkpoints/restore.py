"""Takes changes back, sparing whatever anyone else has done to the same files since."""

import asyncio
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from tools.backends import disk
from tools.checkpoints.changes import (
    Change,
    Version,
    blob_id,
    by_path,
    read_content,
    same_content,
    version_of,
)
from tools.checkpoints.store import Store
from tools.errors import ToolError
from tools.files.documents import Document, Documents
from tools.files.text import detect
from tools.workspace import FileInfo, Workspace

_MOST_BUFFERS = 300  # past this many files the editor is not asked; it keeps unsaved text of its own accord
_NOT_KEPT = "no copy of it was kept: it is too large, or came from outside the workspace"
_ONLY_COPY = "it was moved here from a path that could not be restored"
_EMPTY = blob_id(b"")
_DROPPED = "its checkpoint is no longer in the store"


class _SparedError(Exception):
    """Says why a path is left as it is."""


def look(path: str, most_bytes: int) -> tuple[Version | None, bytes | None]:
    """What is on disk at `path`, and its content unless that is too large."""
    try:
        mode = os.lstat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return None, None
    data = read_content(path, mode, most_bytes)
    return version_of(mode, "" if data is None else blob_id(data)) or Version("file"), data


@dataclass
class Restoration:
    """`plan` changes nothing but the store. Once `changes` are recorded, `carry_out` makes them."""

    store: Store
    workspace: Workspace
    documents: Documents
    most_bytes: int
    changes: list[Change] = field(default_factory=list)
    merged: set[str] = field(default_factory=set)
    spared: dict[str, str] = field(default_factory=dict)  # and why
    partly: dict[str, str] = field(default_factory=dict)  # taken back only so far, and why
    _found: dict[str, FileInfo | None] = field(default_factory=dict)
    _unsaved: dict[str, Document] = field(default_factory=dict)

    async def plan(self, changes: Sequence[Change]) -> None:
        steps = by_path(changes)
        spellings = Counter(path.casefold() for path in steps)
        for number, path in enumerate(steps):
            try:
                document = await self._unsaved_document(path) if number < _MOST_BUFFERS else None
                await asyncio.to_thread(self._plan, steps[path], document, spellings[path.casefold()] > 1)
            except (_SparedError, OSError) as error:
                self._spare(path, error)
        self._spare_only_copies(changes)
        await asyncio.to_thread(self.store.put, self._current_contents())

    async def carry_out(self) -> None:
        # Children are removed before their folders, and made after them. Folders get their modes last.
        in_order = sorted(self.changes, key=lambda change: Path(change.path).parts)
        on_disk = [change for change in in_order if change.path not in self._unsaved]
        with self.documents.command_running():
            for step, order in (
                (self._clear, on_disk[::-1]),
                (self._make, on_disk),
                (_set_mode, on_disk[::-1]),
            ):
                for change in order:
                    try:
                        if change.path not in self.spared:
                            await asyncio.to_thread(step, change)
                    except (_SparedError, OSError) as error:
                        self._spare(change.path, error)
        for change in in_order:
            if (document := self._unsaved.get(change.path)) and change.after:
                try:
                    data = await asyncio.to_thread(self._content, change.after)
                    await self.documents.save(document, (detect(data) or document.encoding).decode(data))
                except (_SparedError, ToolError, OSError) as error:
                    self._spare(change.path, error)

    def _spare_only_copies(self, taken_back: Sequence[Change]) -> None:
        """A file that was moved stays where it is, if it cannot go back to where it came from."""
        sources: dict[str, set[str]] = {}
        for change in taken_back:
            if change.before and change.before.blob not in ("", _EMPTY):
                sources.setdefault(change.before.blob, set()).add(change.path)
        arrivals = [(c.path, sources.get(c.after.blob, set()) - {c.path}) for c in taken_back if c.after]
        planned, stuck = {change.path for change in self.changes}, {*self.spared, *self.partly}
        while moved := {path for path, origins in arrivals if path not in stuck and origins & stuck}:
            stuck |= moved
            self.spared |= dict.fromkeys(sorted(moved & planned), _ONLY_COPY)
        self.changes = [change for change in self.changes if change.path not in self.spared]

    def _spare(self, path: str, error: Exception) -> None:
        self.spared[path] = (isinstance(error, OSError) and error.strerror) or str(error)

    async def _unsaved_document(self, path: str) -> Document | None:
        try:
            document = await self.documents.open(Path(path)) if self.documents.has_editor else None
        except ToolError:  # not a text file
            return None
        if document and document.sighting.standing == "conflict":
            raise _SparedError("it differs between the disk and the editor")
        return document if document and document.sighting.standing == "unsaved" else None

    def _plan(self, steps: list[Change], document: Document | None, is_recased: bool) -> None:
        path = steps[0].path
        folder, name = os.path.split(path)
        # What is found through a link, or under another letter case, is another file.
        is_there = self._is_real(folder) and not (
            is_recased and os.path.isdir(folder) and name not in os.listdir(folder)
        )
        self._found[path] = disk.describe(Path(path)) if is_there else None
        current, data = look(path, self.most_bytes) if is_there else (None, None)
        if document and (typed := document.content) is not None:
            buffer = Version("file", blob_id(typed), current.mode if current else None)
            if not (same_content(buffer, steps[0].before) and same_content(current, steps[-1].after)):
                current, data = buffer, typed  # else the editor has not caught up with the disk
                self._unsaved[path] = document

        target = current
        for step in reversed(steps):
            try:
                target, data = self._step_back(step, target, data)
            except _SparedError as error:
                if target == current:
                    raise
                self.partly[path] = str(error)  # this much brings back what the user saved in between
                break
        if target == current:
            return
        if target is None and path in self._unsaved:
            raise _SparedError("it has unsaved text in the editor")
        self.changes.append(Change(path, current, target))

    def _step_back(
        self, step: Change, current: Version | None, data: bytes | None
    ) -> tuple[Version | None, bytes | None]:
        before, after = step.before, step.after
        if any(version and version.kind == "ignored" for version in (before, after)):
            is_git = os.path.basename(step.path) == ".git"
            raise _SparedError("commits and branches stay" if is_git else "checkpoints skip this folder")
        if any(version and not version.is_known for version in (before, after)):
            raise _SparedError(_NOT_KEPT)
        if same_content(current, after):
            target, data = before, self._content(before) if before and before.blob else None
        elif same_content(current, before):
            target = current
        elif (
            before
            and after
            and current
            and data is not None
            and {before.kind, after.kind, current.kind} == {"file"}
        ):
            data = self._merge(self._content(after), data, self._content(before))
            self.store.put([data])
            self.merged.add(step.path)
            target = Version("file", blob_id(data))
        else:
            raise _SparedError("someone else has changed it" if current else "someone else has deleted it")
        if target and current and target.kind == current.kind:
            is_ours = before and after and before.mode is not None and current.mode == after.mode
            target = replace(target, mode=before.mode if before and is_ours else current.mode)
        return target, data

    def _merge(self, base: bytes, ours: bytes, theirs: bytes) -> bytes:
        encoding = detect(base)
        if encoding and b"\0" in base and encoding == detect(ours) == detect(theirs):  # git reads no UTF-16
            texts = (encoding.decode(data).encode(errors="surrogatepass") for data in (base, ours, theirs))
            merged = self.store.merge(*texts)
            merged = None if merged is None else encoding.encode(merged.decode(errors="surrogatepass"))
        else:
            merged = self.store.merge(base, ours, theirs)
        if merged is None:
            raise _SparedError("someone else has edited the same lines")
        return merged

    def _content(self, version: Version) -> bytes:
        if (data := self.store.get(version.blob)) is None:
            raise _SparedError(_DROPPED)
        return data

    def _current_contents(self) -> Iterable[bytes]:
        """What is about to be replaced, so that this too can be taken back."""
        for change in self.changes:
            if document := self._unsaved.get(change.path):
                yield document.content or b""
            elif change.before and (data := look(change.path, self.most_bytes)[1]) is not None:
                yield data

    def _is_real(self, folder: str) -> bool:
        """Whether `folder` is reached through no link, but for any that the workspace lies behind."""
        root = self.workspace.folders.root_of(Path(folder))
        expected = Path(os.path.realpath(root), Path(folder).relative_to(root)) if root else Path(folder)
        return Path(os.path.realpath(folder)) == expected

    def _clear(self, change: Change) -> None:
        path, before, after = Path(change.path), change.before, change.after
        if before is None or (after and after.kind == before.kind != "link"):
            return
        if before.kind != "folder":
            self._require_untouched(path)
        elif any(path.iterdir()):
            raise _SparedError("other files are in it")
        disk.remove(path)
        self._found[change.path] = None

    def _make(self, change: Change) -> None:
        path, before, after = Path(change.path), change.before, change.after
        if after is None or same_content(before, after):
            return
        if not self._is_real(str(path.parent)):
            raise _SparedError("its folder has become a link")
        if after.kind == "folder":
            path.mkdir(parents=True, exist_ok=True)
            return
        data = self._content(after)
        self._require_untouched(path)
        if after.kind == "link":
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(os.fsdecode(data))
            return
        if before and before.kind == "file" and before.mode is not None and not before.mode & 0o200:
            with suppress(OSError):  # `_set_mode` follows
                path.chmod(before.mode | 0o200)
        disk.write(path, data, new_mode=0o666 if after.mode is None else after.mode)

    def _require_untouched(self, path: Path) -> None:
        if disk.describe(path) != self._found[str(path)]:
            raise _SparedError("it was changed a moment ago")


def _set_mode(change: Change) -> None:
    mode, found = change.after.mode if change.after else None, disk.describe(Path(change.path))
    if mode is not None and found and found.kind != "link" and found.mode != mode:
        os.chmod(change.path, mode)
