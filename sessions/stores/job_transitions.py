"""The ways in which a job goes from one state to the next.

A transition takes the job as it is stored and returns what it becomes. `JobStore.apply_transition` runs it,
and stores the result, in one transaction.
"""

import sqlite3
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from sessions.ledger import hash_chain
from sessions.ledger.entries import Prompt
from sessions.ledger.errors import LedgerError
from sessions.ledger.ledger import session_exists
from sessions.ledger.turn_queue import insert_admission
from sessions.stores.job_approvals import delete_unanswered_except, has_new_answer
from sessions.stores.jobs import JOB_ADMISSION_OWNER, UNFINISHED, Job, JobState, JobTransition

_MAX_WAIT_S = timedelta(days=365).total_seconds()


@dataclass(frozen=True)
class JobOutcome:
    """How a job ended. These fields are copied to those of the Job with the same names."""

    state: JobState
    result: str
    error: str
    turn: int
    receipt: str


def park(approval_ids: Collection[str], report: Prompt) -> JobTransition:
    """Make the job wait until one of these approvals is answered, and `report` that to its origin.

    It is queued again instead if it has nothing to wait for, or has been cancelled.
    """

    def transition(db: sqlite3.Connection, job: Job) -> Job:
        delete_unanswered_except(db, job.id, approval_ids)
        if not approval_ids or has_new_answer(db, job.id) or job.is_cancelled:
            return replace(job, state="queued", owner=None)

        _report_to_origin(db, job, report)
        return replace(job, state="parked", owner=None, due=None)

    return transition


def back_off(error: str, wait_s: float, prompt: Prompt | None) -> JobTransition:
    """Count a failure, and queue the job to be tried again in `wait_s` seconds.

    `prompt` begins the next try. It is None if the failed try never began, and its prompt is still queued.
    """

    def transition(db: sqlite3.Connection, job: Job) -> Job:
        if prompt:
            job = _admit_next_try(db, job, prompt)
        due = hash_chain.now() if job.is_cancelled else _time_from_now(wait_s)
        return replace(job, state="queued", owner=None, due=due, failures=job.failures + 1, error=error)

    return transition


def postpone(wait_s: float) -> JobTransition:
    """Queue the job again for `wait_s` seconds from now, without counting a failure."""

    def transition(_db: sqlite3.Connection, job: Job) -> Job:
        return replace(job, state="queued", owner=None, due=_time_from_now(wait_s))

    return transition


def finish(outcome: JobOutcome, report: Prompt) -> JobTransition:
    """End the job, and `report` that to its origin. Its worker keeps it if the result is to be delivered."""

    def transition(db: sqlite3.Connection, job: Job) -> Job:
        db.execute("DELETE FROM approvals WHERE job = ?", (job.id,))
        _report_to_origin(db, job, report)

        failures = job.failures + 1 if outcome.state == "failed" else job.failures
        job = replace(job, **vars(outcome), failures=failures)
        job = replace(job, owed=job.spec.deliver, delivery_failures=0, delivery_error="")
        if job.owed:
            return replace(job, due=hash_chain.now())
        return replace(job, owner=None, due=None)

    return transition


def mark_delivered(target: str) -> JobTransition:
    """Take `target` off the list of those to whom the job's result is still to be delivered."""

    def transition(_db: sqlite3.Connection, job: Job) -> Job:
        return replace(job, owed=tuple(other for other in job.owed if other != target))

    return transition


def end_deliveries(error: str, wait_s: float | None) -> JobTransition:
    """Release the job after a round of deliveries. `error` is empty if none failed.

    Deliveries that are still owed are tried again in `wait_s` seconds, or are given up if that is None.
    """

    def transition(_db: sqlite3.Connection, job: Job) -> Job:
        if not job.is_finished:  # The user has retried the job meanwhile.
            return replace(job, owner=None)

        due = _time_from_now(wait_s) if job.owed and wait_s is not None else None
        failures = job.delivery_failures + 1 if error else job.delivery_failures
        return replace(job, owner=None, due=due, delivery_failures=failures, delivery_error=error)

    return transition


def cancel(_db: sqlite3.Connection, job: Job) -> Job:
    """Mark the job as cancelled. The worker that has it, or that claims it next, ends its turn."""
    if job.is_finished:
        raise LedgerError(f"The job {job.id} has ended already: it is {job.state}.")

    state = "queued" if job.state == "parked" else job.state
    return replace(job, state=state, is_cancelled=True, due=hash_chain.now())


def retry(prompt: Prompt) -> JobTransition:
    """Start a failed or cancelled job again with `prompt`, or make a waiting try or delivery due now."""

    def transition(db: sqlite3.Connection, job: Job) -> Job:
        now = hash_chain.now()
        if job.state in ("failed", "cancelled"):
            _require_idle_schedule(db, job)
            job = _admit_next_try(db, job, prompt)
            job = replace(job, is_cancelled=False, failures=0, takeovers=0, owed=(), result="", error="")
            return replace(job, state="queued", due=now)

        if job.state == "queued" or job.owed:
            return replace(job, due=min(job.due or now, now), delivery_failures=0)
        raise LedgerError(f"The job {job.id} is {job.state}, so there is nothing to try again.")

    return transition


def _require_idle_schedule(db: sqlite3.Connection, job: Job) -> None:
    """Raise LedgerError if `job` comes from a schedule that has another unfinished job."""
    if not job.source.startswith("schedule:"):
        return

    query = "SELECT id FROM jobs WHERE source = ? AND state IN (?, ?, ?)"
    other = db.execute(query, (job.source, *UNFINISHED)).fetchone()
    if other:
        raise LedgerError(f"The job {other[0]} of the same schedule has not ended. Try again after it.")


def _admit_next_try(db: sqlite3.Connection, job: Job, prompt: Prompt) -> Job:
    """Drop the last try's approvals, queue `prompt`, and return the job with that admission."""
    db.execute("DELETE FROM approvals WHERE job = ?", (job.id,))
    return replace(job, admission=insert_admission(db, job.session, JOB_ADMISSION_OWNER, prompt))


def _report_to_origin(db: sqlite3.Connection, job: Job, report: Prompt) -> None:
    """Queue `report` in the session that started the job, if one did, replacing any unread report."""
    source_kind, _, session_id = job.source.partition(":")
    if source_kind != "session" or not session_exists(db, session_id):
        return

    sender = f"job-{job.id}"
    db.execute("DELETE FROM admissions WHERE session = ? AND owner = ?", (session_id, sender))
    insert_admission(db, session_id, sender, report)


def _time_from_now(wait_s: float) -> str:
    time = datetime.now(UTC) + timedelta(seconds=min(wait_s, _MAX_WAIT_S))
    return time.isoformat(timespec="microseconds")
