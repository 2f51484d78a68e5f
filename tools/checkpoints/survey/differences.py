"""Compares two surveys of the workspace. This blocks."""

import os
from typing import NamedTuple

from tools.checkpoints.changes import IGNORED_FOLDER, UNKNOWN_FILE, FileChange, FileVersion, version_of
from tools.checkpoints.survey.creation_time import was_created_before
from tools.checkpoints.survey.stamps import INODE, MODE, Stamp, looks_unmodified
from tools.checkpoints.survey.survey import Survey


class _SurveyedPath(NamedTuple):
    stamp: Stamp
    version: FileVersion


def compare_surveys(before: Survey, after: Survey, since_ns: int) -> list[FileChange]:
    """Return the changes from one survey to another. `since_ns` is when `before` was taken."""
    # Two surveys share the listing of a folder that has not changed.
    folders = [
        folder for folder in before.keys() | after.keys() if before.get(folder) is not after.get(folder)
    ]
    old_paths = _paths_in(before, folders)
    new_paths = _paths_in(after, folders)
    old_inodes = {old.stamp[INODE] for old in old_paths.values()}

    changes = []
    for path in sorted(old_paths.keys() | new_paths.keys()):
        old = old_paths.get(path)
        new = new_paths.get(path)
        if old and new and _is_unchanged(old, new):
            continue

        old_version = old.version if old else None
        new_version = new.version if new else None
        is_unfamiliar_file = new and new.version.kind == "file" and new.stamp[INODE] not in old_inodes
        if is_unfamiliar_file and was_created_before(path, since_ns):
            # It was moved here from where surveys do not look. It may be the only copy, so undo leaves it.
            old_version = UNKNOWN_FILE
        changes.append(FileChange(path, old_version, new_version))

        if old_version == new_version == IGNORED_FOLDER:
            changes += _deletions_in_ignored_folder(before, path)
    return changes


def _is_unchanged(old: _SurveyedPath, new: _SurveyedPath) -> bool:
    """Compare by content where both contents are known, and otherwise by stamp."""
    if old.version.is_known and new.version.is_known:
        return old.version == new.version
    return old.version.kind == new.version.kind and looks_unmodified(old.stamp, new.stamp)


def _deletions_in_ignored_folder(before: Survey, folder: str) -> list[FileChange]:
    _, entries = before[os.path.dirname(folder)].ignored[folder]
    return [FileChange(path, IGNORED_FOLDER, None) for path in entries if not os.path.lexists(path)]


def _paths_in(survey: Survey, folders: list[str]) -> dict[str, _SurveyedPath]:
    """Return what `survey` knows of each entry of `folders`."""
    surveyed = {}
    for folder in folders:
        listing = survey.get(folder)
        if listing is None:
            continue

        for path, stamp, blob in zip(listing.paths, listing.stamps, listing.blobs, strict=True):
            if path in listing.ignored:
                summary_hash, _ = listing.ignored[path]
                # The hash stands in for the mtime, so that the stamp changes when the summary does.
                surveyed[path] = _SurveyedPath((0, 0, summary_hash, 0, 0), IGNORED_FOLDER)
            elif version := version_of(stamp[MODE], blob):
                surveyed[path] = _SurveyedPath(stamp, version)
    return surveyed
