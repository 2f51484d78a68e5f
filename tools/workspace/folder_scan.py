"""Scans folders."""

from tools.workspace.path_kinds import _MADE_BY_TOOLS


def is_skipped_by_scan(name: str) -> bool:
    """Whether the path `name`, within the workspace, lies where no secrets are looked for."""
    return any(part in _MADE_BY_TOOLS or part.lower() == ".git" for part in name.split("/"))
