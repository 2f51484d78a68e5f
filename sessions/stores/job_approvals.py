"""Stores the tool calls that jobs are waiting to have approved, and the user's answers."""

import hashlib
import sqlite3
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

from sessions.ledger import hash_chain
from sessions.ledger.errors import LedgerError
from sessions.ledger.ledger import Ledger
from sessions.ledger.values import Card, StoredModel
from sessions.stores.jobs import Job, select_job, update_job


class JobApprovalRequest(StoredModel):
    """A tool call that needs the user's approval. This is a file format, like an entry."""

    session: str  # This is the job's session, or a subagent's.
    call_id: str
    card: Card
    reason: str
    always: str = ""  # This says what the answer "always" would allow. It is empty if that is not offered.
    subagent: str = ""

    @property
    def id(self) -> str:
        """A digest of the whole request. It changes if the card does, as when a file is edited meanwhile."""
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
        """Return the stored answer that applies to `request`. If there is none, store it as pending."""
        select_answered = """SELECT request, answer FROM approvals WHERE job = ? AND answer NOTNULL
            AND json_extract(request, '$.session') = ? AND json_extract(request, '$.call_id') = ?
            ORDER BY rowid DESC"""

        def transaction(db: sqlite3.Connection) -> JobApprovalAnswer | None:
            answered = db.execute(select_answered, (job_id, request.session, request.call_id)).fetchall()
            for shown_json, answer_json in answered:
                shown = JobApprovalRequest.model_validate_json(shown_json)
                answer = _applicable_answer(
                    request, shown, JobApprovalAnswer.model_validate_json(answer_json)
                )
                if answer:
                    return answer

            statement = "INSERT OR IGNORE INTO approvals (id, job, request, created) VALUES (?, ?, ?, ?)"
            db.execute(statement, (request.id, job_id, hash_chain.to_json(request), hash_chain.now()))
            return None

        return await self._database.write(transaction)

    async def is_denied(self, job_id: str) -> bool:
        """Return whether a call was rejected with no reason for the model to act on, which ends the job."""
        query = """SELECT 1 FROM approvals WHERE job = ?
            AND json_extract(answer, '$.choice') = 'reject' AND json_extract(answer, '$.reason') = '' """
        return bool(await self._database.look_up(query, (job_id,)))

    async def pending(self, job_id: str | None = None) -> list[PendingJobApproval]:
        """List the unanswered requests of one job, or of all jobs, oldest first."""
        query = """SELECT id, job, request, created FROM approvals
            WHERE answer ISNULL AND job = coalesce(?, job) ORDER BY rowid"""
        rows = await self._database.read(lambda db: db.execute(query, (job_id,)).fetchall())
        return [
            PendingJobApproval(
                approval_id, job, JobApprovalRequest.model_validate_json(request_json), created
            )
            for approval_id, job, request_json, created in rows
        ]

    async def answer(self, approval_id: str, answer: JobApprovalAnswer) -> Job:
        """Store the answer, queue the job if it is parked, and return the job. The first answer counts."""

        def transaction(db: sqlite3.Connection) -> Job:
            query = "SELECT job FROM approvals WHERE id = ? AND answer ISNULL"
            row = db.execute(query, (approval_id,)).fetchone()
            if row is None:
                raise LedgerError(f"The approval {approval_id} has been answered, or is no longer needed.")

            # `is_new` stays set until a worker next claims the job.
            statement = "UPDATE approvals SET answer = ?, is_new = 1 WHERE id = ?"
            db.execute(statement, (hash_chain.to_json(answer), approval_id))

            job = select_job(db, row[0])
            if job.state != "parked":
                return job
            return update_job(db, replace(job, state="queued", due=hash_chain.now()))

        return await self._database.write(transaction)


def delete_unanswered_except(db: sqlite3.Connection, job_id: str, kept_ids: Collection[str]) -> None:
    """Delete the job's unanswered requests, other than those with `kept_ids`."""
    query = "SELECT id FROM approvals WHERE job = ? AND answer ISNULL"
    for (approval_id,) in db.execute(query, (job_id,)).fetchall():
        if approval_id not in kept_ids:
            db.execute("DELETE FROM approvals WHERE id = ?", (approval_id,))


def has_new_answer(db: sqlite3.Connection, job_id: str) -> bool:
    """Return whether one of the job's requests has been answered since a worker last claimed the job."""
    return bool(db.execute("SELECT 1 FROM approvals WHERE job = ? AND is_new", (job_id,)).fetchone())


def _applicable_answer(
    request: JobApprovalRequest, shown: JobApprovalRequest, answer: JobApprovalAnswer
) -> JobApprovalAnswer | None:
    """Return what the user's `answer` to `shown` means for `request`, which is about the same call.

    A rejection holds whatever has changed. An approval holds only for what was shown. If only the meaning of
    "always" has changed, the call is approved once.
    """
    if answer.choice == "reject" or shown.id == request.id:
        return answer

    differs_only_in_always = shown.model_copy(update={"always": request.always}).id == request.id
    return answer.model_copy(update={"choice": "once"}) if differs_only_in_always else None
