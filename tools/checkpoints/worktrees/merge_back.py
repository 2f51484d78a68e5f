"""Turns the changes made in a worktree into changes to its origin. This blocks."""

import os
import re
import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tools.base import durable_writes
from tools.base.git_blob import blob_id
from tools.checkpoints.changes import FileChange, FileVersion, changes_by_path
from tools.checkpoints.store.shadow_store import ShadowStore
from tools.checkpoints.survey.folder_kinds import AreaClassifier
from tools.checkpoints.worktrees.worktree import is_ignored_folder
from tools.workspace.folders import Folders

# Matches the names of caches, such as .mypy_cache, whose loss is not worth a remark.
_CACHE_NAME = re.compile(r"__pycache__|\..*cache")
_MAX_LISTED_NAMES = 20


@dataclass(frozen=True)
class WorktreeChanges:
    changes: list[FileChange]  # What is to be done to the origin.
    rebuilt: list[FileChange]  # Build output of which the origin has a version already.
    remarks: list[str]  # Sentences that say what is left behind.


def net_changes(calls: Sequence[Sequence[FileChange]]) -> list[FileChange]:
    """Return each path's change from before the first call to after the last, except ignored folders."""
    steps_by_path = changes_by_path(change for call in calls for change in call)
    net = (FileChange(path, steps[0].before, steps[-1].after) for path, steps in steps_by_path.items())
    return [change for change in net if not change.involves_ignored_folder]


def map_to_origin(
    calls: Sequence[Sequence[FileChange]], worktree: Path, origin: Path, store: ShadowStore
) -> WorktreeChanges:
    """Return what `calls` did in `worktree` as changes to `origin`, leaving out what must not be merged."""
    mapped_calls = [_with_origin_paths(call, worktree, origin) for call in calls]
    net = net_changes(mapped_calls)

    # Ignored folders are not merged. A file deleted by a call that wrote to one may have been moved into it.
    lost_folders: set[str] = set()
    possibly_moved: set[str] = set()
    for call in mapped_calls:
        if written_folders := _written_ignored_folders(call):
            lost_folders |= written_folders
            possibly_moved |= {change.path for change in call if change.after is None}
    not_deleted = {change.path for change in net if change.path in possibly_moved and change.after is None}

    only_linked = {change.path for change in net if _removes_link_to_origin(change)}
    links_to_origin = {_link_to(path) for path in only_linked}  # These may have been moved to other paths.
    rebuilt = _find_rebuilt_output(net, origin)
    left_behind = not_deleted | only_linked | rebuilt
    changes = [
        replace(change, after=_retarget_link(change.after, worktree, origin, store))
        for change in net
        if change.path not in left_behind and change.after not in links_to_origin
    ]

    paths_by_remark = {
        "Dependencies, caches and repositories that it made are gone with its copy": lost_folders,
        "It may have moved these there, so they are not deleted": not_deleted,
        "It had only links to these, so they are not moved or deleted": only_linked,
    }
    remarks = [
        f"{remark}: {_list_names(paths, origin)}." for remark, paths in paths_by_remark.items() if paths
    ]
    return WorktreeChanges(changes, [change for change in net if change.path in rebuilt], remarks)


def export_files(
    changes: Sequence[FileChange], worktree: Path, origin: Path, store: ShadowStore, folder: Path
) -> bool:
    """Put the files that `changes` wrote in `folder`, under their own names. Return whether there are any."""
    for change in changes:
        version = change.after
        if version is None or version.kind != "file":
            continue

        name = Path(change.path).relative_to(origin)
        target = folder / name
        if store.trash.has(version.blob):
            store.trash.restore(version.blob, target, version.mode)
            continue

        data = store.get(version.blob) if version.blob else None
        if data is not None:
            durable_writes.write_file(target, data)
        elif (worktree / name).is_file():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(worktree / name, target)
    return folder.exists()


def _with_origin_paths(changes: Sequence[FileChange], worktree: Path, origin: Path) -> list[FileChange]:
    """Move the changes within `worktree` to `origin`. Drop those outside it, which have been made already."""
    return [
        replace(change, path=str(origin / Path(change.path).relative_to(worktree)))
        for change in changes
        if worktree in Path(change.path).parents
    ]


def _written_ignored_folders(changes: Sequence[FileChange]) -> set[str]:
    """Return the ignored folders that `changes` created or changed, except mere caches."""
    return {
        change.path
        for change in changes
        if change.involves_ignored_folder
        and change.after
        and not _CACHE_NAME.fullmatch(Path(change.path).name)
    }


def _removes_link_to_origin(change: FileChange) -> bool:
    """Whether `change` deletes or redirects the worktree's link to this path of the origin."""
    return change.before == _link_to(change.path) and (change.after is None or change.after.kind == "link")


def _find_rebuilt_output(changes: Sequence[FileChange], origin: Path) -> set[str]:
    """Return the build output that the worktree began without, and that both now have. It is no conflict."""
    areas = AreaClassifier(Folders(origin))
    output_folders_by_path = {}
    for change in changes:
        if change.before is None and change.after and change.after.kind != "folder":
            area = areas.classify_path(change.path)
            if area.kind == "output" and os.path.lexists(change.path):
                output_folders_by_path[change.path] = area.top

    ignored = {folder for folder in set(output_folders_by_path.values()) if is_ignored_folder(folder, origin)}
    return {path for path, folder in output_folders_by_path.items() if folder in ignored}


def _link_to(path: str) -> FileVersion:
    return FileVersion("link", blob_id(os.fsencode(path)))


def _retarget_link(
    version: FileVersion | None, worktree: Path, origin: Path, store: ShadowStore
) -> FileVersion | None:
    """Turn a link into the worktree, which would lead nowhere, into one into the origin. Leave all else."""
    if version is None or version.kind != "link" or not version.blob:
        return version
    data = store.get(version.blob)
    if not data:
        return version
    target = Path(os.fsdecode(data))
    if not target.is_relative_to(worktree):
        return version

    new_target = str(origin / target.relative_to(worktree))
    store.put([os.fsencode(new_target)])
    return _link_to(new_target)


def _list_names(paths: Collection[str], origin: Path) -> str:
    return ", ".join(str(Path(path).relative_to(origin)) for path in sorted(paths)[:_MAX_LISTED_NAMES])
