"""Stores schedules, each of which creates a job at set times. Its models are a file format, like entries."""

import secrets
import sqlite3
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Literal, get_args

from pydantic import Field

from sessions.ledger import hash_chain
from sessions.ledger.database import Database
from sessions.ledger.errors import LedgerError
from sessions.ledger.values import StoredModel
from sessions.stores.jobs import UNFINISHED, JobSpec, insert_job

State = Literal["active", "paused", "done"]
Period = Literal["day", "week", "month"]


class Once(StoredModel):
    """A rule that fires at one time."""

    kind: Literal["once"] = "once"
    at: str  # This is an ISO time with its UTC offset.


class Interval(StoredModel):
    """A rule that fires each time that `seconds` have passed, whatever daylight saving does to the clocks."""

    kind: Literal["interval"] = "interval"
    seconds: int = Field(gt=0)
    start: str  # The first interval begins at this ISO time, which has its UTC offset.


class Calendar(StoredModel):
    """A rule that fires at the local times that any of `crons` matches, in one `period` of every `stride`."""

    kind: Literal["calendar"] = "calendar"
    crons: tuple[str, ...]
    stride: int = Field(default=1, gt=0)
    period: Period = "day"
    start: str = ""  # If `stride` skips periods, this is a local date in one that is not skipped.


TimingRule = Once | Interval | Calendar


class Timing(StoredModel):
    """When a schedule fires: what the user wrote, that restated in full, and the rule that it was parsed to.

    The phrase is never parsed again, so a later release cannot take it to mean something else.
    """

    phrase: str
    meaning: str
    zone: str  # This is the time zone's IANA name.
    rule: TimingRule = Field(discriminator="kind")


class ScheduleSpec(StoredModel):
    timing: Timing
    job: JobSpec


class ScheduleProgress(StoredModel):
    runs: int = 0
    last_run: str | None = None
    last_job: str | None = None
    error: str = ""  # This says why the schedule was paused, unless the user paused it.


@dataclass(frozen=True)
class Schedule:
    id: str
    spec: ScheduleSpec | None  # None means that the stored schedule is damaged.
    created: str
    state: State
    due: datetime | None
    progress: ScheduleProgress


# This returns the first time after the given one at which to fire, or None. It may raise ValueError.
NextTime = Callable[[Timing, datetime], datetime | None]

_DAMAGED = "It is damaged, or was made by a newer Talaria. Upgrade, or remove it and add it again."
_SELECT_SCHEDULES = "SELECT id, spec, created, state, due, progress FROM schedules"
_IS_READY = f"""state = 'active' AND due <= ? AND NOT EXISTS (
    SELECT 1 FROM jobs WHERE source = 'schedule:' || schedules.id AND jobs.state IN {UNFINISHED}
)"""


class UnknownScheduleError(LedgerError):
    def __init__(self, schedule_id: str) -> None:
        super().__init__(
            f"Schedule not found: {schedule_id[:100]!r}. `talaria schedules list` shows the stored ones."
        )


class ScheduleStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, spec: ScheduleSpec, due: datetime) -> Schedule:
        """Store an active schedule that first fires at `due`."""
        schedule_id = f"s{secrets.token_hex(4)}"
        schedule = Schedule(schedule_id, spec, hash_chain.now(), "active", due, ScheduleProgress())
        row = (schedule_id, hash_chain.to_json(spec), schedule.created, *_mutable_columns(schedule))
        statement = (
            "INSERT INTO schedules (id, spec, created, state, due, progress) VALUES (?, ?, ?, ?, ?, ?)"
        )
        await self._database.execute(statement, row)
        return schedule

    async def all(self) -> list[Schedule]:
        """List every schedule, oldest first."""
        rows = await self._database.fetch_all(f"{_SELECT_SCHEDULES} ORDER BY rowid")
        return [_parse_schedule(row) for row in rows]

    async def change(self, schedule_id: str, change: Callable[[Schedule], Schedule]) -> Schedule:
        """Store and return what `change` makes of the schedule as it is now, in one transaction."""

        def transaction(db: sqlite3.Connection) -> Schedule:
            row = db.execute(f"{_SELECT_SCHEDULES} WHERE id = ?", (schedule_id,)).fetchone()
            if row is None:
                raise UnknownScheduleError(schedule_id)
            return _update_schedule(db, change(_parse_schedule(row)))

        return await self._database.write(transaction)

    async def remove(self, schedule_id: str) -> None:
        """Delete the schedule. The jobs that it has created stay."""
        await self._database.execute("DELETE FROM schedules WHERE id = ?", (schedule_id,))

    async def ready(self, now: datetime) -> list[str]:
        """List the ids of the schedules that are due and have no unfinished job. This takes no write lock."""
        query = f"SELECT id FROM schedules WHERE {_IS_READY} ORDER BY due"
        return await self._database.read(
            lambda db: [row[0] for row in db.execute(query, (_to_utc_text(now),))]
        )

    async def fire(self, schedule_id: str, now: datetime, next_time: NextTime) -> Schedule | None:
        """Create the schedule's job, and set when it is next due. Return None if it is no longer ready."""

        def transaction(db: sqlite3.Connection) -> Schedule | None:
            query = f"{_SELECT_SCHEDULES} WHERE id = ? AND {_IS_READY}"
            row = db.execute(query, (schedule_id, _to_utc_text(now))).fetchone()
            if row is None:
                return None

            advanced = _create_job_and_advance(db, _parse_schedule(row), now, next_time)
            return _update_schedule(db, advanced)

        return await self._database.write(transaction)


def job_source(schedule_id: str) -> str:
    """Return the `source` that the jobs of this schedule have."""
    return f"schedule:{schedule_id}"


def _create_job_and_advance(
    db: sqlite3.Connection, schedule: Schedule, now: datetime, next_time: NextTime
) -> Schedule:
    """Insert the schedule's job, and return the schedule with its next time.

    A schedule that is damaged, or whose next time cannot be worked out, is returned paused and gets no job.
    """
    if schedule.spec is None:
        return schedule

    try:
        due = next_time(schedule.spec.timing, now)
    except ValueError as error:
        progress = schedule.progress.model_copy(update={"error": str(error)})
        return replace(schedule, state="paused", due=None, progress=progress)

    job = insert_job(db, schedule.spec.job, job_source(schedule.id))
    progress = ScheduleProgress(runs=schedule.progress.runs + 1, last_run=_to_utc_text(now), last_job=job.id)
    return replace(schedule, state="active" if due else "done", due=due, progress=progress)


def _to_utc_text(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="microseconds")


def _mutable_columns(schedule: Schedule) -> tuple[str, str | None, str]:
    """Return the values for the `state`, `due` and `progress` columns."""
    due = _to_utc_text(schedule.due) if schedule.due else None
    return schedule.state, due, hash_chain.to_json(schedule.progress)


def _update_schedule(db: sqlite3.Connection, schedule: Schedule) -> Schedule:
    statement = "UPDATE schedules SET state = ?, due = ?, progress = ? WHERE id = ?"
    db.execute(statement, (*_mutable_columns(schedule), schedule.id))
    return schedule


def _parse_schedule(row: tuple[Any, ...]) -> Schedule:
    """Build a Schedule from its row. A damaged row gives a paused schedule that has no spec."""
    schedule_id, spec_json, created, state, due_text, progress_json = row
    try:
        if state not in get_args(State):
            raise ValueError(state)
        spec = ScheduleSpec.model_validate_json(spec_json)
        due = datetime.fromisoformat(due_text) if due_text else None
        progress = ScheduleProgress.model_validate_json(progress_json)
    except (ValueError, TypeError):
        return Schedule(schedule_id, None, created, "paused", None, ScheduleProgress(error=_DAMAGED))
    return Schedule(schedule_id, spec, created, state, due, progress)
