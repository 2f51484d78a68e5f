"""Takes changes back, sparing whatever anyone else has done to the same files since."""

import asyncio
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from tools.backends import local_files
from tools.base import durable_writes
from tools.base.encoding_detection import detect_encoding
from tools.base.errors import ToolError
from tools.base.git_blob import blob_id
from tools.checkpoints.changes import (
    PathChange,
    PathVersion,
    changes_by_path,
    read_version,
    same_content,
)
from tools.checkpoints.restore.large_files import DisplacedFiles, with_blob_id
from tools.checkpoints.restore.moved_caches import CACHE, moved_caches
from tools.checkpoints.restore.moved_files import Flow, flows_of, only_copies
from tools.checkpoints.store.shadow_store import ShadowStore
from tools.checkpoints.survey.folder_kinds import AreaClassifier
from tools.checkpoints.survey.survey import CHANGED, INODE, Stamp, stamp_of
from tools.documents.documents import Documents
from tools.documents.text_document import TextDocument
from tools.workspace.interface import FileInfo, Workspace

_MOST_BUFFERS = 300  # past this many files the editor is not asked; it keeps unsaved text of its own accord
_NOT_KEPT = "no copy of it was kept: it is too large or unreadable, or came from elsewhere"
_ONLY_COPY = "it may hold the only copy of something that could not be brought back"
_SKIPPED = "dependencies, caches and very large build output are not kept"
_DROPPED = "its checkpoint is no longer in the store"


class _SparedError(Exception):
    """Says why a path is left as it is."""


@dataclass
class Restoration:
    """`plan` changes nothing but the store. Once `changes` are recorded, `carry_out` makes them."""

    store: ShadowStore
    workspace: Workspace
    documents: Documents
    max_bytes: int
    changes: list[PathChange] = field(default_factory=list)
    merged: set[str] = field(default_factory=set)
    spared: dict[str, str] = field(default_factory=dict)  # and why
    partly_restored: dict[str, str] = field(default_factory=dict)  # taken back only so far, and why
    _recased: set[str] = field(default_factory=set)  # paths that differ from another only in letter case
    _flows: list[Flow] = field(default_factory=list)
    _results: set[str] = field(default_factory=set)  # the contents that the calls left in the workspace
    _done: set[str] = field(default_factory=set)
    _found: dict[str, FileInfo | None] = field(default_factory=dict)
    _unsaved: dict[str, TextDocument] = field(default_factory=dict)
    _hard_links: dict[str, Stamp] = field(default_factory=dict)  # as they were found
    _moved_caches: dict[str, str] = field(default_factory=dict)  # by their old paths, where they are now

    async def plan(self, calls: Sequence[Sequence[PathChange]]) -> None:
        """`calls` holds each call's changes, in the order they were made."""
        steps = changes_by_path(change for call in calls for change in call)
        spellings = Counter(path.casefold() for path in steps)
        self._recased = {path for path in steps if spellings[path.casefold()] > 1}
        self._results = {each[-1].after.blob for each in steps.values() if each[-1].after}
        self._flows = await asyncio.to_thread(flows_of, calls)
        for path in await asyncio.to_thread(self._plan_moves, steps):
            steps.pop(path, None)
        for number, path in enumerate(steps):
            try:
                document = await self._differing_document(path) if number < _MOST_BUFFERS else None
                await asyncio.to_thread(self._plan, steps[path], document)
            except (_SparedError, OSError) as error:
                self._spare(path, error)
        self._spare_only_copies()
        self.changes = [change for change in self.changes if change.path not in self.spared]
        await asyncio.to_thread(self.store.put, self._current_contents())

    async def carry_out(self) -> None:
        with self.documents.command_running():
            await asyncio.to_thread(self._change_disk)
            await asyncio.to_thread(self._displaced.finish)
        for change in self.changes:
            if (
                (document := self._unsaved.get(change.path))
                and change.after
                and change.path not in self.spared
            ):
                try:
                    data = await asyncio.to_thread(self._content, change.after)
                    raw = (detect_encoding(data, earlier=document.encoding) or document.encoding).decode(data)
                    await self.documents.save_over_disk(document, raw)
                except (_SparedError, ToolError, OSError) as error:
                    self._spare(change.path, error)

    def _change_disk(self) -> None:
        """What was deleted comes back before anything is taken away, which may be its only copy."""
        changes = sorted(
            (c for c in self.changes if c.path not in self._unsaved), key=lambda c: Path(c.path).parts
        )
        recast = {Path(c.path) for c in changes if c.before and c.after and c.before.kind != c.after.kind}
        in_the_way = [
            c
            for c in changes
            if c.path in self._recased or recast.intersection((Path(c.path), *Path(c.path).parents))
        ]
        for step, order in (
            (_unlock_folder, changes),
            (self._keep_if_large, changes),
            (self._clear, in_the_way[::-1]),
            (self._make, [c for c in changes if c.before is None or Path(c.path) in recast]),
            (self._clear, [c for c in changes[::-1] if c.after]),
            (self._make, [c for c in changes if c.before and Path(c.path) not in recast]),
            (self._clear, [c for c in changes[::-1] if not c.after]),
            (_set_mode, changes[::-1]),
        ):
            for change in order:
                try:
                    if change.path not in self.spared:
                        step(change)
                except (_SparedError, OSError) as error:
                    self._spare(change.path, error)
            self._spare_only_copies()
        durable_writes.sync_all(Path(change.path).parent for change in changes)

    @cached_property
    def _displaced(self) -> DisplacedFiles:
        return DisplacedFiles(self.store)

    @cached_property
    def _areas(self) -> AreaClassifier:
        return AreaClassifier(self.workspace.folders)

    def _keep_if_large(self, change: PathChange) -> None:
        path, found = Path(change.path), self._found[change.path]
        is_large = found is not None and found.kind == "file" and found.size > self.max_bytes
        if is_large and not same_content(change.before, change.after):
            self._require_untouched(path)
            self._displaced.keep(change.path)
            self._found[change.path] = local_files.file_info(path)  # A new hard link counts as a change.

    def _spare_only_copies(self) -> None:
        copies = only_copies(self._flows, {*self.spared, *self.partly_restored}) - self._done
        self.spared |= {c.path: _ONLY_COPY for c in self.changes if c.path in copies}

    def _spare(self, path: str, error: Exception) -> None:
        self.spared[path] = (isinstance(error, OSError) and error.strerror) or str(error)

    async def _differing_document(self, path: str) -> TextDocument | None:
        try:
            document = await self.documents.open(Path(path)) if self.documents.has_editor else None
        except ToolError:  # not a text file
            return None
        return document if document and document.comparison.state in ("unsaved", "conflict") else None

    def _plan_moves(self, steps: dict[str, list[PathChange]]) -> list[str]:
        """Returns the paths that need no other plan."""
        planned = list[str]()
        for old, new in moved_caches(steps, AreaClassifier(self.workspace.folders)).items():
            if self._is_real(new) and self.spared.keys().isdisjoint((old, new)):
                self._moved_caches[old] = new
                self._found |= {old: None, new: local_files.file_info(Path(new))}
                self.changes += [PathChange(old, None, CACHE), PathChange(new, CACHE, None)]
                planned += [old, new]
        return planned

    def _plan(self, steps: list[PathChange], document: TextDocument | None) -> None:
        path = steps[0].path
        folder, name = os.path.split(path)
        # What is found through a link, or under another letter case, is another file.
        is_there = self._is_real(folder) and not (
            path in self._recased and os.path.isdir(folder) and name not in os.listdir(folder)
        )
        self._found[path] = local_files.file_info(Path(path)) if is_there else None
        if (found := self._found[path]) and found.kind == "file" and (status := os.lstat(path)).st_nlink > 1:
            self._hard_links[path] = stamp_of(status)
        current, data = read_version(path, self.max_bytes) if is_there else (None, None)
        if any(version and version.blob for version in (steps[0].before, steps[-1].after)):
            current = with_blob_id(current, path, self.store)
        is_contested = document and (
            document.comparison.state == "conflict" or document.comparison.lines_only_on_disk()
        )
        if is_contested and not same_content(current, steps[-1].after):
            raise _SparedError("it differs between the disk and the editor")
        if document and (typed := document.preferring_editor_text().content) is not None:
            buffer = PathVersion("file", blob_id(typed), current.mode if current else None)
            if not (same_content(buffer, steps[0].before) and same_content(current, steps[-1].after)):
                current, data = buffer, typed  # else the editor has not caught up with the disk
                self._unsaved[path] = document.preferring_editor_text()

        target = current
        for step in reversed(steps):
            try:
                target, data = self._step_back(step, target, data)
            except _SparedError as error:
                if target == current:
                    raise
                self.partly_restored[path] = str(
                    error
                )  # this much brings back what the user saved in between
                break
        if target == current:
            return
        if target is None and path in self._unsaved:
            raise _SparedError("it has unsaved text in the editor")
        self.changes.append(PathChange(path, current, target))

    def _step_back(
        self, step: PathChange, current: PathVersion | None, data: bytes | None
    ) -> tuple[PathVersion | None, bytes | None]:
        before, after = step.before, step.after
        if any(version and version.kind == "ignored" for version in (before, after)):
            is_git = os.path.basename(step.path) == ".git"
            raise _SparedError("commits and branches stay" if is_git else _SKIPPED)
        if any(version and not version.is_known for version in (before, after)):
            raise _SparedError(_NOT_KEPT)
        if same_content(current, after):
            target, data = before, self._content_if_at_hand(before) if before and before.blob else None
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
            target = PathVersion("file", blob_id(data))
        else:
            raise _SparedError("someone else has changed it" if current else "someone else has deleted it")
        if target and current and target.kind == current.kind:
            is_ours = before and after and before.mode is not None and current.mode == after.mode
            target = replace(target, mode=before.mode if before and is_ours else current.mode)
        return target, data

    def _merge(self, base: bytes, ours: bytes, theirs: bytes) -> bytes:
        encoding = detect_encoding(base)
        if (
            encoding and b"\0" in base and encoding == detect_encoding(ours) == detect_encoding(theirs)
        ):  # git reads no UTF-16
            texts = (encoding.decode(data).encode(errors="surrogatepass") for data in (base, ours, theirs))
            merged = self.store.merge(*texts)
            merged = None if merged is None else encoding.encode(merged.decode(errors="surrogatepass"))
        else:
            merged = self.store.merge(base, ours, theirs)
        if merged is None:
            raise _SparedError("someone else has edited the same lines")
        return merged

    def _content(self, version: PathVersion) -> bytes:
        if (data := self.store.get(version.blob)) is None:
            raise _SparedError(_DROPPED)
        return data

    def _content_if_at_hand(self, version: PathVersion) -> bytes | None:
        """None for contents that are too large to read, or that a move has left at another path."""
        data = self.store.get(version.blob)
        if data is None and not self.store.trash.has(version.blob) and version.blob not in self._results:
            raise _SparedError(_DROPPED)
        return data

    def _current_contents(self) -> Iterable[bytes]:
        """What is about to be replaced, so that this too can be taken back."""
        for change in self.changes:
            if document := self._unsaved.get(change.path):
                yield document.content or b""
            elif change.before is None or self.store.trash.has_intact(change.before.blob):
                continue
            elif (data := read_version(change.path, self.max_bytes)[1]) is not None:
                yield data

    def _is_real(self, folder: str) -> bool:
        """Whether `folder` is reached through no link, but for any that the workspace lies behind."""
        root = self.workspace.folders.root_of(Path(folder))
        expected = Path(os.path.realpath(root), Path(folder).relative_to(root)) if root else Path(folder)
        return Path(os.path.realpath(folder)) == expected

    def _clear(self, change: PathChange) -> None:
        path, before, after = Path(change.path), change.before, change.after
        if before is None or self._found[change.path] is None or change.path in self._done:
            return
        if before == CACHE:
            raise _SparedError("it could not be moved back")
        if after and after.kind == before.kind != "link":
            return
        if before.kind != "folder":
            self._require_untouched(path)
        elif any(path.iterdir()):
            raise _SparedError("other files are in it")
        local_files.remove(path, sync_folder=False)
        self._found[change.path] = None
        self._done.update([] if after else [change.path])

    def _make(self, change: PathChange) -> None:
        path, before, after = Path(change.path), change.before, change.after
        if after is None or same_content(before, after):
            return
        if not self._is_real(str(path.parent)):
            raise _SparedError("its folder has become a link")
        if after == CACHE:
            source = self._moved_caches[change.path]
            path.parent.mkdir(parents=True, exist_ok=True)
            os.rename(source, path)
            self._done.update([source, change.path])
            return
        if after.kind == "folder":
            path.mkdir(parents=True, exist_ok=True)
            self._done.add(change.path)
            return
        if after.kind == "file" and self._restore_from_trash(path, after):
            self._done.add(change.path)
            return
        data = self._content(after)
        self._require_untouched(path)
        if after.kind == "link":
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(os.fsdecode(data))
            self._done.add(change.path)
            return
        if before and before.kind == "file" and before.mode is not None and not before.mode & 0o200:
            with suppress(OSError):  # `_set_mode` follows
                path.chmod(before.mode | 0o200)
        local_files.write(path, data, new_mode=0o666 if after.mode is None else after.mode, sync_folder=False)
        self._done.add(change.path)

    def _restore_from_trash(self, path: Path, version: PathVersion) -> bool:
        """False if the file is to be written in the usual way, which keeps more of its properties."""
        trash = self.store.trash
        if not trash.has(version.blob):
            return False
        # Build output gets its old time back, or a build would take it for newer than the restored sources.
        is_output = self._areas.classify_path(str(path)).kind == "output"
        if not is_output and trash.path_of(version.blob).stat().st_size <= self.max_bytes:
            return False

        self._require_untouched(path)
        found = self._found[str(path)]
        mode = found.mode if found and version.mode is None else version.mode
        trash.restore(version.blob, path, mode, keep_time=is_output)
        return True

    def _require_untouched(self, path: Path) -> None:
        if local_files.file_info(path) != self._found[str(path)] and not self._has_only_lost_a_link(path):
            raise _SparedError("it was changed a moment ago")

    def _has_only_lost_a_link(self, path: Path) -> bool:
        """To remove one name of a file sets the time of change for all its others."""
        found = self._hard_links.get(str(path))
        if found is None or not os.path.lexists(path):
            return False
        now = stamp_of(path.lstat())
        return (now[:CHANGED], now[INODE]) == (found[:CHANGED], found[INODE])


def _unlock_folder(change: PathChange) -> None:
    if (
        change.before
        and change.before.kind == "folder"
        and (mode := change.before.mode or 0) & 0o700 != 0o700
    ):
        os.chmod(change.path, mode | 0o700)


def _set_mode(change: PathChange) -> None:
    mode, found = change.after.mode if change.after else None, local_files.file_info(Path(change.path))
    if mode is not None and found and found.kind != "link" and found.mode != mode:
        os.chmod(change.path, mode)
