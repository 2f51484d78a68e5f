"""Finds dependencies and caches that moved with their folder. No copy is kept, so they must move back."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from tools.checkpoints.changes import PathChange, PathVersion
from tools.checkpoints.survey.folder_kinds import AreaClassifier
from tools.checkpoints.survey.survey import list_folder

CACHE = PathVersion("ignored")

_Contents = set[tuple[str, str]]  # the name and the blob of each entry of a folder


def moved_caches(steps: Mapping[str, Sequence[PathChange]], areas: AreaClassifier) -> dict[str, str]:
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
    return moves | _inside_moved_folders(steps, areas, taken={*moves, *moves.values()})


def _inside_moved_folders(
    steps: Mapping[str, Sequence[PathChange]], areas: AreaClassifier, taken: set[str]
) -> dict[str, str]:
    """A cache in an ignored folder has no change of its own, so it is looked for where that folder went."""
    new_folders = [path for path, changes in steps.items() if _is_new_folder(changes[0])]
    moves = {}
    for old, new in _moved_folders(steps).items():
        for folder in (path for path in new_folders if f"{path}{os.sep}".startswith(f"{new}{os.sep}")):
            for target in list_folder(folder)[0]:
                source = old + target.removeprefix(new)
                is_free = taken.isdisjoint((source, target)) and not os.path.lexists(source)
                if is_free and _is_cache(target, areas):
                    moves[source] = target
    return moves


def _moved_folders(steps: Mapping[str, Sequence[PathChange]]) -> dict[str, str]:
    """By the old path of each outermost folder, the only new folder that began with the same contents."""
    gone, made = defaultdict[str, _Contents](set), defaultdict[str, _Contents](set)
    for path, changes in steps.items():
        folder, name = os.path.split(path)
        before, after = changes[0].before, changes[0].after
        if before and before != CACHE and not changes[-1].after:
            gone[folder].add((name, before.blob))
        elif after and after != CACHE and not before:
            made[folder].add((name, after.blob))

    by_contents = defaultdict(list)
    for folder, contents in made.items():
        if folder in steps and _is_new_folder(steps[folder][0]):
            by_contents[frozenset(contents)].append(folder)

    moves: dict[str, str] = {}
    for folder, contents in sorted(gone.items()):
        targets = by_contents[frozenset(contents)]
        is_outermost = moves.keys().isdisjoint(map(str, Path(folder).parents))
        if len(targets) == 1 and is_outermost and not os.path.lexists(folder):
            moves[folder] = targets.pop()
    return moves


def _is_new_folder(change: PathChange) -> bool:
    return change.before is None and change.after is not None and change.after.kind == "folder"


def _is_cache(path: str, areas: AreaClassifier) -> bool:
    return os.path.isdir(path) and not os.path.islink(path) and areas.classify_folder(path).kind == "cache"


def _names_shared_at_end(one: str, other: str) -> int:
    pairs = zip(reversed(Path(one).parts), reversed(Path(other).parts), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
