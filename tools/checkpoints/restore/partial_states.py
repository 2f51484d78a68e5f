"""Recognises the states that a restoration passes through, so that none is taken for an edit of the user's.

Everything here blocks.
"""

import os
from collections.abc import Sequence

from tools.checkpoints.changes import PathChange, PathVersion, read_version, same_content
from tools.checkpoints.restore.large_files import with_blob_id
from tools.checkpoints.store.shadow_store import ShadowStore

_OWNER_BITS = {"file": 0o200, "folder": 0o700}  # that a restoration sets while it works


def as_left_by_crash(changes: Sequence[PathChange], store: ShadowStore, max_bytes: int) -> list[PathChange]:
    """`changes`, each starting from what is there now if a crash left it halfway."""
    return [PathChange(change.path, _start_of(change, store, max_bytes), change.after) for change in changes]


def _start_of(change: PathChange, store: ShadowStore, max_bytes: int) -> PathVersion | None:
    before, after = change.before, change.after
    try:
        found, data = read_version(change.path, max_bytes)
    except OSError:
        return before
    found = with_blob_id(found, change.path, store)

    if found is None:
        is_replaced = before and after and (before.kind != after.kind or before.kind == "link")
        return None if is_replaced else before

    is_new = before is None or before.kind != found.kind
    if is_new:
        return found if same_content(found, after) else before  # only its permissions may be left to set

    assert before is not None
    is_unlocked = before.mode is not None and found.mode == before.mode | _OWNER_BITS.get(found.kind, 0)
    if is_unlocked and (same_content(found, before) or same_content(found, after)):
        return found
    if data is not None and _is_half_overwritten(change, data, store):
        store.put([data])
        return found
    return before


def _is_half_overwritten(change: PathChange, data: bytes, store: ShadowStore) -> bool:
    """A file that cannot be replaced in one step is first grown, then overwritten, and then cut to size."""
    before, after = change.before, change.after
    if not (before and after and before.kind == after.kind == "file" and before.blob and after.blob):
        return False
    status = os.lstat(change.path)
    if status.st_nlink == 1 and os.access(os.path.dirname(change.path), os.W_OK):
        return False

    old, new = store.get(before.blob), store.get(after.blob)
    if old is None or new is None:
        return False
    grown = old + new[len(old) :]
    if len(data) >= len(old) and grown.startswith(data):
        return True
    overwritten = len(os.path.commonprefix([data, new]))  # noqa: RUF071 - these are not paths
    return len(data) == len(grown) and data[overwritten:] == grown[overwritten:]
