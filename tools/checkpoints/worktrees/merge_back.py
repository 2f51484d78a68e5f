"""Turns the changes made in a worktree into changes to its original, or into a patch. This blocks."""

import os
import re
import shutil
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tools.base import durable_writes
from tools.base.git_blob import blob_id
from tools.checkpoints.changes import PathChange, PathVersion, blobs_of, changes_by_path
from tools.checkpoints.store.shadow_store import ShadowStore
from tools.checkpoints.survey.folder_kinds import AreaClassifier
from tools.checkpoints.worktrees.worktree import is_ignored_folder
from tools.workspace.folders import Folders

_CACHE = re.compile(r"__pycache__|\..*cache")
_MOST_NAMED = 20


@dataclass(frozen=True)
class WorktreeChanges:
    changes: list[PathChange]
    rebuilt: list[PathChange]  # build output of which the original has a version already
    remarks: list[str]  # on what is left behind


def net_changes(calls: Sequence[Sequence[PathChange]]) -> list[PathChange]:
    steps = changes_by_path(change for call in calls for change in call)
    net = (PathChange(path, each[0].before, each[-1].after) for path, each in steps.items())
    return [change for change in net if not _is_ignored(change)]


def map_to_origin(
    calls: Sequence[Sequence[PathChange]], worktree: Path, origin: Path, store: ShadowStore
) -> WorktreeChanges:
    """`calls` holds each call's changes. Those outside the worktree have been made already."""
    moved = [
        [
            replace(change, path=str(origin / Path(change.path).relative_to(worktree)))
            for change in call
            if worktree in Path(change.path).parents
        ]
        for call in calls
    ]
    net, ignored, doubted = net_changes(moved), set[str](), set[str]()
    for call in moved:
        made = {
            c.path for c in call if _is_ignored(c) and c.after and not _CACHE.fullmatch(Path(c.path).name)
        }
        ignored |= made
        doubted |= {change.path for change in call if made and change.after is None}
    kept = {change.path for change in net if change.path in doubted and change.after is None}
    # What was lent is a link to the same place in the original.
    lent = {c.path for c in net if c.before == _link_to(c.path) and (not c.after or c.after.kind == "link")}
    lent_links = set(map(_link_to, lent))
    rebuilt = _rebuilt(net, origin)
    left_behind = kept | lent | rebuilt
    changes = [
        replace(change, after=_relinked(change.after, worktree, origin, store))
        for change in net
        if change.path not in left_behind and change.after not in lent_links
    ]
    remarks = (
        _remark("Dependencies, caches and repositories that it made are gone with its copy", ignored, origin),
        _remark("It may have moved these there, so they are not deleted", kept, origin),
        _remark("It had only links to these, so they are not moved or deleted", lent, origin),
    )
    return WorktreeChanges(
        changes, [change for change in net if change.path in rebuilt], list(filter(None, remarks))
    )


def fits_in_patch(change: PathChange, store: ShadowStore, max_bytes: int) -> bool:
    for version in filter(None, (change.before, change.after)):
        if not version.is_known:
            return False
        if store.trash.has(version.blob) and store.trash.path_of(version.blob).stat().st_size > max_bytes:
            return False
    return True


def export_files(
    changes: Sequence[PathChange], worktree: Path, origin: Path, store: ShadowStore, folder: Path
) -> bool:
    """Put the files that `changes` made in `folder`, by their own names. Returns whether there are any."""
    files = [
        (Path(c.path).relative_to(origin), c.after) for c in changes if c.after and c.after.kind == "file"
    ]
    for name, version in files:
        if store.trash.has(version.blob):
            store.trash.restore(version.blob, folder / name, version.mode)
        elif version.blob and (data := store.get(version.blob)) is not None:
            durable_writes.write_file(folder / name, data)
        elif (worktree / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(worktree / name, folder / name)
    return folder.exists()


def build_patch(changes: Sequence[PathChange], origin: Path, store: ShadowStore) -> bytes:
    """For `git apply`, with bytes, links and modes as they are. Each change must pass `fits_in_patch`."""
    trashed = map(store.trash.get, blobs_of(changes))
    store.put(data for data in trashed if data is not None)
    with store.explain_errors(), tempfile.TemporaryDirectory(dir=store.folder) as scratch:
        # git runs in the store's folder, and so reads its objects, but adds none to them.
        env = {"GIT_OBJECT_DIRECTORY": scratch, "GIT_ALTERNATE_OBJECT_DIRECTORIES": "objects"}

        def git(command: str, *arguments: str, **more: Any) -> bytes:
            status, output, complaint = getattr(store.git, command)(
                *arguments,
                env=env,
                stdout_as_string=False,
                strip_newline_in_stdout=False,
                with_extended_output=True,
                with_exceptions=False,
                **more,
            )
            if status:
                raise OSError(complaint)
            return bytes(output)

        trees = []
        for side in ("before", "after"):
            env["GIT_INDEX_FILE"] = os.path.join(scratch, side)
            with tempfile.TemporaryFile(dir=scratch) as listing:
                listing.writelines(_index_line(c.path, getattr(c, side), origin) for c in changes)
                listing.seek(0)
                git("update-index", "-z", "--index-info", istream=listing)
            trees.append(git("write-tree").decode().strip())
        return git("diff-tree", "-p", "--binary", *trees)


def _rebuilt(changes: Sequence[PathChange], origin: Path) -> set[str]:
    """Build output that was made afresh in the worktree, and that the original has too. It is no conflict."""
    areas = AreaClassifier(Folders(origin))
    made = [c.path for c in changes if c.before is None and c.after and c.after.kind != "folder"]
    output = [path for path in made if areas.classify_path(path).kind == "output" and os.path.lexists(path)]
    ignored = {
        top for top in {areas.classify_path(path).top for path in output} if is_ignored_folder(top, origin)
    }
    return {path for path in output if areas.classify_path(path).top in ignored}


def _index_line(path: str, version: PathVersion | None, origin: Path) -> bytes:
    if version is None or not version.blob:
        return b""
    mode = "120000" if version.kind == "link" else "100755" if (version.mode or 0) & 0o100 else "100644"
    return os.fsencode(f"{mode} {version.blob}\t{Path(path).relative_to(origin).as_posix()}\0")


def _is_ignored(change: PathChange) -> bool:
    return any(version and version.kind == "ignored" for version in (change.before, change.after))


def _link_to(path: str) -> PathVersion:
    return PathVersion("link", blob_id(os.fsencode(path)))


def _relinked(
    version: PathVersion | None, worktree: Path, origin: Path, store: ShadowStore
) -> PathVersion | None:
    """A link into the worktree would lead nowhere."""
    data = store.get(version.blob) if version and version.kind == "link" and version.blob else None
    if not data or not (target := Path(os.fsdecode(data))).is_relative_to(worktree):
        return version
    place = str(origin / target.relative_to(worktree))
    store.put([os.fsencode(place)])
    return _link_to(place)


def _remark(lead: str, paths: Collection[str], origin: Path) -> str:
    names = [str(Path(path).relative_to(origin)) for path in sorted(paths)[:_MOST_NAMED]]
    return f"{lead}: {', '.join(names)}." * bool(names)
