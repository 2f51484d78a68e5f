"""Which files may hold the only copy of what was once at another path."""

import os
from collections.abc import Collection, Sequence

from tools.base.git_blob import blob_id
from tools.checkpoints.changes import PathChange
from tools.checkpoints.survey.coverage import MADE_BY_TOOLS

Flow = tuple[set[str], set[str]]  # from these paths, content may have gone to those

_EMPTY = blob_id(b"")


def flows_of(calls: Sequence[Sequence[PathChange]]) -> list[Flow]:
    """A move shows as the same content at two paths. A file that a call packed, split or rewrote does not."""
    moves: dict[str, Flow] = {}
    for change in (change for call in calls for change in call):
        for side, version in enumerate((change.before, change.after)):
            if version and version.blob not in ("", _EMPTY):
                moves.setdefault(version.blob, (set(), set()))[side].add(change.path)
    moves = {blob: (old, new) for blob, (old, new) in moves.items() if old and new and len(old | new) > 1}
    flows = list(moves.values())
    for call in calls:
        gone = {
            change.path
            for change in call
            if change.before and not change.after and change.before.kind in ("file", "ignored")
            if change.before.blob not in moves
            and os.path.basename(change.path) not in MADE_BY_TOOLS - {".git"}
        }
        made = {c.path for c in call if c.after and not c.before and c.after.kind == "file"}
        flows.append((gone, made))
    return flows


def only_copies(flows: Sequence[Flow], unrestored: Collection[str]) -> set[str]:
    """The paths that must stay as they are, since those that they came from are not being restored."""
    stuck = set(unrestored)
    while more := {path for old, new in flows if not stuck.isdisjoint(old) for path in new - stuck}:
        stuck |= more
    return stuck - set(unrestored)
