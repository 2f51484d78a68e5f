"""Taking turns: inputs wait as admissions, first in first out, and a lease lets one writer in at a time."""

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

_UNFINISHED_JOB = "SELECT id, owner FROM jobs WHERE session = ? AND state IN ('queued', 'running', 'parked')"


@dataclass(frozen=True)
class Admission:
    """A stored prompt that has not become an entry yet."""

    id: int
    prompt: Prompt
    withdrawn: bool = False
    is_ours: bool = True  # this process sent it


@dataclass(frozen=True)
class Obstacle:
    """Another process that stands before a claim. Two are equal only if no progress was made between them."""

    lease: tuple[str, int] | None = None
    admission: int | None = None
    job: str | None = None  # which is never overruled


@dataclass(frozen=True)
class Delivered:
    """The admission is gone, because a running turn has taken it in."""


class Lease:
    """The right to write to a session. Every write checks it, in the same transaction."""

    def __init__(self, database: Database, presence: ProcessLiveness, session_id: str, token: str) -> None:
        self._database = database
        self._presence = presence
        self._session_id = session_id
        self._token = token

    async def append(
        self, *entries: Entry, parent: int | None = None, admission: int | None = None, durable: bool = True
    ) -> list[StoredEntry]:
        """Store `entries` all or none, taking `admission` off the queue with them.

        It waits for the disk if they are of a kind that needs that, unless `durable` is false.
        """

        def transaction(db: sqlite3.Connection) -> list[StoredEntry]:
            self._check(db)
            if admission is not None:
                db.execute("DELETE FROM admissions WHERE id = ?", (admission,))
            rows = hash_chain.append_entries(db, self._session_id, entries, parent)
            # Read back from the text, so that memory holds just what a later process would load.
            return [hash_chain.parse_row(self._session_id, row) for row in rows]

        return await self._database.write(transaction, durable=durable and must_be_durable(entries))

    async def renew(self) -> None:
        await self._database.write(self._beat, durable=False)

    async def release(self) -> None:
        query = "DELETE FROM leases WHERE session = ? AND token = ?"
        values = (self._session_id, self._token)
        await self._database.write(lambda db: db.execute(query, values).close(), durable=False)

    async def abandoned_admissions(self) -> list[Admission]:
        """Admissions that nobody will run: their sender withdrew them or died."""

        def transaction(db: sqlite3.Connection) -> list[Admission]:
            query = """SELECT id, prompt, owner FROM admissions WHERE session = ?1
                AND id IS NOT (SELECT admission FROM jobs WHERE session = ?1) ORDER BY id"""
            rows = db.execute(query, (self._session_id,)).fetchall()
            strays = [self._admission(*row) for row in rows if not self._presence.is_alive(row[2])]
            return [stray for stray in strays if not stray.prompt.report]

        return await self._database.write(transaction)

    def steering_admissions(self) -> Awaitable[list[Admission]]:
        """Admissions that ask to join the running turn."""
        query = """SELECT id, prompt, owner FROM admissions
            WHERE session = ? AND steering AND owner NOTNULL ORDER BY id"""
        return self._database.read(
            lambda db: [self._admission(*row) for row in db.execute(query, (self._session_id,))]
        )

    def _admission(self, admission_id: int, prompt: str, owner: str | None) -> Admission:
        is_ours = owner == self._presence.register()
        return Admission(admission_id, Prompt.model_validate_json(prompt), owner is None, is_ours)

    def _beat(self, db: sqlite3.Connection) -> None:
        self._check(db)
        self._presence.register()  # which shows this process as alive again if its file was deleted
        db.execute("UPDATE leases SET beat = beat + 1 WHERE session = ?", (self._session_id,))

    def _check(self, db: sqlite3.Connection) -> None:
        query = "SELECT 1 FROM leases WHERE session = ? AND token = ?"
        if not db.execute(query, (self._session_id, self._token)).fetchone():
            _require_session(db, self._session_id)
            raise LeaseLostError


class TurnQueue:
    """One session's queue, as this process sees it. The process makes one claim at a time, in order."""

    def __init__(self, database: Database, presence: ProcessLiveness, session_id: str) -> None:
        self._database = database
        self._presence = presence
        self._session_id = session_id

    async def admit(self, prompt: Prompt, *, replacing: bool = False) -> Admission:
        """A report waits for the next step of whichever turn runs. It starts none, and holds none up.

        `replacing` is for a prompt that a process may have admitted just before it died.
        """

        def transaction(db: sqlite3.Connection) -> Admission:
            _require_session(db, self._session_id)
            if replacing:
                query = "DELETE FROM admissions WHERE session = ? AND prompt = ?"
                db.execute(query, (self._session_id, hash_chain.to_json(prompt)))
            return Admission(
                insert_admission(db, self._session_id, self._presence.register(), prompt), prompt
            )

        return await self._database.write(transaction)

    async def withdraw(self, admission: Admission, *, by_shutdown: bool = False) -> None:
        """Give up the place in line. The prompt stays stored, as a stray."""
        prompt = hash_chain.to_json(admission.prompt.model_copy(update={"by_shutdown": by_shutdown}))
        query = "UPDATE admissions SET owner = NULL, prompt = ? WHERE id = ?"
        await self._database.write(lambda db: db.execute(query, (prompt, admission.id)).close())

    async def claim(
        self, admission: Admission | None, *, overrule: Obstacle | None = None
    ) -> Lease | Obstacle | Delivered:
        """Take the lease if it is `admission`'s turn. None stands behind everything in the queue.

        A dead process is no obstacle. Nor is `overrule`, which the caller has watched make no progress.
        An unfinished job stands before everything in the queue, with or without a process.
        """

        def transaction(db: sqlite3.Connection) -> Lease | Obstacle | Delivered:
            _require_session(db, self._session_id)
            query = "SELECT 1 FROM admissions WHERE id = ?"
            if admission and not db.execute(query, (admission.id,)).fetchone():
                return Delivered()
            job, owner = db.execute(_UNFINISHED_JOB, (self._session_id,)).fetchone() or (None, None)
            is_ours = owner == self._presence.register()
            if job and not is_ours:
                return Obstacle(job=job)
            if (holder := self._holder(db)) and holder != overrule:
                return holder
            if holder:
                db.execute("DELETE FROM leases WHERE session = ?", (self._session_id,))
            while not is_ours and (ahead := self._first_ahead(db, admission)):
                if ahead != overrule:
                    return ahead
                db.execute("UPDATE admissions SET overtaken = 1 WHERE id = ?", (ahead.admission,))
            token = uuid.uuid4().hex
            db.execute(
                "INSERT OR REPLACE INTO leases (session, owner, token) VALUES (?, ?, ?)",
                (self._session_id, self._presence.register(), token),
            )
            return Lease(self._database, self._presence, self._session_id, token)

        return await self._database.write(transaction, durable=False)

    def _holder(self, db: sqlite3.Connection) -> Obstacle | None:
        query = "SELECT owner, token, beat FROM leases WHERE session = ? AND owner != ?"
        for owner, token, beat in db.execute(query, (self._session_id, self._presence.register())).fetchall():
            if self._presence.is_alive(owner):
                return Obstacle(lease=(token, beat))
        return None

    def _first_ahead(self, db: sqlite3.Connection, admission: Admission | None) -> Obstacle | None:
        query = (
            "SELECT id, owner FROM admissions WHERE session = ? AND owner != ? AND NOT overtaken ORDER BY id"
        )
        for admission_id, owner in db.execute(
            query, (self._session_id, self._presence.register())
        ).fetchall():
            if admission and admission_id > admission.id:
                break
            if self._presence.is_alive(owner):
                return Obstacle(admission=admission_id)
        return None


def insert_admission(db: sqlite3.Connection, session_id: str, owner: str, prompt: Prompt) -> int:
    cursor = db.execute(
        "INSERT INTO admissions (session, owner, prompt, steering, overtaken) VALUES (?, ?, ?, ?, ?)",
        (session_id, owner, hash_chain.to_json(prompt), prompt.steering, bool(prompt.report)),
    )
    assert cursor.lastrowid is not None
    return cursor.lastrowid


def _require_session(db: sqlite3.Connection, session_id: str) -> None:
    if not db.execute("SELECT 1 FROM sessions WHERE id = ?", (session_id,)).fetchone():
        raise UnknownSessionError(session_id)
