"""Stores jobs: prompts that wait in their session's queue until a worker runs them, with nobody watching.

A job belongs to its worker for as long as that process lives. It is never taken from one that is merely slow.
"""

import json
import secrets
import sqlite3
from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from sessions.ledger import hash_chain
from sessions.ledger.entries import Prompt
from sessions.ledger.errors import LedgerError
from sessions.ledger.hash_chain import storable
from sessions.ledger.ledger import ID_STARTS_WITH_SQL, Ledger, insert_session
from sessions.ledger.turn_queue import Admission, insert_admission
from sessions.ledger.values import Options, StoredModel

JobState = Literal["queued", "running", "parked", "done", "failed", "cancelled"]

UNFINISHED: tuple[JobState, ...] = ("queued", "running", "parked")
JOB_ADMISSION_OWNER = "job"  # A job's prompt waits in the queue under this name, and not a process's.


class JobSpec(StoredModel):
    """What a job is to do. This is a file format, like an entry."""

    options: Options  # If these name no model, the job takes the default one when it first runs.
    prompt: Prompt
    # The result goes to each of these: an absolute path, an address or APP:CONVERSATION.
    deliver: tuple[str, ...] = ()


@dataclass(frozen=True)
class Job:
    """A row of the `jobs` table. The fields have the names of its columns."""

    id: str
    session: str
    spec: JobSpec
    source: str  # This is "user", or "session", "schedule" or "inbox" with a colon and an id.
    created: str
    updated: str
    state: JobState = "queued"
    due: str | None = None  # At this time a worker next has something to do for the job.
    owner: str | None = None  # This worker process has claimed the job.
    admission: int | None = None  # This admission holds the prompt that begins the current try.
    failures: int = 0
    takeovers: int = 0  # This many times, the job was taken over from a worker that had died.
    is_cancelled: bool = False  # The user has asked to cancel it. It may not have stopped yet.
    result: str = ""
    error: str = ""
    turn: int | None = None  # The job ended with the turn that has this number.
    receipt: str = ""  # This is the hash of that turn's receipt.
    owed: tuple[str, ...] = ()  # The result is still to be delivered to these targets.
    delivery_failures: int = 0
    delivery_error: str = ""

    @property
    def is_finished(self) -> bool:
        return self.state not in UNFINISHED


JobTransition = Callable[[sqlite3.Connection, Job], Job]

_COLUMNS = [field.name for field in fields(Job)]
_UPDATED_COLUMNS = [column for column in _COLUMNS if column not in ("id", "session", "spec", "source")]
_SELECT_JOBS = f"SELECT {', '.join(_COLUMNS)} FROM jobs"


class UnknownJobError(LedgerError):
    def __init__(self, job_id: str) -> None:
        super().__init__(f"Job not found: {job_id[:100]}. `talaria jobs list` shows the stored ones.")


class JobStore:
    def __init__(self, ledger: Ledger) -> None:
        self._database = ledger.database
        self._liveness = ledger.liveness

    async def add(self, spec: JobSpec, source: str = "user", due: str | None = None) -> Job:
        """Queue a job in a new session. It is due at once, unless `due` gives a time."""
        return await self._database.write(lambda db: insert_job(db, spec, source, due))

    async def get(self, job_id: str) -> Job:
        """Return a job as it is now. Raises UnknownJobError."""
        return await self._database.read(lambda db: select_job(db, job_id))

    async def where(self, *, limit: int = -1, **column_values: str) -> list[Job]:
        """List the jobs whose columns have the given values, latest first. With no values, list all."""
        conditions = ["TRUE", *(f"{column} = ?" for column in column_values if column in _COLUMNS)]
        query = f"{_SELECT_JOBS} WHERE {' AND '.join(conditions)} ORDER BY rowid DESC LIMIT ?"
        parameters = (*map(storable, column_values.values()), limit)

        if column_values:  # Sessions and workers make these short lookups often.
            rows = await self._database.read(lambda db: db.execute(query, parameters).fetchall())
        else:
            rows = await self._database.fetch_all(query, parameters)
        return [_parse_job(row) for row in rows]

    async def ids_starting_with(self, prefix: str) -> list[str]:
        """Return up to ten job ids that start with `prefix`."""
        query = f"SELECT id FROM jobs {ID_STARTS_WITH_SQL}"
        return await self._database.read(
            lambda db: [row[0] for row in db.execute(query, (storable(prefix),))]
        )

    async def apply_transition(self, job_id: str, transition: JobTransition) -> Job:
        """Store and return what `transition` makes of the job as it is now, in one transaction."""

        def transaction(db: sqlite3.Connection) -> Job:
            job = select_job(db, job_id)
            return update_job(db, transition(db, job))

        return await self._database.write(transaction)

    async def claim(self, *, only: str | None = None, besides: Collection[str] = ()) -> Job | None:
        """Make this process the owner of the job that has been due the longest, and return that job.

        Jobs that another living process owns are skipped, as are the ids in `besides`. `only` limits the
        choice to one id. A finished job is due while its result is still to be delivered.
        """

        def transaction(db: sqlite3.Connection) -> Job | None:
            job_id = self._first_claimable_id(db, only, besides)
            if job_id is None:
                return None

            job = select_job(db, job_id)
            db.execute("UPDATE approvals SET is_new = 0 WHERE job = ?", (job_id,))
            if job.state == "running":
                job = replace(job, takeovers=job.takeovers + 1)
            if not job.is_finished:
                job = replace(job, state="running")
            return update_job(db, replace(job, owner=self._liveness.register()))

        return await self._database.write(transaction)

    async def admission_of(self, job: Job) -> Admission | None:
        """Return the queued prompt of the job's current try, or None once that try's turn has begun."""
        row = await self._database.look_up("SELECT id, prompt FROM admissions WHERE id = ?", (job.admission,))
        if row is None:
            return None

        admission_id, prompt_json = row
        return Admission(admission_id, Prompt.model_validate_json(prompt_json))

    async def is_abandoned(self, job: Job) -> bool:
        """Return whether the job's worker died while running it, and no other has taken it over."""
        if job.state != "running":
            return False

        # Nothing is written, but asking whether a process is alive needs the write lock.
        is_owner_alive = await self._database.write(lambda _db: self._liveness.is_alive(job.owner))
        return not is_owner_alive

    def _first_claimable_id(
        self, db: sqlite3.Connection, only: str | None, besides: Collection[str]
    ) -> str | None:
        """Return the id of the longest due job that is not in `besides` and that no other process owns."""
        query = "SELECT id, owner FROM jobs WHERE due <= ? AND id = coalesce(?, id) ORDER BY due, rowid"
        with closing(db.execute(query, (hash_chain.now(), only))) as due_jobs:
            for job_id, owner in due_jobs:
                if job_id not in besides and not self._is_another_living_process(owner):
                    return str(job_id)
        return None

    def _is_another_living_process(self, owner: str | None) -> bool:
        # This process may claim its own jobs again: any that it is not running, it failed to give back.
        return owner != self._liveness.register() and self._liveness.is_alive(owner)


def insert_job(db: sqlite3.Connection, spec: JobSpec, source: str, due: str | None = None) -> Job:
    """Store a job, a new session for it, and its prompt in that session's queue."""
    session_id = insert_session(db, spec.options, title=spec.prompt.summary())
    now = hash_chain.now()
    job = Job(
        id=f"j{secrets.token_hex(5)}",
        session=session_id,
        spec=spec,
        source=source,
        created=now,
        updated=now,
        due=due or now,
        admission=insert_admission(db, session_id, JOB_ADMISSION_OWNER, spec.prompt),
    )

    placeholders = ", ".join(f":{column}" for column in _COLUMNS)
    db.execute(f"INSERT INTO jobs ({', '.join(_COLUMNS)}) VALUES ({placeholders})", _column_values(job))
    return job


def select_job(db: sqlite3.Connection, job_id: str) -> Job:
    row = db.execute(f"{_SELECT_JOBS} WHERE id = ?", (storable(job_id),)).fetchone()
    if row is None:
        raise UnknownJobError(job_id)
    return _parse_job(row)


def update_job(db: sqlite3.Connection, job: Job) -> Job:
    """Write `job` over its row, and return it with `updated` set to now."""
    job = replace(job, updated=hash_chain.now())
    assignments = ", ".join(f"{column} = :{column}" for column in _UPDATED_COLUMNS)
    db.execute(f"UPDATE jobs SET {assignments} WHERE id = :id", _column_values(job))
    return job


def _column_values(job: Job) -> dict[str, object]:
    """Return the job's fields by name, in the form in which SQLite stores them."""
    values = vars(job) | {"spec": hash_chain.to_json(job.spec), "owed": json.dumps(job.owed)}
    return {column: storable(value) if isinstance(value, str) else value for column, value in values.items()}


def _parse_job(row: tuple[Any, ...]) -> Job:
    values = dict(zip(_COLUMNS, row, strict=True))
    try:
        values["spec"] = JobSpec.model_validate_json(values["spec"])
        values["owed"] = tuple(json.loads(values["owed"]))
    except ValueError as error:
        raise LedgerError(
            f"Job {values['id']} is damaged. Remove it with `talaria sessions delete {values['session']}`."
        ) from error

    values["is_cancelled"] = bool(values["is_cancelled"])
    return Job(**values)
