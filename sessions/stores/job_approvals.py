"""What parked jobs wait to be allowed, and the answers that no worker has acted on yet."""

import hashlib
import sqlite3
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

from sessions.ledger import hash_chain
from sessions.ledger.errors import LedgerError
from sessions.ledger.ledger import Ledger
from sessions.ledger.values import Card, StoredModel
from sessions.stores.jobs import Job, select_job, store_job


class JobApprovalRequest(StoredModel):
    """This is a file format, like an entry."""

    session: str  # the job's, or a subagent's
    call_id: str
    card: Card
    reason: str
    always: str = ""  # what that answer would allow, if there is one
    subagent: str = ""

    @property
    def id(self) -> str:
        """If a file changes meanwhile, so does this."""
        return "a" + hashlib.sha256(hash_chain.to_json(self).encode()).hexdigest()[:15]


class JobApprovalAnswer(StoredModel):
    choice: Literal["once", "always", "reject"]
    by: str
    reason: str = ""


@dataclass(frozen=True)
class PendingJobApproval:
    id: str
    job: str
    request: JobApprovalRequest
    created: str


class JobApprovalStore:
    def __init__(self, ledger: Ledger) -> None:
        self._database = ledger.database

    async def ask(self, job_id: str, request: JobApprovalRequest) -> JobApprovalAnswer | None:
        """The answer, if there is one yet."""

        def transaction(db: sqlite3.Connection) -> JobApprovalAnswer | None:
            query = """SELECT request, answer FROM approvals WHERE job = ? AND answer NOTNULL
                AND json_extract(request, '$.session') = ? AND json_extract(request, '$.call_id') = ?
                ORDER BY rowid DESC"""
            for shown, given in db.execute(query, (job_id, request.session, request.call_id)).fetchall():
                answer = JobApprovalAnswer.model_validate_json(given)
                if holding := _holding_for(request, JobApprovalRequest.model_validate_json(shown), answer):
                    return holding
            query = "INSERT OR IGNORE INTO approvals (id, job, request, created) VALUES (?, ?, ?, ?)"
            db.execute(query, (request.id, job_id, hash_chain.to_json(request), hash_chain.now()))
            return None

        return await self._database.write(transaction)

    async def is_denied(self, job_id: str) -> bool:
        """With no reason for the model to go on from, which ends the job."""
        query = """SELECT 1 FROM approvals WHERE job = ?
            AND json_extract(answer, '$.choice') = 'reject' AND json_extract(answer, '$.reason') = '' """
        return await self._database.read(lambda db: bool(db.execute(query, (job_id,)).fetchall()))

    async def pending(self, job_id: str | None = None) -> list[PendingJobApproval]:
        query = """SELECT id, job, request, created FROM approvals
            WHERE answer ISNULL AND job = coalesce(?, job) ORDER BY rowid"""
        rows = await self._database.read(lambda db: db.execute(query, (job_id,)).fetchall())
        return [
            PendingJobApproval(name, job, JobApprovalRequest.model_validate_json(text), at)
            for name, job, text, at in rows
        ]

    async def answer(self, approval_id: str, answer: JobApprovalAnswer) -> Job:
        """The first answer counts. It makes the job due."""

        def transaction(db: sqlite3.Connection) -> Job:
            query = "SELECT job FROM approvals WHERE id = ? AND answer ISNULL"
            if not (row := db.execute(query, (approval_id,)).fetchone()):
                raise LedgerError(f"The approval {approval_id} has been answered, or is no longer needed.")
            query = "UPDATE approvals SET answer = ?, is_new = 1 WHERE id = ?"
            db.execute(query, (hash_chain.to_json(answer), approval_id))
            job = select_job(db, row[0])
            return (
                store_job(db, replace(job, state="queued", due=hash_chain.now()))
                if job.state == "parked"
                else job
            )

        return await self._database.write(transaction)


def _holding_for(
    request: JobApprovalRequest, shown: JobApprovalRequest, answer: JobApprovalAnswer
) -> JobApprovalAnswer | None:
    """A denial holds for the call, whatever has changed. An approval holds for just what was shown."""
    if answer.choice == "reject" or shown.id == request.id:
        return answer
    is_same_call = shown.model_copy(update={"always": request.always}).id == request.id
    return answer.model_copy(update={"choice": "once"}) if is_same_call else None


def keep_only(db: sqlite3.Connection, job_id: str, asked: Collection[str]) -> bool:
    """Drop the job's other unanswered requests. Says whether it has nothing to wait for."""
    rows = db.execute("SELECT id, answer NOTNULL, is_new FROM approvals WHERE job = ?", (job_id,)).fetchall()
    stale = [(name,) for name, is_answered, _ in rows if name not in asked and not is_answered]
    db.executemany("DELETE FROM approvals WHERE id = ?", stale)
    return not asked or any(is_new for _, _, is_new in rows)
