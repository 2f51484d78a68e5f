"""A batch's output folder, which holds its results and all that a later run needs to resume. This blocks."""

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

SHAREGPT = "trajectories.jsonl"
ATIF = "trajectories.atif.jsonl"
RESULTS = "results.jsonl"
FAILURES = "failures.jsonl"
SPENDING = "spending.jsonl"
SET_ASIDE = "set-aside.jsonl"
SUMMARY = "summary.json"
WORKSPACES = "workspaces"
OUTPUT_NAMES = (SHAREGPT, ATIF, RESULTS, FAILURES, SPENDING, SET_ASIDE, SUMMARY, WORKSPACES)


class OutputFolder:
    """The folder that `--out` names. A task is finished once it has its line in SHAREGPT, written last."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._write_lock = Lock()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder, and keep other batches out of it while the block runs."""
        with self._explain_os_errors():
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
        """Set aside what a crash left half written, and return the model of each finished task, by key."""
        with self._explain_os_errors():
            if not (self.folder / SHAREGPT).exists() and any(self.read(RESULTS)):
                raise BadRequestError(
                    f"{self.folder} has {RESULTS} but no {SHAREGPT}. Put that back, or give another --out."
                )
            self._repair(SPENDING)  # This file is created first, since it marks the folder as a batch's.
            self._repair(SHAREGPT)

            finished = {}
            for record in self.read(SHAREGPT):
                if key := _task_key(record):
                    finished[key] = sys.intern(str(record.get("model")))

            self._repair(ATIF, finished)
            self._repair(RESULTS, finished)
            with suppress(FileNotFoundError):
                os.truncate(self.folder / FAILURES, 0)
            return finished

    def read(self, name: str) -> Iterator[Json]:
        """Yield the records of a JSONL file, skipping broken lines. A missing file has none."""
        with self._explain_os_errors(), suppress(FileNotFoundError), open(self.folder / name, "rb") as file:
            yield from filter(None, map(_parse_record, file))

    def append(self, name: str, record: Json) -> None:
        """Add a line to a JSONL file. Results are synced to the disk, while spending and failures are not."""
        with self._explain_os_errors(), open(self.folder / name, "ab", opener=_open_private) as file:
            file.write(f"{json.dumps(record)}\n".encode())
            file.flush()
            if name not in (SPENDING, FAILURES):
                durable_writes.sync_descriptor(file.fileno())

    def record_finished_task(self, result: Json, sharegpt: Json, atif: Json) -> None:
        """Write a task's result and its trajectory in both formats. The last write marks it as finished."""
        identity = {"task": result["task"], "task_id": result["task_id"]}
        extra = {**atif.get("extra", {}), **identity}
        with self._write_lock:
            self.append(ATIF, {**atif, "extra": extra})
            self.append(RESULTS, result)
            self.append(SHAREGPT, {**identity, **sharegpt})

    def keep_workspace(self, workspace: Path, key: str) -> None:
        """Move a task's workspace into the output, in place of any from an earlier try. Raises OSError."""
        target = self.folder / WORKSPACES / key
        target.parent.mkdir(exist_ok=True)
        shutil.rmtree(target, ignore_errors=True)
        shutil.move(workspace, target, _copy_if_file)

    def write_summary(self, summary: Json) -> None:
        with self._explain_os_errors():
            text = json.dumps(summary, indent=2) + "\n"
            durable_writes.write_file(self.folder / SUMMARY, text.encode(), mode=0o666)

    def _repair(self, name: str, finished: Container[str] | None = None) -> None:
        """Create a JSONL file if it is missing, and move the lines that do not belong in it to SET_ASIDE."""
        path = self.folder / name
        draft = self.folder / f".{name}.new"
        os.close(_open_private(path, os.O_CREAT | os.O_WRONLY))

        with open(path, "rb") as file:
            if all(line.endswith(b"\n") and _should_keep(line, finished) for line in file):
                return
            file.seek(0)
            with (
                open(draft, "wb", opener=_open_private) as kept,
                open(self.folder / SET_ASIDE, "ab", opener=_open_private) as set_aside,
            ):
                for line in filter(bytes.strip, file):
                    target = kept if _should_keep(line, finished) else set_aside
                    target.write(line.rstrip() + b"\n")
                kept.flush()
                durable_writes.sync_descriptor(kept.fileno())
        durable_writes.replace(draft, path)

    @contextmanager
    def _explain_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise AgentError(
                f"Cannot write to {self.folder}: {error.strerror}. Mend that, and run the same command again."
            ) from error


def _should_keep(line: bytes, finished: Container[str] | None) -> bool:
    """Return whether a line is a whole record and, if `finished` is given, not that of an unfinished task."""
    record = _parse_record(line)
    if record is None:
        return False
    if finished is None:
        return True
    key = _task_key(record)
    return key is None or key in finished


def _copy_if_file(source: str, target: str) -> None:
    """Copy a regular file, and skip a socket or a pipe, which cannot go to another file system."""
    if os.path.isfile(source):
        shutil.copy2(source, target)


def _open_private(path: str | Path, flags: int) -> int:
    """Open a file so that, if it is created, only its owner can read it."""
    return os.open(path, flags, 0o600)


def _parse_record(line: bytes) -> Json | None:
    try:
        value = json.loads(line)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _task_key(record: Json) -> str | None:
    """Return the key of the task that a record is about. An ATIF record has it under "extra"."""
    fields = record["extra"] if isinstance(record.get("extra"), dict) else record
    key = fields.get("task")
    return key if isinstance(key, str) else None
