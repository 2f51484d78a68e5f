"""What an undo or a redo did to files, as the user reads it."""

import os
from pathlib import Path

from agent.base.markdown import bullet_list, inline_code
from tools.checkpoints.restore.restore import Restoration

_MAX_LISTED_SPARED = 200


def describe_restoration(restoration: Restoration) -> list[str]:
    """List the files by what became of them, in sections of Markdown. Some may be empty. This blocks."""

    def display_name(path: str) -> str:
        return inline_code(restoration.workspace.folders.display_name(Path(path)))

    # Where a whole `.git` folder comes or goes, the files inside it are not listed.
    git_folders = {change.path for change in restoration.changes if Path(change.path).name == ".git"}
    restored = []
    merged = []
    partly_restored = []
    removed = []
    for change in restoration.changes:
        path = change.path
        is_in_git_folder = any(str(parent) in git_folders for parent in Path(path).parents)
        if path in restoration.spared or is_in_git_folder:
            continue
        if path in restoration.partly_restored:
            partly_restored.append(f"{display_name(path)}: {restoration.partly_restored[path]}")
        elif change.after is None:
            removed.append(display_name(path))
        elif path in restoration.merged:
            merged.append(display_name(path))
        else:
            restored.append(display_name(path))

    missing: list[str] = []
    left_alone: list[str] = []
    for path, reason in restoration.spared.items():
        listed = left_alone if os.path.lexists(path) else missing
        listed.append(f"{display_name(path)}: {reason}")

    return [
        bullet_list("Restored:", restored),
        bullet_list("Restored, keeping the edits made since:", merged),
        bullet_list("Restored only in part:", partly_restored),
        bullet_list("Removed:", removed),
        bullet_list("Could not be brought back:", missing, max_items=_MAX_LISTED_SPARED),
        bullet_list("Left alone:", left_alone, max_items=_MAX_LISTED_SPARED),
    ]
