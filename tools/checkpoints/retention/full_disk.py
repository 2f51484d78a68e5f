"""Frees a store's space where the disk has no room for the copy that repacking makes. This blocks."""

import shutil

from tools.checkpoints.store.shadow_store import ShadowStore

_NEW_PACK_INDEX_BYTES = 256 * 1024


def has_room_to_repack(store: ShadowStore) -> bool:
    stored_bytes = sum(path.stat().st_size for path in store.folder.glob("objects/*/*"))
    return shutil.disk_usage(store.folder).free > stored_bytes + _NEW_PACK_INDEX_BYTES


def delete_unneeded_object_files(store: ShadowStore, kept_blobs: set[str]) -> None:
    """Delete each loose object and each pack that holds none of the `kept_blobs`."""
    for loose in store.folder.glob("objects/??/*"):
        if loose.parent.name + loose.name not in kept_blobs:
            loose.unlink()

    for index in store.folder.glob("objects/pack/*.idx"):
        with index.open("rb") as file:
            listing = store.git.show_index(istream=file, with_exceptions=False)
        if listing and kept_blobs.isdisjoint(listing.split()):
            index.unlink()
            index.with_suffix(".pack").unlink(missing_ok=True)
