"""Compares, merges and replaces versions of git's index."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tools.base import durable_writes
from tools.base.git_blob import blob_id
from tools.checkpoints.git.repository import GitError, Repository, split_fields
from tools.checkpoints.git.state import GitState, stored_content
from tools.checkpoints.store.shadow_store import ShadowStore

SUBMODULE_MODE = "160000"


class IndexEntry(NamedTuple):
    flag: str  # The letter that `git ls-files -v` gives it.
    mode: str
    blob: str
    stage: str


IndexEntries = dict[str, list[IndexEntry]]  # The key is the file's name. A file in conflict has several.


@contextmanager
def index_file(store: ShadowStore, state: GitState) -> Iterator[Path]:
    """Yield the path of a temporary copy of the state's index."""
    with tempfile.TemporaryDirectory(dir=store.folder) as folder:
        path = Path(folder, "index")
        if state.index:
            path.write_bytes(stored_content(store, state.index))
            os.utime(path, ns=(state.index_modified_ns, state.index_modified_ns))
        yield path


def read_entries(repository: Repository, store: ShadowStore, state: GitState) -> IndexEntries:
    """Return the entries of the index of `state`."""
    with index_file(store, state) as path:
        listed = repository.run("ls-files", "--stage", "-v", "-z", index=path)

    entries: IndexEntries = {}
    for line in split_fields(listed):
        fields, _, name = line.partition("\t")
        entries.setdefault(name, []).append(IndexEntry(*fields.split()))
    return entries


def changed_names(one: IndexEntries, other: IndexEntries) -> set[str]:
    return {name for name in one.keys() | other.keys() if one.get(name) != other.get(name)}


def with_entries(
    repository: Repository, store: ShadowStore, state: GitState, entries: IndexEntries
) -> GitState:
    """Return `state` with `entries` set in its index, which is stored. A name with none is removed."""
    if not entries:
        return state

    # An entry with mode 0 removes all the stages of a name, and the wanted ones are then added.
    id_length = len(repository.run("hash-object", "--stdin").strip())
    lines = [f"0 {'0' * id_length}\t{name}\0" for name in entries]
    for name, stages in entries.items():
        lines += [f"{entry.mode} {entry.blob} {entry.stage}\t{name}\0" for entry in stages]

    with index_file(store, state) as path:
        repository.run(
            "update-index", "--no-split-index", "-z", "--index-info", stdin="".join(lines), index=path
        )
        data = path.read_bytes()
        modified_ns = path.stat().st_mtime_ns
    store.put([data])
    return replace(state, index=blob_id(data), index_modified_ns=modified_ns)


def write_index(repository: Repository, store: ShadowStore, state: GitState) -> None:
    """Replace the index as git does: write its lock file, and rename that."""
    index = repository.git_dir / "index"
    lock = index_lock_path(repository)
    data = stored_content(store, state.index) if state.index else b""
    try:
        durable_writes.create_file(lock, data, mode=0o666)
    except FileExistsError as error:
        raise GitError(f"another git process holds {lock}") from error

    if data:
        os.utime(lock, ns=(state.index_modified_ns, state.index_modified_ns))
        durable_writes.replace(lock, index)
    else:
        index.unlink(missing_ok=True)
        lock.unlink()


def remove_own_lock(repository: Repository, store: ShadowStore, state: GitState) -> None:
    """Remove what `write_index` left behind if it was killed while it wrote this state."""
    lock = index_lock_path(repository)
    data = stored_content(store, state.index) if state.index else b""
    if lock.is_file() and data.startswith(lock.read_bytes()):
        lock.unlink()


def index_lock_path(repository: Repository) -> Path:
    return repository.git_dir / "index.lock"
