"""Which files may hold the only copy of what was once at another path."""

import os
from collections import defaultdict
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass, field

from tools.base.git_blob import blob_id
from tools.checkpoints.changes import FileChange
from tools.checkpoints.survey.coverage import MADE_BY_TOOLS

_UNINFORMATIVE_BLOBS = ("", blob_id(b""))  # Unknown or empty contents show no move.
_DISPOSABLE_FOLDERS = MADE_BY_TOOLS - {".git"}


@dataclass
class ContentFlow:
    """Content may have gone from any of the paths `sources` to any of the paths `targets`."""

    sources: set[str] = field(default_factory=set)
    targets: set[str] = field(default_factory=set)


def find_content_flows(calls: Sequence[Sequence[FileChange]]) -> list[ContentFlow]:
    """Return the calls' moves, and for each call a flow from what it deleted to what it made.

    A move shows as the same content at two paths. A file that a call packed, split or rewrote does not.
    """
    moves = _find_moves_by_blob(calls)
    flows = list(moves.values())
    for call in calls:
        deleted = {change.path for change in call if _deletes_unmoved_content(change, moves)}
        created = {change.path for change in call if _creates_file(change)}
        flows.append(ContentFlow(deleted, created))
    return flows


def find_only_copies(flows: Sequence[ContentFlow], unrestored: Collection[str]) -> set[str]:
    """Return the paths that must stay because their content may have come from an `unrestored` one."""
    staying = set(unrestored)
    while True:
        reached = {path for flow in flows if not staying.isdisjoint(flow.sources) for path in flow.targets}
        if reached <= staying:
            return staying - set(unrestored)
        staying |= reached


def _find_moves_by_blob(calls: Sequence[Sequence[FileChange]]) -> dict[str, ContentFlow]:
    """Return a flow for each content that left one path and appeared at another."""
    flows = defaultdict[str, ContentFlow](ContentFlow)
    for call in calls:
        for change in call:
            if change.before and change.before.blob not in _UNINFORMATIVE_BLOBS:
                flows[change.before.blob].sources.add(change.path)
            if change.after and change.after.blob not in _UNINFORMATIVE_BLOBS:
                flows[change.after.blob].targets.add(change.path)

    return {
        blob: flow
        for blob, flow in flows.items()
        if flow.sources and flow.targets and len(flow.sources | flow.targets) > 1
    }


def _deletes_unmoved_content(change: FileChange, moved_blobs: Container[str]) -> bool:
    """Whether `change` deletes a file or ignored folder of value whose content is not found elsewhere."""
    if change.before is None or change.after is not None or change.before.kind not in ("file", "ignored"):
        return False
    return change.before.blob not in moved_blobs and os.path.basename(change.path) not in _DISPOSABLE_FOLDERS


def _creates_file(change: FileChange) -> bool:
    return change.before is None and change.after is not None and change.after.kind == "file"
