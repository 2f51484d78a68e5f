"""Finds dependencies and caches that moved with their folder. No copy is kept, so undo must move them back.

After `mv app web`, for example, `web/node_modules` has to go back to `app/node_modules`. No change says that
something moved, so moves are inferred from what disappeared and what appeared. Everything here blocks.
"""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from tools.checkpoints.changes import IGNORED_FOLDER, FileChange
from tools.checkpoints.survey.folder_kinds import AreaClassifier
from tools.checkpoints.survey.stamps import list_folder

_StepsByPath = Mapping[str, Sequence[FileChange]]  # Each path's changes, in order.
_FolderContents = set[tuple[str, str]]  # The name and the blob of each entry of a folder.


def find_moved_caches(steps_by_path: _StepsByPath, areas: AreaClassifier) -> dict[str, str]:
    """Return where each moved cache is now, by its old path."""
    moves = _match_surveyed_caches(steps_by_path, areas)
    matched_paths = {*moves, *moves.values()}
    return moves | _find_caches_in_moved_folders(steps_by_path, areas, matched_paths)


def _match_surveyed_caches(steps_by_path: _StepsByPath, areas: AreaClassifier) -> dict[str, str]:
    """Match each cache that was seen to disappear with one that was seen to appear.

    It has moved if everything that went from its old folder has appeared beside it under the same names.
    """
    deleted_names = defaultdict[str, set[str]](set)  # The key of both is the folder.
    created_names = defaultdict[str, set[str]](set)
    deleted_caches = []
    created_caches = []
    for path, steps in steps_by_path.items():
        before = steps[0].before
        after = steps[-1].after
        folder, name = os.path.split(path)
        if before and not after:
            deleted_names[folder].add(name)
            if before == IGNORED_FOLDER and not os.path.lexists(path):
                deleted_caches.append(path)
        elif after and not before:
            created_names[folder].add(name)
            if after == IGNORED_FOLDER and _is_cache(path, areas):
                created_caches.append(path)

    moves = {}
    for old_path in deleted_caches:
        folder, name = os.path.split(old_path)
        if len(deleted_names[folder]) == 1:  # Nothing went with it, so nothing shows that it moved.
            continue

        candidates = [
            path
            for path in created_caches
            if os.path.basename(path) == name
            and deleted_names[folder] <= created_names[os.path.dirname(path)]
        ]
        if new_path := _pick_most_similar(old_path, candidates):
            moves[old_path] = new_path
            created_caches.remove(new_path)
    return moves


def _pick_most_similar(path: str, candidates: list[str]) -> str | None:
    """Return the candidate whose end has the most names in common with `path`, or None if there is a tie."""
    scores = {candidate: _count_shared_last_names(path, candidate) for candidate in candidates}
    best_score = max(scores.values(), default=0)
    best = [candidate for candidate, score in scores.items() if score == best_score]
    return best[0] if len(best) == 1 else None


def _count_shared_last_names(one: str, other: str) -> int:
    count = 0
    for name, other_name in zip(reversed(Path(one).parts), reversed(Path(other).parts), strict=False):
        if name != other_name:
            break
        count += 1
    return count


def _find_caches_in_moved_folders(
    steps_by_path: _StepsByPath, areas: AreaClassifier, matched_paths: set[str]
) -> dict[str, str]:
    """Look on disk for caches in the folders that have moved, except those at `matched_paths`.

    A cache in an ignored folder has no change of its own, so this is the only way to find it.
    """
    new_folders = [path for path, steps in steps_by_path.items() if _creates_folder(steps[0])]
    moves = {}
    for old_top, new_top in _find_moved_folders(steps_by_path).items():
        for new_path in _entries_below(new_top, new_folders):
            old_path = old_top + new_path.removeprefix(new_top)
            is_unmatched = old_path not in matched_paths and new_path not in matched_paths
            if is_unmatched and not os.path.lexists(old_path) and _is_cache(new_path, areas):
                moves[old_path] = new_path
    return moves


def _entries_below(top: str, folders: list[str]) -> list[str]:
    """Return the entries of those `folders` that are `top` or lie below it."""
    entries = []
    for folder in folders:
        if folder == top or folder.startswith(top + os.sep):
            paths, _ = list_folder(folder)
            entries += paths
    return entries


def _find_moved_folders(steps_by_path: _StepsByPath) -> dict[str, str]:
    """Return the new path of each outermost folder that has moved, by its old path.

    A folder has moved if it is gone, and exactly one new folder began with the same contents.
    """
    deleted_contents = defaultdict[str, _FolderContents](set)  # The key of both is the folder.
    created_contents = defaultdict[str, _FolderContents](set)
    for path, steps in steps_by_path.items():
        folder, name = os.path.split(path)
        first = steps[0]
        if first.before and first.before != IGNORED_FOLDER and not steps[-1].after:
            deleted_contents[folder].add((name, first.before.blob))
        elif first.after and first.after != IGNORED_FOLDER and not first.before:
            created_contents[folder].add((name, first.after.blob))

    new_folders_by_contents = defaultdict(list)
    for folder, contents in created_contents.items():
        if folder in steps_by_path and _creates_folder(steps_by_path[folder][0]):
            new_folders_by_contents[frozenset(contents)].append(folder)

    moves: dict[str, str] = {}
    for folder, contents in sorted(deleted_contents.items()):
        candidates = new_folders_by_contents[frozenset(contents)]
        is_outermost = not any(str(parent) in moves for parent in Path(folder).parents)
        if len(candidates) == 1 and is_outermost and not os.path.lexists(folder):
            moves[folder] = candidates.pop()
    return moves


def _creates_folder(change: FileChange) -> bool:
    return change.before is None and change.after is not None and change.after.kind == "folder"


def _is_cache(path: str, areas: AreaClassifier) -> bool:
    return os.path.isdir(path) and not os.path.islink(path) and areas.classify_folder(path).kind == "cache"
