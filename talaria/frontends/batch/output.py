"""A batch's folder, which holds its results and is all that a later run needs to go on. This blocks."""

import json
import os
import shutil
import sys
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import Any

from filelock import FileLock, Timeout

from agent.base.errors import AgentError, BadRequestError
from tools.base import durable_writes

Json = dict[str, Any]

SHAREGPT, ATIF, RESULTS = "trajectories.jsonl", "trajectories.atif.jsonl", "results.jsonl"
FAILURES, SPENDING, SET_ASIDE = "failures.jsonl", "spending.jsonl", "set-aside.jsonl"
SUMMARY, WORKSPACES = "summary.json", "workspaces"
NAMES = (SHAREGPT, ATIF, RESULTS, FAILURES, SPENDING, SET_ASIDE, SUMMARY, WORKSPACES)


class OutputFolder:
    """A task is finished once it has its line in SHAREGPT, which is written last."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._writing = Lock()

    @contextmanager
    def locked(self) -> Iterator[None]:
        with self._explained():
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.folder / ".lock", thread_local=False)
            try:
                lock.acquire(blocking=False)
            except Timeout as error:
                raise AgentError(
                    f"Another batch is running in {self.folder}. Wait for it, or give another --out."
                ) from error
        try:
            yield
        finally:
            lock.release()

    def recover(self) -> dict[str, str]:
        """Set aside what a crash left half written. Returns the model of each finished task, by key."""
        with self._explained():
            if not (self.folder / SHAREGPT).exists() and any(self.read(RESULTS)):
                raise BadRequestError(
                    f"{self.folder} has {RESULTS} but no {SHAREGPT}. Put that back, or give another --out."
                )
            self._mend(SPENDING)  # first, since it marks the folder as a batch's
            self._mend(SHAREGPT)
            finished = {
                key: sys.intern(str(line.get("model")))
                for line in self.read(SHAREGPT)
                if (key := _key_in(line))
            }
            self._mend(ATIF, finished)
            self._mend(RESULTS, finished)
            with suppress(FileNotFoundError):
                os.truncate(self.folder / FAILURES, 0)
            return finished

    def read(self, name: str) -> Iterator[Json]:
        with self._explained(), suppress(FileNotFoundError), open(self.folder / name, "rb") as file:
            yield from filter(None, map(_parsed, file))

    def add(self, name: str, line: Json) -> None:
        with self._explained(), open(self.folder / name, "ab", opener=_private) as file:
            file.write(f"{json.dumps(line)}\n".encode())
            file.flush()
            if name not in (SPENDING, FAILURES):
                durable_writes.sync_descriptor(file.fileno())

    def finish(self, result: Json, sharegpt: Json, atif: Json) -> None:
        names = {"task": result["task"], "task_id": result["task_id"]}
        with self._writing:
            self.add(ATIF, {**atif, "extra": {**atif.get("extra", {}), **names}})
            self.add(RESULTS, result)
            self.add(SHAREGPT, {**names, **sharegpt})

    def keep_workspace(self, workspace: Path, key: str) -> None:
        """Raises OSError."""
        target = self.folder / WORKSPACES / key
        target.parent.mkdir(exist_ok=True)
        shutil.rmtree(target, ignore_errors=True)
        shutil.move(workspace, target, _copy_if_file)

    def summarise(self, summary: Json) -> None:
        with self._explained():
            text = json.dumps(summary, indent=2) + "\n"
            durable_writes.write_file(self.folder / SUMMARY, text.encode(), mode=0o666)

    def _mend(self, name: str, finished: Container[str] | None = None) -> None:
        def belongs(line: bytes) -> bool:
            parsed = _parsed(line)
            return parsed is not None and (
                finished is None or (key := _key_in(parsed)) is None or key in finished
            )

        path, draft = self.folder / name, self.folder / f".{name}.new"
        os.close(_private(path, os.O_CREAT | os.O_WRONLY))
        with open(path, "rb") as file:
            if all(line.endswith(b"\n") and belongs(line) for line in file):
                return
            file.seek(0)
            with (
                open(draft, "wb", opener=_private) as kept,
                open(self.folder / SET_ASIDE, "ab", opener=_private) as aside,
            ):
                for line in filter(bytes.strip, file):
                    (kept if belongs(line) else aside).write(line.rstrip() + b"\n")
                kept.flush()
                durable_writes.sync_descriptor(kept.fileno())
        durable_writes.replace(draft, path)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise AgentError(
                f"Cannot write to {self.folder}: {error.strerror}. Mend that, and run the same command again."
            ) from error


def _copy_if_file(source: str, target: str) -> None:
    """A socket or a pipe cannot go to another file system."""
    if os.path.isfile(source):
        shutil.copy2(source, target)


def _private(path: str | Path, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _parsed(line: bytes) -> Json | None:
    try:
        value = json.loads(line)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _key_in(line: Json) -> str | None:
    holder = line["extra"] if isinstance(line.get("extra"), dict) else line
    return key if isinstance(key := holder.get("task"), str) else None
