"""The files in which a project can name programs to start. They are used only once it is trusted."""

import os
from dataclasses import replace
from pathlib import Path

from agent.config.load import LoadedSettings
from agent.config.projects import project_plugins_folder


def project_program_paths(folder: str) -> list[Path]:
    """Return where a project can name programs to start, apart from its settings."""
    return [Path(folder, ".mcp.json"), project_plugins_folder(folder)]


def with_program_warning(loaded: LoadedSettings, folder: str, *, trusted: bool | None) -> LoadedSettings:
    """Add a warning about the programs that an untrusted project would start, if it has any. This blocks.

    `trusted` is False if the user has declined to trust the project, and None if they have not been asked.
    """
    present = [path for path in project_program_paths(folder) if os.path.exists(path)]
    if not present:
        return loaded

    names = tuple(path.relative_to(folder).as_posix() for path in present)
    warning = f"Not started until you trust {folder} with `talaria trust`: {', '.join(names)}."
    awaiting_trust = loaded.awaiting_trust
    if trusted is None:
        awaiting_trust += names
    return replace(loaded, warnings=(*loaded.warnings, warning), awaiting_trust=awaiting_trust)
