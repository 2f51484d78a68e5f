"""The files in which a project can name programs to start. They are used only once it is trusted."""

import os
from dataclasses import replace
from pathlib import Path

from agent.config.projects import project_plugins
from agent.config.settings import LoadedSettings


def programs_of(folder: str) -> list[Path]:
    """Where a project can name programs to start, besides its settings."""
    return [Path(folder, ".mcp.json"), project_plugins(folder)]


def withholding_programs(loaded: LoadedSettings, folder: str, trusted: bool | None) -> LoadedSettings:
    """For a project that is not trusted. This blocks."""
    names = [path.relative_to(folder).as_posix() for path in programs_of(folder) if os.path.exists(path)]
    warning = f"Not started until you trust {folder} with `talaria trust`: {', '.join(names)}."
    return replace(
        loaded,
        warnings=(*loaded.warnings, *[warning] * bool(names)),
        undecided=(*loaded.undecided, *names * (trusted is None)),
    )
