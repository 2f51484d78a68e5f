"""Frees a store's space where the disk has no room for the copy that repacking makes. This blocks."""

import shutil

from tools.checkpoints.store.shadow_store import ShadowStore

_SPARE_BYTES = 256 * 1024  # for the new pack's index


def has_room_to_repack(store: ShadowStore) -> bool:
    stored_bytes = sum(path.stat().st_size for path in store.folder.glob("objects/*/*"))
    return shutil.disk_usage(store.folder).free > stored_bytes + _SPARE_BYTES


def drop_in_place(store: ShadowStore, kept: set[str]) -> None:
    """Remove each of git's files that holds none of the `kept` contents."""
    for loose in store.folder.glob("objects/??/*"):
        if loose.parent.name + loose.name not in kept:
            loose.unlink()

    for index in store.folder.glob("objects/pack/*.idx"):
        with index.open("rb") as file:
            listing = store.git.show_index(istream=file, with_exceptions=False)
        if listing and kept.isdisjoint(listing.split()):
            index.unlink()
            index.with_suffix(".pack").unlink(missing_ok=True)
