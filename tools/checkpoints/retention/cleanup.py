"""Keeps a store within its size, and removes what only deleted sessions needed. Everything here blocks."""

import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from tools.base import durable_writes
from tools.checkpoints.records.command_record import blobs_of_records, remove_records
from tools.checkpoints.retention import pins
from tools.checkpoints.retention.full_disk import drop_in_place, has_room_to_repack
from tools.checkpoints.store.shadow_store import EDITION_FILE, ShadowStore, has_git, stores_of
from tools.checkpoints.store.trash import DISK_RESERVE_BYTES
from tools.checkpoints.survey import survey

_OWED = "tidying-owed"
_FILL = 0.8  # of the limit, so that tidying is rare


def share_checkpoints(stores: Path, session_id: str, other_id: str) -> None:
    """Let another session keep all that this one keeps."""
    for store in stores_of(stores, session_id):
        with store.locked():
            durable_writes.write_file(
                store.held_folder / other_id, (store.held_folder / session_id).read_bytes()
            )


def remove_sessions(stores: Path, session_ids: list[str], most_bytes: int) -> None:
    """Remove the sessions' checkpoints. Where a store is in use, whoever leaves it last finishes the job."""
    touched = {}
    for session_id in session_ids:
        for store in stores_of(stores, session_id):
            with store.locked():
                remove_records(store, session_id)
                (store.held_folder / session_id).rename(store.folder / _OWED)
            touched[store.folder] = store
    for store in touched.values():
        trim_store(store, most_bytes)


def is_trim_pending(store: ShadowStore) -> bool:
    return (store.folder / _OWED).exists()


def is_over_limit(store: ShadowStore, most_bytes: int) -> bool:
    if not has_git():
        return False
    sizes = re.findall(r"(?m)^size[\w-]*: (\d+)", store.run_git("count_objects", "-v"))
    return sum(map(int, sizes)) * 1024 > most_bytes


def trim_store(store: ShadowStore, most_bytes: int) -> None:
    """Keep the workspace as it is and then the newest changes, as far as they fit. Remove all else."""
    with store.locked():
        if store.is_in_use():
            (store.folder / _OWED).touch()
            return
        (store.folder / EDITION_FILE).unlink(missing_ok=True)
        if not any(store.held_folder.glob("*")):
            _empty(store.folder, keep=["lock"])
            return

        _empty_unheld_trash(store)
        if has_git():
            kept = _worth_keeping(store, int(most_bytes * _FILL))
            if not has_room_to_repack(store):
                drop_in_place(store, kept)
            if not has_room_to_repack(store):
                return  # a later tidying finishes the job
            _repack(store, kept)
        (store.folder / _OWED).unlink(missing_ok=True)


def trim_trash(store: ShadowStore, max_bytes: int) -> None:
    """Drop the oldest contents that are not pinned, until the trash fits its limit and the disk has room."""
    with store.explain_errors():
        entries = store.trash.entries()
        total = sum(status.st_size for status in entries.values())
        room = min(max_bytes, total + shutil.disk_usage(store.folder).free - DISK_RESERVE_BYTES)
    if total <= room:
        store.trash.has_grown = False
        return

    with store.locked():
        # A background command can use the store for days, and what it has kept is pinned. Without git,
        # however, the checkpoint of a running command is in the trash too.
        if not has_git() and store.is_in_use():
            return
        pinned, dropped = pins.pinned_blobs(store), []
        for blob in sorted(entries.keys() - pinned, key=lambda blob: entries[blob].st_ctime_ns):
            if total > room * _FILL:
                total -= entries[blob].st_size
                dropped.append(blob)
        _drop_from_trash(store, dropped)
        store.trash.has_grown = False


def _empty_unheld_trash(store: ShadowStore) -> None:
    held = {word for path in store.held_folder.iterdir() for word in path.read_text("latin-1").split()}
    _drop_from_trash(store, store.trash.entries().keys() - held - pins.pinned_blobs(store))


def _drop_from_trash(store: ShadowStore, blobs: Collection[str]) -> None:
    if blobs:
        if not has_git():  # Only then does a survey rely on the trash.
            (store.folder / EDITION_FILE).unlink(missing_ok=True)
            survey.discard_saved(store)
        store.trash.remove(blobs)


def _worth_keeping(store: ShadowStore, room: int) -> set[str]:
    latest = {
        name: old
        for name, old in survey.load_saved(store).items()
        if survey.read_stamps(old.paths) == old.stamps
    }
    with suppress(OSError):  # on a full disk; the old survey is gone by then, and it only saves time
        survey.save(store, latest)
    listed = store.run_git(
        "cat_file", "--batch-all-objects", "--batch-check=%(objectname) %(objectsize:disk)"
    )
    sizes = {blob: int(size) for blob, size in map(str.split, listed.splitlines())}

    kept = {blob for listing in latest.values() for blob in listing.blobs} & sizes.keys()
    kept |= blobs_of_records(store) & sizes.keys()
    room -= sum(sizes[blob] for blob in kept)
    changes = [
        line.split()
        for path in store.held_folder.iterdir()
        for line in path.read_text("latin-1").splitlines()
    ]
    for change in sorted(changes, reverse=True):  # each begins with its time
        blobs = set(change[1:]).intersection(sizes) - kept
        if (room := room - sum(sizes[blob] for blob in blobs)) < 0:
            break
        kept |= blobs

    overflow = map(store.get, pins.pinned_blobs(store).intersection(sizes) - kept)
    store.trash.put(data for data in overflow if data is not None)
    store.git.clear_cache()
    return kept


def _repack(store: ShadowStore, blobs: set[str]) -> None:
    objects = store.folder / "objects"
    name = store.run_git(
        "pack_objects", "-q", "--window=0", str(objects / "pack" / "pack"), lines=sorted(blobs)
    )
    durable_writes.sync(objects / "pack")
    _empty(objects / "pack", keep=[path.name for path in objects.glob(f"pack/pack-{name}.*")])
    _empty(objects, keep=["pack"])
    for report in store.folder.glob("fast_import_crash_*"):
        report.unlink()


def _empty(folder: Path, keep: list[str]) -> None:
    for path in sorted(
        folder.iterdir(), key=Path.is_dir
    ):  # the survey goes before the contents that it names
        if path.name in keep:
            continue
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
