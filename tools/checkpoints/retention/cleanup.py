"""Keeps a store within its size, and removes what only deleted sessions needed. Everything here blocks."""

import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from tools.base import durable_writes
from tools.checkpoints.records.command_record import blobs_of_records, remove_records
from tools.checkpoints.retention import pins
from tools.checkpoints.retention.full_disk import delete_unneeded_object_files, has_room_to_repack
from tools.checkpoints.store.shadow_store import EDITION_FILE, ShadowStore, has_git, stores_of
from tools.checkpoints.store.trash import DISK_RESERVE_BYTES
from tools.checkpoints.survey.saved_survey import discard_saved_surveys, load_survey, save_survey
from tools.checkpoints.survey.stamps import read_stamps
from tools.checkpoints.survey.survey import Survey

_TRIM_PENDING_FILE = "tidying-owed"
_FILL_AFTER_TRIM = 0.8  # A trim goes down to this share of the limit, so that trims are rare.
# Matches the lines of `git count-objects -v` that give a size in KiB, such as "size-pack: 120".
_SIZE_LINE = re.compile(r"(?m)^size[\w-]*: (\d+)")


def share_checkpoints(stores: Path, session_id: str, other_id: str) -> None:
    """Let the session `other_id` keep all the contents that `session_id` keeps."""
    for store in stores_of(stores, session_id):
        with store.locked():
            held = (store.held_folder / session_id).read_bytes()
            durable_writes.write_file(store.held_folder / other_id, held)


def remove_sessions(stores: Path, session_ids: list[str], max_bytes: int) -> None:
    """Remove the sessions' checkpoints. Where a store is in use, whoever leaves it last finishes the job."""
    affected_stores = {}
    for session_id in session_ids:
        for store in stores_of(stores, session_id):
            with store.locked():
                remove_records(store, session_id)
                # One rename both releases the contents and leaves the mark that a trim is due.
                (store.held_folder / session_id).rename(store.folder / _TRIM_PENDING_FILE)
            affected_stores[store.folder] = store

    for store in affected_stores.values():
        trim_store(store, max_bytes)


def is_trim_pending(store: ShadowStore) -> bool:
    """Whether an earlier trim was put off or left unfinished."""
    return (store.folder / _TRIM_PENDING_FILE).exists()


def is_over_limit(store: ShadowStore, max_bytes: int) -> bool:
    """Whether git's objects take more than `max_bytes`. The trash has a limit of its own."""
    if not has_git():
        return False
    sizes_kib = _SIZE_LINE.findall(store.run_git("count_objects", "-v"))
    return sum(map(int, sizes_kib)) * 1024 > max_bytes


def trim_store(store: ShadowStore, max_bytes: int) -> None:
    """Keep the workspace as it is and then the newest changes, as far as they fit. Remove all else."""
    with store.locked():
        if store.is_in_use():
            (store.folder / _TRIM_PENDING_FILE).touch()
            return

        (store.folder / EDITION_FILE).unlink(missing_ok=True)
        has_sessions = any(store.held_folder.glob("*"))
        if not has_sessions:
            _empty_folder(store.folder, keep=["lock"])
            return

        _drop_unheld_trash(store)
        if has_git() and not _trim_git_objects(store, int(max_bytes * _FILL_AFTER_TRIM)):
            return  # A later trim finishes the job.
        (store.folder / _TRIM_PENDING_FILE).unlink(missing_ok=True)


def trim_trash(store: ShadowStore, max_bytes: int) -> None:
    """Drop the oldest contents that are not pinned, until the trash fits its limit and the disk has room."""
    with store.explain_errors():
        entries = store.trash.entries()
        total_bytes = sum(status.st_size for status in entries.values())
        free_bytes = shutil.disk_usage(store.folder).free - DISK_RESERVE_BYTES
    allowed_bytes = min(max_bytes, total_bytes + free_bytes)
    if total_bytes <= allowed_bytes:
        store.trash.has_grown = False
        return

    with store.locked():
        # A background command can use the store for days, and what it has kept is pinned. Without git,
        # however, the checkpoint of a running command is in the trash too.
        if not has_git() and store.is_in_use():
            return

        unpinned = entries.keys() - pins.pinned_blobs(store)
        dropped = []
        for blob in sorted(unpinned, key=lambda blob: entries[blob].st_ctime_ns):
            if total_bytes <= allowed_bytes * _FILL_AFTER_TRIM:
                break
            total_bytes -= entries[blob].st_size
            dropped.append(blob)
        _drop_from_trash(store, dropped)
        store.trash.has_grown = False


def _drop_unheld_trash(store: ShadowStore) -> None:
    """Drop the contents of the trash that no session's `held` file names and that are not pinned."""
    held = {word for words in _read_held_lines(store) for word in words}
    _drop_from_trash(store, store.trash.entries().keys() - held - pins.pinned_blobs(store))


def _drop_from_trash(store: ShadowStore, blobs: Collection[str]) -> None:
    if not blobs:
        return
    if not has_git():  # Only then do surveys rely on the trash, so that they may name what is dropped.
        (store.folder / EDITION_FILE).unlink(missing_ok=True)
        discard_saved_surveys(store)
    store.trash.remove(blobs)


def _read_held_lines(store: ShadowStore) -> list[list[str]]:
    """Return the words of each line in the sessions' `held` files. A line begins with its time."""
    return [
        line.split()
        for path in store.held_folder.iterdir()
        for line in path.read_text("latin-1").splitlines()
    ]


def _trim_git_objects(store: ShadowStore, max_bytes: int) -> bool:
    """Drop git's objects down to `max_bytes`. Return False if the disk has no room to finish that."""
    survey = _prune_saved_survey(store)
    sizes = _read_object_sizes(store)
    kept_blobs = _choose_blobs_to_keep(store, survey, sizes, max_bytes)

    pinned_but_not_kept = pins.pinned_blobs(store).intersection(sizes) - kept_blobs
    store.trash.put(data for data in map(store.get, pinned_but_not_kept) if data is not None)
    store.git.clear_cache()

    if not has_room_to_repack(store):
        delete_unneeded_object_files(store, kept_blobs)
    if not has_room_to_repack(store):
        return False
    _repack(store, kept_blobs)
    return True


def _prune_saved_survey(store: ShadowStore) -> Survey:
    """Cut the saved survey down to the folders that have not changed since, and return it."""
    unchanged = {
        folder: listing
        for folder, listing in load_survey(store).items()
        if read_stamps(listing.paths) == listing.stamps
    }
    # This fails on a full disk. The old survey is gone by then, and a saved one only saves time.
    with suppress(OSError):
        save_survey(store, unchanged)
    return unchanged


def _read_object_sizes(store: ShadowStore) -> dict[str, int]:
    """Return how many bytes of the disk each of git's objects takes."""
    listed = store.run_git(
        "cat_file", "--batch-all-objects", "--batch-check=%(objectname) %(objectsize:disk)"
    )
    return {blob: int(size) for blob, size in map(str.split, listed.splitlines())}


def _choose_blobs_to_keep(
    store: ShadowStore, survey: Survey, sizes: dict[str, int], max_bytes: int
) -> set[str]:
    """Choose all that `survey` and uncollected commands need, and then the newest changes that fit."""
    surveyed = {blob for listing in survey.values() for blob in listing.blobs}
    kept = (surveyed | blobs_of_records(store)) & sizes.keys()
    bytes_left = max_bytes - sum(sizes[blob] for blob in kept)

    for words in sorted(_read_held_lines(store), reverse=True):
        blobs = set(words[1:]).intersection(sizes) - kept
        bytes_left -= sum(sizes[blob] for blob in blobs)
        if bytes_left < 0:
            break
        kept |= blobs
    return kept


def _repack(store: ShadowStore, blobs: set[str]) -> None:
    """Write `blobs` to one new pack, and delete all of git's other object files."""
    objects = store.folder / "objects"
    packs = objects / "pack"
    name = store.run_git("pack_objects", "-q", "--window=0", str(packs / "pack"), lines=sorted(blobs))
    durable_writes.sync(packs)

    _empty_folder(packs, keep=[path.name for path in packs.glob(f"pack-{name}.*")])
    _empty_folder(objects, keep=["pack"])
    for report in store.folder.glob("fast_import_crash_*"):
        report.unlink()


def _empty_folder(folder: Path, keep: list[str]) -> None:
    # Files go before folders, so that a saved survey never outlives the contents that it names.
    for path in sorted(folder.iterdir(), key=Path.is_dir):
        if path.name in keep:
            continue
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
