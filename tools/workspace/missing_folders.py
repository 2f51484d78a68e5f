"""Stops work in a workspace that has been renamed or deleted, where a write would make its old path again."""

import asyncio
from collections.abc import Iterable
from pathlib import Path

from tools.base.errors import ToolError
from tools.workspace.interface import Workspace


async def require_folders(workspace: Workspace, paths: Iterable[Path] = ()) -> None:
    """Raise ToolError if the working folder is gone, or a further folder that holds one of `paths`."""
    if missing := await describe_missing_folder(workspace, paths):
        raise ToolError(
            f"Nothing was done, since {missing}. "
            "The user must put it back, or start a session in its new place."
        )


async def describe_missing_folder(workspace: Workspace, paths: Iterable[Path] = ()) -> str:
    """Say which is gone of the working folder and the folders that hold `paths`. Empty if none is."""
    folders = workspace.folders
    for root in dict.fromkeys([folders.cwd, *map(folders.root_of, paths)]):
        if root is not None and not await _is_folder(workspace, root):
            return f"the workspace folder {root} has been renamed, moved or deleted"
    return ""


async def _is_folder(workspace: Workspace, root: Path) -> bool:
    if workspace.is_local:
        return await asyncio.to_thread(root.is_dir)
    info = await workspace.stat(root)
    return info is not None and info.kind in ("folder", "link")
