"""A project's shadow store: a bare git repository in Talaria's home that holds the contents of files.

It has no branches. The ledger says which content belongs where, and `held/SESSION` lists what each session
needs. What git does not hold is in the trash, as is everything where there is no git. Everything here blocks.
"""

import hashlib
import os
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tools.base import durable_writes
from tools.base.errors import CheckpointError
from tools.base.git_blob import blob_id
from tools.checkpoints.store.trash import Trash

if TYPE_CHECKING:
    from filelock import BaseFileLock
    from git import Git

_LOCK_WAIT_S = 120
# Left to itself, git maps a whole pack into memory to repack it.
_CONFIG = """[core]
repositoryformatversion = 0
bare = true
compression = 1
packedGitWindowSize = 16m
packedGitLimit = 64m
[gc]
auto = 0
"""
# Git is to sync an object before it names it. The first setting is for git 2.36 and later.
_SYNCING = ("-c", "core.fsync=loose-object", "-c", "core.fsyncObjectFiles=true")


def stores_of(stores: Path, session_id: str) -> list["ShadowStore"]:
    return [ShadowStore(path.parent.parent) for path in stores.glob(f"*/held/{session_id}")]


def project_key(project: str | Path) -> str:
    """The name of whatever Talaria's home keeps for one project."""
    return hashlib.sha256(os.fsencode(project)).hexdigest()[:16]


def store_for(stores: Path, session_id: str, project: Path) -> "ShadowStore":
    """The project's store. A session that moves to another folder keeps the store that it began with."""
    name = project_key(os.path.realpath(project))
    return next(iter(stores_of(stores, session_id)), ShadowStore(stores / name))


@cache
def has_git() -> bool:
    try:
        import git  # noqa: F401 - slow to import, and fails where there is no git
    except ImportError:
        return False
    return True


class ShadowStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.held_folder = folder / "held"
        self.trash = Trash(folder / "trash")
        self.bytes_put = 0

    @contextmanager
    def locked(self, stop: Callable[[], bool] | None = None) -> Iterator[None]:
        """Nobody else can begin to use the store, or tidy it."""
        with self.explain_errors():
            durable_writes.make_folder(self.folder.parent, mode=0o700)
            durable_writes.make_folder(self.folder, mode=0o700)
            with _lock(self.folder / "lock").acquire(_LOCK_WAIT_S, 0.01, cancel_check=stop):
                yield

    def begin_use(self, session_id: str, leaving: ExitStack, stop: Callable[[], bool]) -> None:
        """Use the store until `leaving` closes. Nothing is removed from it meanwhile."""
        with self.locked(stop):
            for name in ("objects/pack", "refs", "held", "users"):
                durable_writes.make_folder(self.folder / name)
            for name, text in (("config", _CONFIG), ("HEAD", "ref: refs/heads/unused\n")):
                if not (self.folder / name).exists():
                    replace_file(self.folder / name, text.encode())
            (self.held_folder / session_id).touch()
            mark = self.folder / "users" / uuid.uuid4().hex
            leaving.callback(_remove, mark)
            leaving.enter_context(_lock(mark))
            if has_git():
                leaving.callback(self.git.clear_cache)

    def is_in_use(self) -> bool:
        """Call with the store locked."""
        for mark in self.folder.glob("users/*"):
            try:
                _lock(mark).acquire(blocking=False).lock.release()
            except TimeoutError:
                return True
            _remove(mark)  # its process has died
        return False

    def put(self, contents: Iterable[bytes]) -> None:
        """They are on the disk when this returns."""
        if not has_git():
            with self.explain_errors():
                self.trash.put(contents)
            return

        contents = iter(contents)
        if (first := next(contents, None)) is None:
            return
        with self.explain_errors():
            command = [self.git.GIT_PYTHON_GIT_EXECUTABLE, *_SYNCING, "fast-import", "--quiet", "--depth=0"]
            folders = {"", "pack"}  # within `objects`, which git itself does not sync
            start: Callable[..., Any] = self.git.execute  # whose overloads leave out Popen's arguments
            running = start(command, subprocess.PIPE, as_process=True, start_new_session=True)
            try:
                with suppress(BrokenPipeError):  # git says why below
                    for data in chain([first], contents):
                        running.proc.stdin.write(b"blob\ndata %d\n%s\n" % (len(data), data))
                        self.bytes_put += len(data)
                        folders.add(blob_id(data)[:2])
            finally:
                _, complaint = running.proc.communicate()
            if running.proc.returncode:
                lines = complaint.decode(errors="replace").strip().splitlines()
                raise OSError(next((line for line in lines if not line.startswith("warning:")), "git failed"))
            durable_writes.sync_all(self.folder / "objects" / name for name in folders)

    def get(self, blob: str) -> bytes | None:
        """None if it has been dropped or damaged, or is too large to hold in memory."""
        if (trashed := self.trash.get(blob)) is not None or not has_git():
            return trashed
        try:
            data: bytes = self.git.get_object_data(blob)[3]
        except (ValueError, OSError, AssertionError):
            self.git.clear_cache()
        else:
            if blob_id(data) == blob:
                return data
        if blob.isalnum() and (loose := self.folder / "objects" / blob[:2] / blob[2:]).is_file():
            # It would stand in the way of a sound copy, which the next checkpoint is made to store.
            for path in (loose, *self.folder.glob("survey-*"), self.folder / "edition"):
                _remove(path)
        return None

    def hold(self, session_id: str, blobs: Iterable[str], *, is_edit: bool = False) -> None:
        """Keep `blobs` for as long as the session lives and there is room."""
        if listed := " ".join(blobs):
            with self.explain_errors():
                line = f"\n{time.time_ns()} {'edit ' * is_edit}{listed}"
                durable_writes.append(self.held_folder / session_id, line.encode())

    def edited_by_others(self, session_id: str, since_ns: int) -> set[str]:
        """The contents that other sessions' edits have replaced or written since then."""
        blobs = set()
        for path in self.held_folder.glob("*"):
            with suppress(OSError):
                if path.name != session_id and path.stat().st_mtime_ns > since_ns - 2 * 10**9:
                    for words in map(str.split, path.read_text("latin-1").splitlines()):
                        if words[1:2] == ["edit"] and words[0] >= str(since_ns):
                            blobs.update(words[2:])
        return blobs

    def merge(self, base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
        """`base` with the changes of both, or None unless that is clean."""
        if not has_git():
            return None
        with self.explain_errors(), tempfile.TemporaryDirectory(dir=self.folder) as folder:
            paths = [Path(folder, name) for name in ("ours", "base", "theirs")]
            for path, data in zip(paths, (ours, base, theirs), strict=True):
                path.write_bytes(data)
            status, _, _ = self.git.merge_file("-q", *paths, with_extended_output=True, with_exceptions=False)
            return None if status else paths[0].read_bytes()

    def run_git(self, command: str, *arguments: str, lines: Iterable[str] = ()) -> str:
        """The output of a git command that is given `lines` as its input."""
        from git import GitError

        with self.explain_errors(), tempfile.TemporaryFile(dir=self.folder) as given:
            given.writelines(f"{line}\n".encode() for line in lines)
            given.seek(0)
            try:
                return str(getattr(self.git, command)(*arguments, istream=given))
            except GitError as error:
                raise OSError(" ".join(str(error).split())) from error

    @cached_property
    def git(self) -> "Git":
        from git import Git

        git = Git(self.folder)
        # Whatever the user's environment and settings say, git is to know of this repository alone.
        git.update_environment(
            GIT_DIR=str(self.folder),
            GIT_COMMON_DIR=str(self.folder),
            GIT_OBJECT_DIRECTORY=str(self.folder / "objects"),
            GIT_INDEX_FILE=str(self.folder / "index"),
            GIT_ALTERNATE_OBJECT_DIRECTORIES="",
            GIT_CONFIG_GLOBAL=os.devnull,
            GIT_CONFIG_NOSYSTEM="1",
            GIT_CONFIG_PARAMETERS="",
            GIT_CONFIG_COUNT="0",
        )
        return git

    @contextmanager
    def explain_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CheckpointError(
                f"Cannot use the checkpoints in {self.folder}: {str(error).rstrip('.')}. Check that the "
                "folder is writable and its disk has room. If it is damaged, delete it. To work without "
                "undo, set checkpoints = false in config.toml."
            ) from error


def replace_file(path: Path, data: bytes) -> None:
    durable_writes.write_file(path, data)


def _lock(path: Path) -> "BaseFileLock":
    from filelock import FileLock  # slow to import

    return FileLock(path, thread_local=False)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


EDITION_FILE = "edition"


def read_edition(store: ShadowStore) -> bytes:
    """Changes whenever contents are removed, which outdates every survey held in memory."""
    with suppress(FileNotFoundError):
        return (store.folder / EDITION_FILE).read_bytes()
    replace_file(store.folder / EDITION_FILE, uuid.uuid4().bytes)
    return read_edition(store)
