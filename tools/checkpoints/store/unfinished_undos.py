"""Marks the sessions that are in the middle of an undo, so that a new session in the project can find them.

Everything here blocks.
"""

import os
from pathlib import Path

from tools.base import durable_writes
from tools.checkpoints.store.shadow_store import Store, key_of

_FOLDER = "unfinished"


def mark(store: Store, session_id: str) -> None:
    with store.explained():
        durable_writes.write_file(store.folder / _FOLDER / session_id, b"")


def unmark(store: Store, session_id: str) -> None:
    with store.explained():
        (store.folder / _FOLDER / session_id).unlink(missing_ok=True)


def marked_sessions(stores: Path, project: str) -> tuple[Store, list[str]]:
    store = Store(stores / key_of(os.path.realpath(project)))
    return store, [path.name for path in store.folder.glob(f"{_FOLDER}/*")]
