"""What is kept on disk about a command, from before it starts until the ledger has its changes.

A record is a folder in the store. Whoever runs the command holds its lock, so a record that is not locked
belongs to a background command that has ended, or to a process that was killed. Everything here blocks.
"""

import marshal
import shutil
import uuid
from contextlib import suppress
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any, Literal

from tools.base import durable_writes
from tools.checkpoints.changes import PathChange, PathVersion
from tools.checkpoints.store.shadow_store import ShadowStore
from tools.checkpoints.survey.survey import FolderListing, Survey

# Whose a change is, if the watch did not see the command make it. Outside a sandbox, the command may have
# asked a daemon to.
UnseenAuthor = Literal["not_its", "probably_not_its", "unsure", "its"]


@dataclass(frozen=True)
class CommandStart:
    """What is known before the command runs."""

    call_id: str
    roots: tuple[str, ...]
    surveyed_ns: int
    began_ns: int
    named_paths: tuple[str, ...]  # the paths that it says it will write
    unseen_author: UnseenAuthor
    may_wait: bool = True  # It runs more than plain file commands.


@dataclass
class CommandFindings:
    """What changed while a command ran."""

    changes: list[tuple[int, PathChange]] = field(default_factory=list)  # the command's, each with its time
    unsure: list[PathChange] = field(default_factory=list)  # the command's, or the user's, or both
    others: list[str] = field(default_factory=list)  # paths that probably someone else changed
    gap: str = ""  # why not all of it is known


def records_in(stores: Path, session_id: str) -> list["CommandRecord"]:
    """One session's, oldest first."""
    return [CommandRecord(path.parent) for path in sorted(stores.glob(f"*/running/{session_id}/*/start"))]


def blobs_of_records(store: ShadowStore) -> set[str]:
    """The contents from before the commands, which nothing else holds on to yet."""
    surveys = (CommandRecord(path.parent).load_survey() for path in store.folder.glob("running/*/*/start"))
    return {blob for survey in surveys if survey for listing in survey.values() for blob in listing.blobs}


def remove_records(store: ShadowStore, session_id: str) -> None:
    shutil.rmtree(store.folder / "running" / session_id, ignore_errors=True)


class CommandRecord:
    def __init__(self, folder: Path) -> None:
        from filelock import FileLock  # slow to import

        self.folder = folder
        self.log = folder / "writes"
        self._heartbeat = folder / "heartbeat"
        self._lock = FileLock(folder / "lock", thread_local=False)

    @classmethod
    def create(
        cls, store: ShadowStore, session_id: str, start: CommandStart, before: Survey
    ) -> "CommandRecord":
        """It is locked."""
        record = cls(store.folder / "running" / session_id / f"{start.began_ns}-{uuid.uuid4().hex[:8]}")
        try:
            durable_writes.make_folder(record.folder)
            record._lock.acquire()
            record.touch_heartbeat()
            record.log.touch()
            listings = [(folder, tuple(listing)) for folder, listing in before.items()]
            durable_writes.create_file(record.folder / "survey", marshal.dumps(listings))
            durable_writes.write_file(record.folder / "start", marshal.dumps(astuple(start)))
        except OSError:
            record.remove()
            raise
        return record

    def try_to_lock(self) -> bool:
        try:
            self._lock.acquire(blocking=False)
        except OSError:
            return False
        return True

    def unlock(self) -> None:
        self._lock.release()

    def remove(self) -> None:
        with suppress(OSError):
            (self.folder / "start").unlink()  # Without this file, nobody takes the rest for a record.
        self.unlock()
        shutil.rmtree(self.folder, ignore_errors=True)

    def load_start(self) -> CommandStart | None:
        """None if the record has been removed or damaged."""
        fields = self._load("start")
        return None if fields is None else CommandStart(*fields)

    def load_survey(self) -> Survey | None:
        listings = self._load("survey")
        return None if listings is None else {folder: FolderListing(*fields) for folder, fields in listings}

    def touch_heartbeat(self) -> None:
        """The command is still running."""
        with suppress(OSError):
            self._heartbeat.touch()

    def last_heartbeat_ns(self) -> int:
        return self._heartbeat.stat().st_mtime_ns

    def ask_to_stop(self) -> None:
        with suppress(FileNotFoundError):
            (self.folder / "stop").touch()

    def is_asked_to_stop(self) -> bool:
        return (self.folder / "stop").exists()

    def save_findings(self, findings: CommandFindings) -> None:
        durable_writes.write_file(self.folder / "findings", marshal.dumps(astuple(findings)))

    def load_findings(self) -> CommandFindings | None:
        """None unless the command's end was seen."""
        fields = self._load("findings")
        if fields is None:
            return None
        changes, unsure, others, gap = fields
        timed = [(time_ns, _change(*change)) for time_ns, change in changes]
        return CommandFindings(timed, [_change(*change) for change in unsure], others, gap)

    def _load(self, name: str) -> Any:
        try:
            return marshal.loads((self.folder / name).read_bytes())
        except (OSError, EOFError, ValueError, TypeError):
            return None


def _change(path: str, before: Any, after: Any) -> PathChange:
    return PathChange(path, before and PathVersion(*before), after and PathVersion(*after))
