"""Tells which attachments of a prompt come from files of secrets."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from sessions.ledger.values import Resource
from tools.workspace.path_kinds import PathClassifier

WITHHELD_TEXT = "It may hold secrets, so its text was left out. If you need it, use read_file."

_MAX_URI_CHARS = 4_000
_SELECTION_SOURCE = r"From (.{1,1000}):\d+:\n"  # as the VS Code extension begins a selection


def is_secret_attachment(resource: Resource, places: PathClassifier) -> bool:
    """This blocks."""
    if resource.path:
        path = Path(resource.path)
        return places.is_secret_name(path.name) or places.is_secret(Path(os.path.realpath(path)))

    # An editor's own kind of address has the file in its path or in its query.
    sources = [resource.name, *re.split(r"[?#&=:]", unquote(resource.uri[:_MAX_URI_CHARS]))]
    if selection := re.match(_SELECTION_SOURCE, resource.text or ""):
        sources.append(selection[1])
    return any(_names_secret(source.replace("\\", "/"), places) for source in sources)


def _names_secret(source: str, places: PathClassifier) -> bool:
    """A file of another machine is known by its name, or by a folder such as `.aws`."""
    return places.is_secret(Path("/", source))
