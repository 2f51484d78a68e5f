"""Decides which process may run the next turn of a session.

A prompt is first stored as an admission, which is its place in the session's first-in, first-out queue. Its
process then claims the session's lease, which lets one writer in at a time. The admission is removed in the
same transaction that stores the prompt as an entry.

Both rows name their process in an `owner` column. An admission with no owner has been withdrawn.
"""

import sqlite3
import uuid
from collections.abc import Awaitable
from dataclasses import dataclass

from sessions.ledger import hash_chain
from sessions.ledger.database import Database
from sessions.ledger.durability import must_be_durable
from sessions.ledger.entries import Entry, Prompt
from sessions.ledger.errors import LeaseLostError, UnknownSessionError
from sessions.ledger.hash_chain import StoredEntry
from sessions.ledger.process_liveness import ProcessLiveness

_SELECT_UNFINISHED_JOB = (
    "SELECT id, owner FROM jobs WHERE session = ? AND state IN ('queued', 'running', 'parked')"
)


@dataclass(frozen=True)
class Admission:
    """A stored prompt that has not become an entry yet."""

    id: int
    prompt: Prompt
    withdrawn: bool = False
    is_ours: bool = True  # This process sent the prompt.


@dataclass(frozen=True)
class Obstacle:
    """What keeps a claim from succeeding. Exactly one field is set.

    Two obstacles are equal only if the other process made no progress between them.
    """

    lease: tuple[str, int] | None = None  # Another process holds the lease with this token and heartbeat.
    admission: int | None = None  # Another process's admission is ahead in the queue.
    job: str | None = None  # The session belongs to this unfinished job, which is never overruled.


@dataclass(frozen=True)
class Delivered:
    """The outcome of a claim whose admission is gone, because a running turn has taken the prompt in."""


class Lease:
    """The right to write to a session. Every write checks it, in the same transaction."""

    def __init__(self, database: Database, liveness: ProcessLiveness, session_id: str, token: str) -> None:
        self._database = database
        self._liveness = liveness
        self._session_id = session_id
        self._token = token

    async def append(
        self, *entries: Entry, parent: int | None = None, admission: int | None = None, durable: bool = True
    ) -> list[StoredEntry]:
        """Store `entries`, all or none, and take `admission` off the queue with them.

        It waits for the disk if they are of a kind that needs that, unless `durable` is false.
        """

        def transaction(db: sqlite3.Connection) -> list[StoredEntry]:
            self._require_still_held(db)
            if admission is not None:
                db.execute("DELETE FROM admissions WHERE id = ?", (admission,))

            rows = hash_chain.append_entries(db, self._session_id, entries, parent)
            # Read back from the text, so that memory holds just what a later process would load.
            return hash_chain.parse_rows(self._session_id, rows)

        return await self._database.write(transaction, durable=durable and must_be_durable(entries))

    async def renew(self) -> None:
        """Raise the lease's heartbeat count, which shows waiting processes that this one is not stuck."""

        def transaction(db: sqlite3.Connection) -> None:
            self._require_still_held(db)
            self._liveness.register()  # This shows the process as alive again if its file was deleted.
            db.execute("UPDATE leases SET beat = beat + 1 WHERE session = ?", (self._session_id,))

        await self._database.write(transaction, durable=False)

    async def release(self) -> None:
        """Give the lease up. Nothing happens if another process has taken it over."""

        def transaction(db: sqlite3.Connection) -> None:
            db.execute("DELETE FROM leases WHERE session = ? AND token = ?", (self._session_id, self._token))

        await self._database.write(transaction, durable=False)

    async def abandoned_admissions(self) -> list[Admission]:
        """Return the admissions that nobody will run, because their sender withdrew them or died.

        A job's prompt and a report are left out, since they wait without a process.
        """
        query = """SELECT id, prompt, owner FROM admissions WHERE session = ?1
            AND id IS NOT (SELECT admission FROM jobs WHERE session = ?1) ORDER BY id"""

        def transaction(db: sqlite3.Connection) -> list[Admission]:
            abandoned = []
            for admission_id, prompt_json, owner in db.execute(query, (self._session_id,)).fetchall():
                if self._liveness.is_alive(owner):
                    continue
                admission = self._parse_admission(admission_id, prompt_json, owner)
                if not admission.prompt.report:
                    abandoned.append(admission)
            return abandoned

        return await self._database.write(transaction)

    def steering_admissions(self) -> Awaitable[list[Admission]]:
        """Return the admissions that ask to join the running turn. The read starts before it is awaited."""
        query = """SELECT id, prompt, owner FROM admissions
            WHERE session = ? AND steering AND owner NOTNULL ORDER BY id"""
        return self._database.read(
            lambda db: [self._parse_admission(*row) for row in db.execute(query, (self._session_id,))]
        )

    def _parse_admission(self, admission_id: int, prompt_json: str, owner: str | None) -> Admission:
        is_ours = owner == self._liveness.register()
        prompt = Prompt.model_validate_json(prompt_json)
        return Admission(admission_id, prompt, withdrawn=owner is None, is_ours=is_ours)

    def _require_still_held(self, db: sqlite3.Connection) -> None:
        """Raise LeaseLostError if the lease was taken over, or UnknownSessionError if the session is gone."""
        query = "SELECT 1 FROM leases WHERE session = ? AND token = ?"
        if not db.execute(query, (self._session_id, self._token)).fetchone():
            _require_session(db, self._session_id)
            raise LeaseLostError


class TurnQueue:
    """One session's queue, as this process sees it. The process makes one claim at a time, in order."""

    def __init__(self, database: Database, liveness: ProcessLiveness, session_id: str) -> None:
        self._database = database
        self._liveness = liveness
        self._session_id = session_id

    async def admit(self, prompt: Prompt, *, replacing: bool = False) -> Admission:
        """Store `prompt` at the end of the queue.

        With `replacing`, an identical queued prompt is removed first. That is for a prompt which a process
        may have admitted just before it died.
        """

        def transaction(db: sqlite3.Connection) -> Admission:
            _require_session(db, self._session_id)
            if replacing:
                statement = "DELETE FROM admissions WHERE session = ? AND prompt = ?"
                db.execute(statement, (self._session_id, hash_chain.to_json(prompt)))

            admission_id = insert_admission(db, self._session_id, self._liveness.register(), prompt)
            return Admission(admission_id, prompt)

        return await self._database.write(transaction)

    async def withdraw(self, admission: Admission, *, by_shutdown: bool = False) -> None:
        """Give up the admission's place in the queue. Its prompt stays stored, as an abandoned admission."""
        prompt = admission.prompt.model_copy(update={"by_shutdown": by_shutdown})
        statement = "UPDATE admissions SET owner = NULL, prompt = ? WHERE id = ?"
        await self._database.execute(statement, (hash_chain.to_json(prompt), admission.id))

    async def claim(
        self, admission: Admission | None, *, overrule: Obstacle | None = None
    ) -> Lease | Obstacle | Delivered:
        """Take the lease if it is `admission`'s turn, or else return what is in the way.

        A claim with no admission waits behind the whole queue. A dead process is no obstacle. Nor is
        `overrule`, an obstacle that the caller has watched make no progress. An unfinished job comes before
        the whole queue, whether or not a process is running it.
        """

        def transaction(db: sqlite3.Connection) -> Lease | Obstacle | Delivered:
            _require_session(db, self._session_id)
            if admission and not _is_queued(db, admission):
                return Delivered()

            job = db.execute(_SELECT_UNFINISHED_JOB, (self._session_id,)).fetchone()
            job_id, job_owner = job or (None, None)
            is_running_the_job = job_owner == self._liveness.register()
            if job_id and not is_running_the_job:
                return Obstacle(job=job_id)

            obstacle = self._pass_lease_holder(db, overrule)
            if obstacle is None and not is_running_the_job:
                obstacle = self._pass_earlier_admissions(db, admission, overrule)
            return obstacle or self._take_lease(db)

        return await self._database.write(transaction, durable=False)

    def _pass_lease_holder(self, db: sqlite3.Connection, overrule: Obstacle | None) -> Obstacle | None:
        """Return another living process's lease as an obstacle. If it is `overrule`, revoke it instead."""
        query = "SELECT owner, token, beat FROM leases WHERE session = ? AND owner != ?"
        lease = db.execute(query, (self._session_id, self._liveness.register())).fetchone()
        if lease is None:
            return None

        owner, token, heartbeat = lease
        if not self._liveness.is_alive(owner):
            return None

        obstacle = Obstacle(lease=(token, heartbeat))
        if obstacle != overrule:
            return obstacle
        db.execute("DELETE FROM leases WHERE session = ?", (self._session_id,))
        return None

    def _pass_earlier_admissions(
        self, db: sqlite3.Connection, admission: Admission | None, overrule: Obstacle | None
    ) -> Obstacle | None:
        """Return the first admission of another living process that is ahead of `admission`, as an obstacle.

        If that is `overrule`, it is marked as overtaken, so that it holds nobody up again, and is passed.
        """
        query = (
            "SELECT id, owner FROM admissions WHERE session = ? AND owner != ? AND NOT overtaken ORDER BY id"
        )
        for other_id, owner in db.execute(query, (self._session_id, self._liveness.register())).fetchall():
            if admission and other_id > admission.id:
                break
            if not self._liveness.is_alive(owner):
                continue

            obstacle = Obstacle(admission=other_id)
            if obstacle != overrule:
                return obstacle
            db.execute("UPDATE admissions SET overtaken = 1 WHERE id = ?", (other_id,))
        return None

    def _take_lease(self, db: sqlite3.Connection) -> Lease:
        """Store a lease with a new token, which makes any earlier lease on the session invalid."""
        token = uuid.uuid4().hex
        db.execute(
            "INSERT OR REPLACE INTO leases (session, owner, token) VALUES (?, ?, ?)",
            (self._session_id, self._liveness.register(), token),
        )
        return Lease(self._database, self._liveness, self._session_id, token)


def insert_admission(db: sqlite3.Connection, session_id: str, owner: str, prompt: Prompt) -> int:
    """Store `prompt` at the end of a session's queue, and return the admission's id."""
    # A report waits for the next step of whichever turn runs. It starts no turn, and must hold none up.
    is_overtaken = bool(prompt.report)
    cursor = db.execute(
        "INSERT INTO admissions (session, owner, prompt, steering, overtaken) VALUES (?, ?, ?, ?, ?)",
        (session_id, owner, hash_chain.to_json(prompt), prompt.steering, is_overtaken),
    )
    assert cursor.lastrowid is not None
    return cursor.lastrowid


def _is_queued(db: sqlite3.Connection, admission: Admission) -> bool:
    return bool(db.execute("SELECT 1 FROM admissions WHERE id = ?", (admission.id,)).fetchone())


def _require_session(db: sqlite3.Connection, session_id: str) -> None:
    if not db.execute("SELECT 1 FROM sessions WHERE id = ?", (session_id,)).fetchone():
        raise UnknownSessionError(session_id)
