"""Jobs: prompts that wait in their session's queue until a worker runs them, with nobody watching.

A job is a worker's for as long as that process lives. It is never taken from one that is merely slow.
"""

import json
import secrets
import sqlite3
from collections.abc import Callable, Collection
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from sessions.ledger import hash_chain
from sessions.ledger.entries import Prompt
from sessions.ledger.errors import LedgerError
from sessions.ledger.ledger import Ledger, insert_session
from sessions.ledger.turn_queue import Admission, insert_admission
from sessions.ledger.values import Options, StoredModel

JobState = Literal["queued", "running", "parked", "done", "failed", "cancelled"]

UNFINISHED: tuple[JobState, ...] = ("queued", "running", "parked")


class JobSpec(StoredModel):
    """This is a file format, like an entry."""

    options: Options  # with no model, it takes the usual one when it first runs
    prompt: Prompt
    deliver: tuple[str, ...] = ()  # absolute paths, addresses and APP:CONVERSATION


@dataclass(frozen=True)
class Job:
    id: str
    session: str
    spec: JobSpec
    source: str  # "user", or "session", "schedule" or "inbox" with a colon and an id
    created: str
    updated: str
    state: JobState = "queued"
    due: str | None = None  # when a worker next has something to do for it
    owner: str | None = None
    admission: int | None = None  # of the prompt that its current try begins with
    failures: int = 0
    takeovers: int = 0  # from workers that died
    is_cancelled: bool = False  # the user has asked for that
    result: str = ""
    error: str = ""
    turn: int | None = None  # whose receipt it ended in
    receipt: str = ""  # the hash of that
    owed: tuple[str, ...] = ()  # deliveries
    delivery_failures: int = 0
    delivery_error: str = ""

    @property
    def is_finished(self) -> bool:
        return self.state not in UNFINISHED


JobTransition = Callable[[sqlite3.Connection, Job], Job]

_COLUMNS = [field.name for field in fields(Job)]
_SELECT = f"SELECT {', '.join(_COLUMNS)} FROM jobs"


class UnknownJobError(LedgerError):
    def __init__(self, job_id: str) -> None:
        super().__init__(f"Job not found: {job_id[:100]}. `talaria jobs list` shows the stored ones.")


class JobStore:
    def __init__(self, ledger: Ledger) -> None:
        self._database, self._presence = ledger.database, ledger.liveness

    async def add(self, spec: JobSpec, source: str = "user", due: str | None = None) -> Job:
        return await self._database.write(lambda db: insert_job(db, spec, source, due))

    async def get(self, job_id: str) -> Job:
        return await self._database.read(lambda db: select_job(db, job_id))

    async def where(self, *, limit: int = -1, **equal: str) -> list[Job]:
        """Latest first. `equal` holds columns and their values."""
        conditions = " AND ".join(["1", *(f"{column} = ?" for column in equal if column in _COLUMNS)])
        query = f"{_SELECT} WHERE {conditions} ORDER BY rowid DESC LIMIT ?"
        values = (*map(hash_chain.storable, equal.values()), limit)
        return await self._database.read(lambda db: [_job(row) for row in db.execute(query, values)])

    async def ids_starting_with(self, prefix: str) -> list[str]:
        query = "SELECT id FROM jobs WHERE id >= ?1 AND id < ?1 || char(1114111) LIMIT 10"
        values = (hash_chain.storable(prefix),)
        return await self._database.read(lambda db: [row[0] for row in db.execute(query, values)])

    async def apply_transition(self, job_id: str, change: JobTransition) -> Job:
        """Store what `change` makes of the job as it is now, in one transaction."""
        return await self._database.write(lambda db: store_job(db, change(db, select_job(db, job_id))))

    async def claim(self, *, only: str | None = None, besides: Collection[str] = ()) -> Job | None:
        """The job that has been due the longest, of those that no living process has."""

        def transaction(db: sqlite3.Connection) -> Job | None:
            query = "SELECT id, owner FROM jobs WHERE due <= ? AND id = coalesce(?, id) ORDER BY due, rowid"
            rows = db.execute(query, (hash_chain.now(), only))
            free = (found for found, owner in rows if found not in besides and not self._is_held(owner))
            if (job_id := next(free, None)) is None:
                return None
            rows.close()
            job, owner = select_job(db, job_id), self._presence.register()
            db.execute("UPDATE approvals SET is_new = 0 WHERE job = ?", (job_id,))
            takeovers = job.takeovers + (job.state == "running")
            state = job.state if job.is_finished else "running"
            return store_job(db, replace(job, state=state, owner=owner, takeovers=takeovers))

        return await self._database.write(transaction)

    async def admission_of(self, job: Job) -> Admission | None:
        """None once the turn of its current try has begun."""
        query = "SELECT id, prompt FROM admissions WHERE id = ?"
        row = await self._database.read(lambda db: db.execute(query, (job.admission,)).fetchone())
        return Admission(row[0], Prompt.model_validate_json(row[1])) if row else None

    async def is_abandoned(self, job: Job) -> bool:
        """Its worker has died, and no other has taken it up."""
        is_running = job.state == "running"
        return is_running and not await self._database.write(lambda _: self._presence.is_alive(job.owner))

    def _is_held(self, owner: str | None) -> bool:
        """This process's own are in `besides`, or else it has failed to give them back."""
        return owner != self._presence.register() and self._presence.is_alive(owner)


def insert_job(db: sqlite3.Connection, spec: JobSpec, source: str, due: str | None = None) -> Job:
    """With its session, and its prompt in that session's queue."""
    session, time = insert_session(db, spec.options, spec.prompt.summary()), hash_chain.now()
    admission = insert_admission(db, session, "job", spec.prompt)
    job = Job(f"j{secrets.token_hex(5)}", session, spec, source, time, time, due=due or time)
    job = replace(job, admission=admission)
    db.execute(
        f"INSERT INTO jobs ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})", _row(job)
    )
    return job


def select_job(db: sqlite3.Connection, job_id: str) -> Job:
    if row := db.execute(f"{_SELECT} WHERE id = ?", (hash_chain.storable(job_id),)).fetchone():
        return _job(row)
    raise UnknownJobError(job_id)


def store_job(db: sqlite3.Connection, job: Job) -> Job:
    job = replace(job, updated=hash_chain.now())
    columns = ", ".join(f"{column} = ?" for column in _COLUMNS[4:])
    db.execute(f"UPDATE jobs SET {columns} WHERE id = ?", (*_row(job)[4:], job.id))
    return job


def _row(job: Job) -> list[object]:
    values = vars(job) | {"spec": hash_chain.to_json(job.spec), "owed": json.dumps(job.owed)}
    return [hash_chain.storable(value) if isinstance(value, str) else value for value in values.values()]


def _job(row: tuple[Any, ...]) -> Job:
    values = dict(zip(_COLUMNS, row, strict=True))
    try:
        spec, owed = JobSpec.model_validate_json(values["spec"]), tuple(json.loads(values["owed"]))
    except ValueError as error:
        raise LedgerError(
            f"Job {values['id']} is damaged. Remove it with `talaria sessions delete {values['session']}`."
        ) from error
    values.update(spec=spec, owed=owed, is_cancelled=bool(values["is_cancelled"]))
    return Job(**values)
