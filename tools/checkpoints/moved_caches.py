"""Finds dependencies and caches that moved with their folder. No copy is kept, so they must move back."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from tools.checkpoints.areas import Areas
from tools.checkpoints.changes import Change, Version

CACHE = Version("ignored")


def moved_caches(steps: Mapping[str, Sequence[Change]], areas: Areas) -> dict[str, str]:
    """By each one's old path, where it is now. `steps` are each path's changes. This blocks.

    It has moved if everything that went from its old folder has appeared beside it under the same names.
    """
    gone, made = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    sources, targets = list[str](), list[str]()
    for path, changes in steps.items():
        before, after = changes[0].before, changes[-1].after
        folder, name = os.path.split(path)
        if before and not after:
            gone[folder].add(name)
            if before == CACHE and not os.path.lexists(path):
                sources.append(path)
        elif after and not before:
            made[folder].add(name)
            if after == CACHE and _is_cache(path, areas):
                targets.append(path)

    moves = {}
    for source in sources:
        folder, name = os.path.split(source)
        fitting = [
            target
            for target in targets
            if os.path.basename(target) == name and gone[folder] <= made[os.path.dirname(target)]
        ]
        likeness = {target: _names_shared_at_end(source, target) for target in fitting}
        most = max(likeness.values(), default=0)
        best = [target for target in fitting if likeness[target] == most]
        if len(best) == 1 and len(gone[folder]) > 1:
            moves[source] = best[0]
            targets.remove(best[0])
    return moves


def _is_cache(path: str, areas: Areas) -> bool:
    return os.path.isdir(path) and not os.path.islink(path) and areas.of_folder(path).kind == "cache"


def _names_shared_at_end(one: str, other: str) -> int:
    pairs = zip(reversed(Path(one).parts), reversed(Path(other).parts), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
