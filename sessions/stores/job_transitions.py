"""The ways in which a job goes from one state to the next. Each is one transaction."""

import sqlite3
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from sessions.ledger import hash_chain
from sessions.ledger.entries import Prompt
from sessions.ledger.errors import LedgerError
from sessions.ledger.turn_queue import insert_admission
from sessions.stores.job_approvals import keep_only
from sessions.stores.jobs import UNFINISHED, Job, JobState, JobTransition

_LONGEST_WAIT_S = 365 * 86_400


@dataclass(frozen=True)
class JobOutcome:
    state: JobState
    result: str
    error: str
    turn: int
    receipt: str


def park(asked: Collection[str], news: Prompt) -> JobTransition:
    """Until one of the `asked` approvals is answered. With none, it goes back in line."""

    def change(db: sqlite3.Connection, job: Job) -> Job:
        if keep_only(db, job.id, asked) or job.is_cancelled:
            return replace(job, state="queued", owner=None)
        _tell_origin(db, job, news)
        return replace(job, state="parked", owner=None, due=None)

    return change


def back_off(error: str, wait_s: float, prompt: Prompt | None) -> JobTransition:
    """`prompt` begins the next try, unless this one could not begin."""

    def change(db: sqlite3.Connection, job: Job) -> Job:
        job = _readmitted(db, job, prompt) if prompt else job
        due = hash_chain.now() if job.is_cancelled else _after(wait_s)
        return replace(job, state="queued", owner=None, due=due, failures=job.failures + 1, error=error)

    return change


def postpone(wait_s: float) -> JobTransition:
    return lambda _, job: replace(job, state="queued", owner=None, due=_after(wait_s))


def finish(outcome: JobOutcome, news: Prompt) -> JobTransition:
    """The worker keeps it for as long as deliveries are owed."""

    def change(db: sqlite3.Connection, job: Job) -> Job:
        db.execute("DELETE FROM approvals WHERE job = ?", (job.id,))
        _tell_origin(db, job, news)
        job = replace(job, **vars(outcome), failures=job.failures + (outcome.state == "failed"))
        job = replace(job, owed=job.spec.deliver, delivery_failures=0, delivery_error="")
        return replace(job, due=hash_chain.now()) if job.owed else replace(job, owner=None, due=None)

    return change


def mark_delivered(target: str) -> JobTransition:
    return lambda _, job: replace(job, owed=tuple(each for each in job.owed if each != target))


def end_deliveries(error: str, wait_s: float | None) -> JobTransition:
    """With no `wait_s`, those that are still owed are given up."""

    def change(_: sqlite3.Connection, job: Job) -> Job:
        if not job.is_finished:  # it was retried meanwhile
            return replace(job, owner=None)
        due = _after(wait_s) if job.owed and wait_s is not None else None
        failures = job.delivery_failures + bool(error)
        return replace(job, owner=None, due=due, delivery_failures=failures, delivery_error=error)

    return change


def cancel(db: sqlite3.Connection, job: Job) -> Job:
    """Whoever has it, or claims it next, ends its turn."""
    if job.is_finished:
        raise LedgerError(f"The job {job.id} has ended already: it is {job.state}.")
    state = "queued" if job.state == "parked" else job.state
    return replace(job, state=state, is_cancelled=True, due=hash_chain.now())


def retry(prompt: Prompt) -> JobTransition:
    def change(db: sqlite3.Connection, job: Job) -> Job:
        if job.state in ("failed", "cancelled"):
            query = "SELECT id FROM jobs WHERE source = ? AND state IN (?, ?, ?)"
            if job.source.startswith("schedule:") and (
                other := db.execute(query, (job.source, *UNFINISHED)).fetchone()
            ):
                raise LedgerError(
                    f"The job {other[0]} of the same schedule has not ended. Try again after it."
                )
            job = replace(job, state="queued", is_cancelled=False, failures=0, takeovers=0, owed=())
            return replace(_readmitted(db, job, prompt), due=hash_chain.now(), result="", error="")
        if job.state == "queued" or job.owed:
            return replace(job, due=min(job.due or hash_chain.now(), hash_chain.now()), delivery_failures=0)
        raise LedgerError(f"The job {job.id} is {job.state}, so there is nothing to try again.")

    return change


def _readmitted(db: sqlite3.Connection, job: Job, prompt: Prompt) -> Job:
    db.execute("DELETE FROM approvals WHERE job = ?", (job.id,))
    return replace(job, admission=insert_admission(db, job.session, "job", prompt))


def _tell_origin(db: sqlite3.Connection, job: Job, news: Prompt) -> None:
    """In place of any earlier news of the job that it has not had yet."""
    kind, _, session_id = job.source.partition(":")
    if kind == "session" and db.execute("SELECT 1 FROM sessions WHERE id = ?", (session_id,)).fetchone():
        sender = f"job-{job.id}"
        db.execute("DELETE FROM admissions WHERE session = ? AND owner = ?", (session_id, sender))
        insert_admission(db, session_id, sender, news)


def _after(wait_s: float) -> str:
    time = datetime.now(UTC) + timedelta(seconds=min(wait_s, _LONGEST_WAIT_S))
    return time.isoformat(timespec="microseconds")
