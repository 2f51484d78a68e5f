"""Which of a repository's object files hold something that no other does. Everything here blocks."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_LOOSE = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_INDEX_START = b"\xfftOc\0\0\0\2"
_FANOUT = struct.Struct(">256I")  # for each byte, how many ids begin with it or with a lower one


class PackIndex:
    """The ids in a pack. See gitformat-pack(5)."""

    def __init__(self, path: Path, name: str) -> None:
        """`name` is the pack's, whose length gives that of an id. Raises OSError if it cannot be read."""
        self._id_bytes = len(name.rpartition("-")[2]) // 2
        with path.open("rb") as file:
            start, fanout = file.read(len(_INDEX_START)), file.read(_FANOUT.size)
            if start != _INDEX_START or len(fanout) != _FANOUT.size or self._id_bytes not in (20, 32):
                raise OSError(f"{path} is not a pack's index")
            self._offsets = [0, *(count * self._id_bytes for count in _FANOUT.unpack(fanout))]
            self._ids = file.read(min(self._offsets[-1], path.stat().st_size))

    def __contains__(self, object_id: bytes) -> bool:
        first = object_id[0]
        return self._ids.find(object_id, self._offsets[first], self._offsets[first + 1]) >= 0

    def __iter__(self) -> Iterator[bytes]:
        for start in range(0, len(self._ids), self._id_bytes):
            yield self._ids[start : start + self._id_bytes]


def companion_files(path: str) -> list[str]:
    """A pack and its index are of use only together. A loose object stands alone."""
    file = Path(path)
    if file.parent.name != "pack":
        return [path]
    return [str(file.with_suffix(suffix)) for suffix in (".pack", ".idx")]


class ObjectFiles:
    def __init__(self) -> None:
        self._indexes: dict[Path, PackIndex] = {}  # A pack is named after its contents.

    def holds_only_copy(self, path: str, kept_index: Path | None = None) -> bool:
        """Whether an object goes with the file `path`. A pack that has gone needs its `kept_index`."""
        file = Path(path)
        objects, own_index = file.parent.parent, file.with_suffix(".idx")
        packs = self._packs_in(objects, besides=own_index)

        if file.parent.name != "pack":
            name = file.parent.name + file.name
            return not _LOOSE.fullmatch(name) or not any(bytes.fromhex(name) in pack for pack in packs)
        try:
            ids = PackIndex(kept_index or own_index, file.stem)
        except OSError:
            return True
        unpacked = (each.hex() for each in ids if not any(each in pack for pack in packs))
        return not all((objects / name[:2] / name[2:]).is_file() for name in unpacked)

    def _packs_in(self, objects: Path, besides: Path) -> list[PackIndex]:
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
