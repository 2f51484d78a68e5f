"""Marks the sessions that are in the middle of an undo, so that a new session in the project can find them.

Everything here blocks.
"""

import os
from pathlib import Path

from tools.base import durable_writes
from tools.checkpoints.store.shadow_store import ShadowStore, project_key

_FOLDER = "unfinished"


def mark(store: ShadowStore, session_id: str) -> None:
    with store.explain_errors():
        durable_writes.write_file(store.folder / _FOLDER / session_id, b"")


def unmark(store: ShadowStore, session_id: str) -> None:
    with store.explain_errors():
        (store.folder / _FOLDER / session_id).unlink(missing_ok=True)


def marked_sessions(stores: Path, project: str) -> tuple[ShadowStore, list[str]]:
    store = ShadowStore(stores / project_key(os.path.realpath(project)))
    return store, [path.name for path in store.folder.glob(f"{_FOLDER}/*")]
