"""What in a repository's settings can make git run programs."""

import re
from pathlib import Path

from tools.workspace.file_view import FileView
from tools.workspace.folder_scan import is_skipped_by_scan
from tools.workspace.folders import Folders


def find_hook_paths(folders: Folders, view: FileView) -> tuple[Path, ...]:
    """With the scripts that hooks are links to."""
    named = (
        root / name
        for root in folders.roots
        for name in re.findall(
            r'(?im)^\s*hookspath\s*=\s*"?([^"\n]*[^"\s])', view.text(root / ".git/config", 200_000)
        )
    )
    configured = [path for path in map(view.resolve, named) if path and path not in folders.roots]
    return (*configured, *_linked_hooks(folders, view))


def _linked_hooks(folders: Folders, view: FileView) -> list[Path]:
    """The project's own scripts that git's hooks are links to."""
    scripts = []
    for root in folders.roots:
        folder = root / ".git/hooks"
        for name, kind in view.entries(folder):
            script = view.resolve(folder / name) if kind == "link" else None
            if (
                script
                and root in script.parents
                and not is_skipped_by_scan(script.relative_to(root).as_posix())
            ):
                scripts.append(script)
    return scripts
