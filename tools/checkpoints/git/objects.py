"""Which of a repository's object files hold something that no other does. Everything here blocks."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")  # It is a SHA-1 or a SHA-256 in hex.
_INDEX_SIGNATURE = b"\xfftOc\0\0\0\2"
_FANOUT = struct.Struct(">256I")  # For each byte, it counts the ids that begin with it or a lower one.
_VALID_ID_BYTES = (20, 32)


class PackIndex:
    """The ids in a pack. See gitformat-pack(5)."""

    def __init__(self, path: Path, name: str) -> None:
        """`name` is the pack's, whose length gives that of an id. Raises OSError if it cannot be read."""
        self._id_bytes = len(name.rpartition("-")[2]) // 2
        with path.open("rb") as file:
            signature = file.read(len(_INDEX_SIGNATURE))
            fanout = file.read(_FANOUT.size)
            has_header = signature == _INDEX_SIGNATURE and len(fanout) == _FANOUT.size
            if not has_header or self._id_bytes not in _VALID_ID_BYTES:
                raise OSError(f"{path} is not a pack's index")

            self._offsets = [0, *(count * self._id_bytes for count in _FANOUT.unpack(fanout))]
            self._ids = file.read(min(self._offsets[-1], path.stat().st_size))

    def __contains__(self, object_id: bytes) -> bool:
        first_byte = object_id[0]
        return self._ids.find(object_id, self._offsets[first_byte], self._offsets[first_byte + 1]) >= 0

    def __iter__(self) -> Iterator[bytes]:
        for start in range(0, len(self._ids), self._id_bytes):
            yield self._ids[start : start + self._id_bytes]


def companion_files(path: str) -> list[str]:
    """Return the object files that are of use only together: a pack and its index, or one loose object."""
    file = Path(path)
    if file.parent.name != "pack":
        return [path]
    return [str(file.with_suffix(suffix)) for suffix in (".pack", ".idx")]


class ObjectFiles:
    def __init__(self) -> None:
        self._indexes: dict[Path, PackIndex] = {}  # These stay valid, as a pack is named for its contents.

    def holds_only_copy(self, path: str, kept_index: Path | None = None) -> bool:
        """Whether deleting the object file `path` would lose an object that no other file holds.

        For a pack that has already gone, `kept_index` is a copy of its index.
        """
        file = Path(path)
        objects = file.parent.parent
        index_path = file.with_suffix(".idx")
        other_packs = self._packs_in(objects, besides=index_path)

        def is_in_other_pack(object_id: bytes) -> bool:
            return any(object_id in pack for pack in other_packs)

        if file.parent.name != "pack":
            name = file.parent.name + file.name
            return not _OBJECT_ID.fullmatch(name) or not is_in_other_pack(bytes.fromhex(name))

        try:
            object_ids = PackIndex(kept_index or index_path, file.stem)
        except OSError:
            return True
        only_in_this_pack = (object_id.hex() for object_id in object_ids if not is_in_other_pack(object_id))
        return not all((objects / name[:2] / name[2:]).is_file() for name in only_in_this_pack)

    def _packs_in(self, objects: Path, besides: Path) -> list[PackIndex]:
        """Return the indexes of the complete packs in the folder `objects`, except the one at `besides`."""
        packs = []
        for path in objects.glob("pack/*.idx"):
            # Git moves a new pack into place before its index.
            is_whole = path.name.startswith(".tmp-") or path.with_suffix(".pack").exists()
            if is_whole and path != besides:
                with suppress(OSError):
                    if path not in self._indexes:
                        self._indexes[path] = PackIndex(path, path.stem)
                    packs.append(self._indexes[path])
        return packs
