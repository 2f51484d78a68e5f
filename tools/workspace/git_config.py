"""Finds what in a repository's settings can make git run programs."""

import re
from pathlib import Path

from tools.workspace.file_view import FileView
from tools.workspace.folder_scan import is_skipped_by_scan
from tools.workspace.folders import Folders

MAX_CONFIG_BYTES = 200_000

_KEYS_USED_ON_READING = (
    "fsmonitor|external|textconv|command|clean|smudge|process|program|include|worktree|promisor"
)
# Finds a key or section of git's config that can run a program even for `git status` or `git diff`.
RUNS_ON_READING = re.compile(
    rf"(?i)(?:^|[\s\[\]])(?:{_KEYS_USED_ON_READING})\w*\s*(?:[=\]\"]|$)", re.MULTILINE
)
# Finds a key or section that can run a program for any of git's commands.
RUNS_LATER = re.compile(
    rf"(?i)(?:^|[\s\[\]])(?:{_KEYS_USED_ON_READING}|alias|hook|pager|editor|askpass|helper|driver|cmd"
    r"|sshcommand|uploadpack|receivepack|gitproxy|difffilter)\w*\s*[=\]\"]"
)
# Captures the value of `hooksPath = VALUE`, without its quotes.
_HOOKS_PATH_SETTING = re.compile(r'(?im)^\s*hookspath\s*=\s*"?([^"\n]*[^"\s])')


def find_hook_paths(folders: Folders, view: FileView) -> tuple[Path, ...]:
    """Return the folders that git is set to run hooks from, and the scripts that its hooks link to."""
    hook_folders = []
    for root in folders.roots:
        config = view.text(root / ".git/config", MAX_CONFIG_BYTES)
        for name in _HOOKS_PATH_SETTING.findall(config):
            folder = view.resolve(root / name)
            if folder and folder not in folders.roots:
                hook_folders.append(folder)
    return (*hook_folders, *_linked_hook_scripts(folders, view))


def _linked_hook_scripts(folders: Folders, view: FileView) -> list[Path]:
    """Return the project's own scripts that the links in `.git/hooks` lead to."""
    scripts = []
    for root in folders.roots:
        hook_folder = root / ".git/hooks"
        for name, kind in view.entries(hook_folder):
            script = view.resolve(hook_folder / name) if kind == "link" else None
            if script is None or root not in script.parents:
                continue
            if not is_skipped_by_scan(script.relative_to(root).as_posix()):
                scripts.append(script)
    return scripts
