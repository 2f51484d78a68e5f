"""Works out what one file becomes when a change to it is taken back, merging later edits. This blocks."""

import os
from dataclasses import dataclass, replace
from typing import NamedTuple

from tools.base.encoding_detection import detect_encoding
from tools.base.git_blob import blob_id
from tools.checkpoints.changes import FileChange, FileVersion, same_content
from tools.checkpoints.store.shadow_store import ShadowStore

_NOT_KEPT = "no copy of it was kept: it is too large or unreadable, or came from elsewhere"
_SKIPPED = "dependencies, caches and very large build output are not kept"
_DROPPED = "its checkpoint is no longer in the store"


class SparedError(Exception):
    """A path must be left as it is. The message tells the user why."""


class LoadedVersion(NamedTuple):
    version: FileVersion | None
    data: bytes | None  # The contents, if they are small enough and at hand.


def load_content(store: ShadowStore, version: FileVersion) -> bytes:
    """Return the contents of `version`. Raise SparedError if the store no longer has them."""
    data = store.get(version.blob)
    if data is None:
        raise SparedError(_DROPPED)
    return data


@dataclass
class ChangeReverser:
    store: ShadowStore
    blobs_in_workspace: set[str]  # The contents that the calls being undone left behind.
    merged_paths: set[str]  # Each path that needs a merge is added to this.

    def take_back(self, change: FileChange, current: LoadedVersion) -> LoadedVersion:
        """Return what `current` becomes without `change`. Raise SparedError if that cannot be told."""
        _require_known_versions(change)
        if same_content(current.version, change.after):
            target = LoadedVersion(change.before, self._load_if_at_hand(change.before))
        elif same_content(current.version, change.before):
            target = current
        else:
            target = self._merge_later_edits(change, current)

        if target.version and current.version and target.version.kind == current.version.kind:
            mode = _mode_after_reversal(change, current.version)
            return LoadedVersion(replace(target.version, mode=mode), target.data)
        return target

    def _merge_later_edits(self, change: FileChange, current: LoadedVersion) -> LoadedVersion:
        """Take `change` out of a file that someone has edited since, and put the result in the store."""
        if current.version is None:
            raise SparedError("someone else has deleted it")
        before = change.before
        after = change.after
        if not (before and after and current.data is not None):
            raise SparedError("someone else has changed it")
        if not before.kind == after.kind == current.version.kind == "file":
            raise SparedError("someone else has changed it")

        merged = self._merge(load_content(self.store, after), current.data, load_content(self.store, before))
        if merged is None:
            raise SparedError("someone else has edited the same lines")

        self.store.put([merged])
        self.merged_paths.add(change.path)
        return LoadedVersion(FileVersion("file", blob_id(merged)), merged)

    def _merge(self, base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
        """Return a three-way merge, or None on a conflict. Git reads no UTF-16, so that goes via UTF-8."""
        encoding = detect_encoding(base)
        if not encoding or b"\0" not in base:
            return self.store.merge(base, ours, theirs)
        if not encoding == detect_encoding(ours) == detect_encoding(theirs):
            return self.store.merge(base, ours, theirs)

        as_utf8 = [encoding.decode(data).encode(errors="surrogatepass") for data in (base, ours, theirs)]
        merged = self.store.merge(*as_utf8)
        return None if merged is None else encoding.encode(merged.decode(errors="surrogatepass"))

    def _load_if_at_hand(self, version: FileVersion | None) -> bytes | None:
        """Return the contents of `version`, or None if they are too large or a move has left them elsewhere.

        Raise SparedError if they are nowhere at all.
        """
        if version is None or not version.blob:
            return None
        data = self.store.get(version.blob)
        if (
            data is None
            and not self.store.trash.has(version.blob)
            and version.blob not in self.blobs_in_workspace
        ):
            raise SparedError(_DROPPED)
        return data


def _require_known_versions(change: FileChange) -> None:
    if change.involves_ignored_folder:
        is_git = os.path.basename(change.path) == ".git"
        raise SparedError("commits and branches stay" if is_git else _SKIPPED)
    if any(version and not version.is_known for version in (change.before, change.after)):
        raise SparedError(_NOT_KEPT)


def _mode_after_reversal(change: FileChange, current: FileVersion) -> int | None:
    """Return the permissions from before `change`, unless they are unknown or have been changed since."""
    if (
        change.before
        and change.after
        and change.before.mode is not None
        and current.mode == change.after.mode
    ):
        return change.before.mode
    return current.mode
