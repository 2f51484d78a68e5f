"""Which contents are never dropped to make room. Everything here blocks.

For a week, those are what the agent replaced and had not made itself, and all that it takes to undo a
session's latest turn with changes. They are worked out from lines in the session's `held` file.
"""

import time
from collections.abc import Iterable, Sequence

from tools.base import durable_writes
from tools.checkpoints.changes import PathChange, PathVersion
from tools.checkpoints.records.command_record import blobs_of_records
from tools.checkpoints.records.originals import LOG_NAME, Originals
from tools.checkpoints.store.shadow_store import ShadowStore
from tools.checkpoints.survey.folder_kinds import AreaClassifier

_PINNED_FOR_NS = 7 * 24 * 3600 * 10**9


def hold_changes(
    store: ShadowStore, session_id: str, turn: int, changes: Sequence[PathChange], areas: AreaClassifier
) -> None:
    """`turn` is any number that differs from one turn to the next."""
    output = {change.path for change in changes if areas.classify_path(change.path).kind == "output"}
    blobs_by_tag = {
        "replaced": _blobs(change.before for change in changes if change.path not in output),
        "rebuilt": _blobs(change.before for change in changes if change.path in output),
        "made": _blobs(change.after for change in changes),
    }
    now = time.time_ns()
    lines = [f"\n{now} {tag} {turn} {' '.join(blobs)}" for tag, blobs in blobs_by_tag.items() if blobs]
    if lines:
        with store.explain_errors():
            durable_writes.append(store.held_folder / session_id, "".join(lines).encode())


def pinned_blobs(store: ShadowStore) -> set[str]:
    """With what has been kept for commands whose changes are not in the ledger yet."""
    blobs = blobs_of_records(store)
    for log in store.folder.glob(f"running/*/*/{LOG_NAME}"):
        blobs |= Originals(store.trash, log).blobs()
    for path in store.held_folder.glob("*"):
        blobs |= _pinned_by(path.read_text("latin-1").splitlines())
    return blobs


def _pinned_by(lines: list[str]) -> set[str]:
    oldest = str(time.time_ns() - _PINNED_FOR_NS)
    originals, made = set[str](), set[str]()
    for_turn, made_in_turn = set[str](), set[str]()
    latest_turn = ""
    for words in map(str.split, lines):
        if len(words) < 4 or words[1] not in ("replaced", "rebuilt", "made") or words[0] < oldest:
            continue
        tag, turn, blobs = words[1], words[2], set(words[3:])
        if turn != latest_turn:
            latest_turn = turn
            for_turn.clear()
            made_in_turn.clear()

        if tag == "made":
            made |= blobs
            made_in_turn |= blobs
        else:
            for_turn |= blobs - made_in_turn
        if tag == "replaced":
            originals |= blobs - made
    return originals | for_turn


def _blobs(versions: Iterable[PathVersion | None]) -> set[str]:
    return {version.blob for version in versions if version and version.blob}
