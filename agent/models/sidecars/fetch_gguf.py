"""`fetch_gguf.py REPOSITORY [PART OF A NAME]` brings a model into Hugging Face's cache, unless it is there.

It prints its progress and then the file's path, as JSON lines. It is a process of its own so that a cancel
can end it, and imports nothing of Talaria's.
"""

import io
import json
import os
import re
import sys
import time
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, list_repo_files, try_to_load_from_cache
from huggingface_hub.constants import HF_HUB_CACHE
from tqdm import tqdm

_DEFAULT_QUANTISATION = "Q4_K_M"
# A large model is split into files whose names end like `-00001-of-00003.gguf`.
_SHARD = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
_REPORT_EVERY_S = 30
_MAX_LISTED_CHARS = 500
_MAX_ERROR_CHARS = 600


def choose_files(names: list[str], wanted: str) -> list[str]:
    """The shortest name of a GGUF model that contains `wanted`, or all its shards in order, or nothing."""
    # An "mmproj" file is not a model, but an add-on that lets one see images.
    models = [name for name in names if name.lower().endswith(".gguf") and "mmproj" not in name.lower()]
    matching = [name for name in models if wanted.lower() in name.lower()]
    if not matching:
        return []

    chosen = min(matching, key=lambda name: (len(name), name))
    shard = _SHARD.search(chosen)
    if shard is None:
        return [chosen]
    shard_count = int(shard[2])
    return [_SHARD.sub(f"-{number:05}-of-{shard[2]}", chosen) for number in range(1, shard_count + 1)]


def _find_in_cache(repository: str, wanted: str) -> str | None:
    """The path of the model's first file, if all its files are in Hugging Face's cache."""
    snapshots = Path(HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "snapshots")
    for snapshot in snapshots.glob("*"):
        cached_names = [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*")]
        names = choose_files(cached_names, wanted)
        paths = [try_to_load_from_cache(repository, name, revision=snapshot.name) for name in names]
        if paths and all(isinstance(path, str) for path in paths):
            return str(paths[0])
    return None


def _download(repository: str, name: str) -> str:
    """Download one file and return its path. Progress is printed at each tenth, or after a long silence."""

    class _ProgressPrinter(tqdm):  # type: ignore[type-arg]
        # These are kept on the class, since the hub's client may make several bars for one file.
        reported_tenths = -1
        reported_at = 0.0

        def __init__(self, total: int | None = None, initial: int = 0, **_: Any) -> None:
            super().__init__(total=total, initial=initial, file=io.StringIO(), mininterval=0, miniters=1)

        def display(self, *_: Any, **__: Any) -> None:
            if not self.total:
                return
            tenths = 10 * int(self.n) // int(self.total)
            now = time.monotonic()
            if (
                tenths > _ProgressPrinter.reported_tenths
                or now - _ProgressPrinter.reported_at > _REPORT_EVERY_S
            ):
                _ProgressPrinter.reported_tenths = tenths
                _ProgressPrinter.reported_at = now
                print(json.dumps({"name": name, "done": int(self.n), "total": int(self.total)}), flush=True)

    return hf_hub_download(repository, name, tqdm_class=_ProgressPrinter)


def fetch(repository: str, wanted: str = "") -> str:
    """The path of the first file of the model whose name contains `wanted`, downloaded if it is not cached.

    Without `wanted`, the default quantisation is preferred, but any will do.
    """
    if path := _find_in_cache(repository, wanted or _DEFAULT_QUANTISATION):
        return path

    try:
        listed = list_repo_files(repository)
    except Exception:
        # With no network, a cached model of another quantisation is better than none.
        any_cached = None if wanted else _find_in_cache(repository, "")
        if any_cached:
            return any_cached
        raise

    names = choose_files(listed, wanted or _DEFAULT_QUANTISATION) or choose_files(listed, wanted)
    if not names:
        available = ", ".join(name for name in listed if name.lower().endswith(".gguf"))[:_MAX_LISTED_CHARS]
        raise LookupError(f"No GGUF file there fits. It has: {available or 'none'}.")
    paths = [_download(repository, name) for name in names]
    return paths[0]


if __name__ == "__main__":
    try:
        print(json.dumps({"path": os.path.abspath(fetch(*sys.argv[1:]))}))
    except Exception as error:  # noqa: BLE001 - the hub's client raises errors of many libraries
        one_line = " ".join(str(error).split())
        sys.exit(f"{one_line[:_MAX_ERROR_CHARS]} Check the name, the network and the free space.")
