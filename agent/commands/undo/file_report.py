"""What an undo or a redo did to files, as the user reads it."""

import os
from pathlib import Path

from agent.base.markdown import bullet_list, inline_code
from tools.checkpoints.restore.restore import Restoration

_MAX_LISTED_SPARED = 200


def describe_restoration(restoration: Restoration) -> list[str]:
    """Sections of Markdown, some of which may be empty. This blocks."""

    def name(path: str) -> str:
        return inline_code(restoration.workspace.folders.display_name(Path(path)))

    whole_repositories = {change.path for change in restoration.changes if Path(change.path).name == ".git"}
    restored, merged, partly, removed = list[str](), list[str](), list[str](), list[str]()
    for change in restoration.changes:
        path = change.path
        if path in restoration.spared or not whole_repositories.isdisjoint(map(str, Path(path).parents)):
            continue
        if path in restoration.partly_restored:
            partly.append(f"{name(path)}: {restoration.partly_restored[path]}")
        elif change.after is None:
            removed.append(name(path))
        elif path in restoration.merged:
            merged.append(name(path))
        else:
            restored.append(name(path))

    missing, left_alone = list[str](), list[str]()
    for path, reason in restoration.spared.items():
        listed = left_alone if os.path.lexists(path) else missing
        listed.append(f"{name(path)}: {reason}")

    return [
        bullet_list("Restored:", restored),
        bullet_list("Restored, keeping the edits made since:", merged),
        bullet_list("Restored only in part:", partly),
        bullet_list("Removed:", removed),
        bullet_list("Could not be brought back:", missing, most=_MAX_LISTED_SPARED),
        bullet_list("Left alone:", left_alone, most=_MAX_LISTED_SPARED),
    ]
