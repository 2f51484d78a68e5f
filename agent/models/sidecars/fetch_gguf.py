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

_USUAL = "Q4_K_M"
_SHARD = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
_REPORT_EVERY_S = 30


def choose_files(names: list[str], wanted: str) -> list[str]:
    """The files of one model, in order, or none."""
    models = sorted(
        (name for name in names if name.lower().endswith(".gguf") and "mmproj" not in name.lower()),
        key=lambda name: (len(name), name),
    )
    first = next((name for name in models if wanted.lower() in name.lower()), None)
    if first is None or not (shard := _SHARD.search(first)):
        return [first] if first else []
    return [_SHARD.sub(f"-{n:05}-of-{shard[2]}", first) for n in range(1, int(shard[2]) + 1)]


def _cached(repository: str, wanted: str) -> str | None:
    snapshots = Path(HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "snapshots")
    for snapshot in snapshots.glob("*"):
        names = choose_files([path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*")], wanted)
        paths = [try_to_load_from_cache(repository, name, revision=snapshot.name) for name in names]
        if paths and all(isinstance(path, str) for path in paths):
            return str(paths[0])
    return None


def _download(repository: str, name: str) -> str:
    class Progress(tqdm):  # type: ignore[type-arg]
        reported = (-1, 0.0)

        def __init__(self, total: int | None = None, initial: int = 0, **_: Any) -> None:
            super().__init__(total=total, initial=initial, file=io.StringIO(), mininterval=0, miniters=1)

        def display(self, *_: Any, **__: Any) -> None:
            tenth, now = 10 * int(self.n) // int(self.total or 1), time.monotonic()
            if self.total and (tenth > self.reported[0] or now - self.reported[1] > _REPORT_EVERY_S):
                Progress.reported = (tenth, now)
                print(json.dumps({"name": name, "done": int(self.n), "total": int(self.total)}), flush=True)

    return hf_hub_download(repository, name, tqdm_class=Progress)


def fetch(repository: str, wanted: str = "") -> str:
    if path := _cached(repository, wanted or _USUAL):
        return path
    try:
        listed = list_repo_files(repository)
    except Exception:
        if not wanted and (path := _cached(repository, "")):
            return path
        raise
    names = choose_files(listed, wanted or _USUAL) or choose_files(listed, wanted)
    if not names:
        there = ", ".join(name for name in listed if name.lower().endswith(".gguf"))[:500]
        raise LookupError(f"No GGUF file there fits. It has: {there or 'none'}.")
    paths = [_download(repository, name) for name in names]
    return paths[0]


if __name__ == "__main__":
    try:
        print(json.dumps({"path": os.path.abspath(fetch(*sys.argv[1:]))}))
    except Exception as error:  # noqa: BLE001 - the hub's client raises errors of many libraries
        sys.exit(f"{' '.join(str(error).split())[:600]} Check the name, the network and the free space.")
