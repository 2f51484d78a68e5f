"""The files in which a project can name programs to start. They are used only once it is trusted."""

import os
from dataclasses import replace
from pathlib import Path

from agent.config.load import LoadedSettings
from agent.config.projects import project_plugins_folder


def project_program_paths(folder: str) -> list[Path]:
    """Where a project can name programs to start, besides its settings."""
    return [Path(folder, ".mcp.json"), project_plugins_folder(folder)]


def with_program_warning(loaded: LoadedSettings, folder: str, trusted: bool | None) -> LoadedSettings:
    """For a project that is not trusted. This blocks."""
    names = [
        path.relative_to(folder).as_posix() for path in project_program_paths(folder) if os.path.exists(path)
    ]
    warning = f"Not started until you trust {folder} with `talaria trust`: {', '.join(names)}."
    return replace(
        loaded,
        warnings=(*loaded.warnings, *[warning] * bool(names)),
        awaiting_trust=(*loaded.awaiting_trust, *names * (trusted is None)),
    )
