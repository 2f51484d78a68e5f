"""Schedules: a job to be made at set times. Their shapes are a file format, like an entry's."""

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
    kind: Literal["once"] = "once"
    at: str  # with its offset


class Interval(StoredModel):
    """Of time that passes, whatever the clocks say."""

    kind: Literal["interval"] = "interval"
    seconds: int = Field(gt=0)
    start: str  # of the first interval, with its offset


class Calendar(StoredModel):
    """The local times that any of `crons` matches, in one `period` of every `stride`."""

    kind: Literal["calendar"] = "calendar"
    crons: tuple[str, ...]
    stride: int = Field(default=1, gt=0)
    period: Period = "day"
    start: str = ""  # a local date in a period that counts, if not all do


TimingRule = Once | Interval | Calendar


class Timing(StoredModel):
    """The phrase is never read again, so a later release cannot take it to mean something else."""

    phrase: str
    meaning: str
    zone: str  # its IANA name
    rule: TimingRule = Field(discriminator="kind")


class ScheduleSpec(StoredModel):
    timing: Timing
    job: JobSpec


class ScheduleProgress(StoredModel):
    runs: int = 0
    last_run: str | None = None
    last_job: str | None = None
    error: str = ""  # why it was paused, if the user did not do that


@dataclass(frozen=True)
class Schedule:
    id: str
    spec: ScheduleSpec | None  # None: it is damaged
    created: str
    state: State
    due: datetime | None
    progress: ScheduleProgress


# The first time after the given one, if there is one. Raises ValueError.
NextTime = Callable[[Timing, datetime], datetime | None]

_DAMAGED = "It is damaged, or was made by a newer Talaria. Upgrade, or remove it and add it again."
_SELECT = "SELECT id, spec, created, state, due, progress FROM schedules"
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
        added = Schedule(
            f"s{secrets.token_hex(4)}", spec, hash_chain.now(), "active", due, ScheduleProgress()
        )
        row = (added.id, hash_chain.to_json(spec), added.created, *_changing(added))
        query = "INSERT INTO schedules (id, spec, created, state, due, progress) VALUES (?, ?, ?, ?, ?, ?)"
        await self._database.write(lambda db: db.execute(query, row).close())
        return added

    async def all(self) -> list[Schedule]:
        """Oldest first."""
        query = f"{_SELECT} ORDER BY rowid"
        return await self._database.read(lambda db: list(map(_schedule, db.execute(query))))

    async def change(self, schedule_id: str, change: Callable[[Schedule], Schedule]) -> Schedule:
        """Store what `change` makes of the schedule as it is now, in one transaction."""

        def transaction(db: sqlite3.Connection) -> Schedule:
            if row := db.execute(f"{_SELECT} WHERE id = ?", (schedule_id,)).fetchone():
                return _store(db, change(_schedule(row)))
            raise UnknownScheduleError(schedule_id)

        return await self._database.write(transaction)

    async def remove(self, schedule_id: str) -> None:
        """Its jobs stay."""
        query = "DELETE FROM schedules WHERE id = ?"
        await self._database.write(lambda db: db.execute(query, (schedule_id,)).close())

    async def ready(self, now: datetime) -> list[str]:
        """Those that are due and have no unfinished job. This takes no write lock."""
        query = f"SELECT id FROM schedules WHERE {_IS_READY} ORDER BY due"
        return await self._database.read(lambda db: [row[0] for row in db.execute(query, (_stamp(now),))])

    async def fire(self, schedule_id: str, now: datetime, next_time: NextTime) -> Schedule | None:
        """Make its job and move it on, unless it is no longer ready. One that cannot go on is paused."""

        def transaction(db: sqlite3.Connection) -> Schedule | None:
            query = f"{_SELECT} WHERE id = ? AND {_IS_READY}"
            row = db.execute(query, (schedule_id, _stamp(now))).fetchone()
            return _store(db, _fired(db, _schedule(row), now, next_time)) if row else None

        return await self._database.write(transaction)


def job_source(schedule_id: str) -> str:
    """As its jobs name it."""
    return f"schedule:{schedule_id}"


def _fired(db: sqlite3.Connection, schedule: Schedule, now: datetime, next_time: NextTime) -> Schedule:
    if schedule.spec is None:
        return schedule
    try:
        due = next_time(schedule.spec.timing, now)
    except ValueError as error:
        progress = schedule.progress.model_copy(update={"error": str(error)})
        return replace(schedule, state="paused", due=None, progress=progress)
    job = insert_job(db, schedule.spec.job, job_source(schedule.id))
    progress = ScheduleProgress(runs=schedule.progress.runs + 1, last_run=_stamp(now), last_job=job.id)
    return replace(schedule, state="active" if due else "done", due=due, progress=progress)


def _stamp(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="microseconds")


def _changing(schedule: Schedule) -> tuple[str, str | None, str]:
    return (
        schedule.state,
        _stamp(schedule.due) if schedule.due else None,
        hash_chain.to_json(schedule.progress),
    )


def _store(db: sqlite3.Connection, schedule: Schedule) -> Schedule:
    query = "UPDATE schedules SET state = ?, due = ?, progress = ? WHERE id = ?"
    db.execute(query, (*_changing(schedule), schedule.id))
    return schedule


def _schedule(row: tuple[Any, ...]) -> Schedule:
    schedule_id, spec, created, state, due, progress = row
    try:
        if state not in get_args(State):
            raise ValueError(state)
        return Schedule(
            schedule_id,
            ScheduleSpec.model_validate_json(spec),
            created,
            state,
            datetime.fromisoformat(due) if due else None,
            ScheduleProgress.model_validate_json(progress),
        )
    except (ValueError, TypeError):
        return Schedule(schedule_id, None, created, "paused", None, ScheduleProgress(error=_DAMAGED))
