import asyncio
from contextlib import AsyncExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from agent.features.schedules.when.next_times import next_time
from agent.features.schedules.when.parser import parse_timing
from agent.host.host import Host
from agent.services.jobs.due_schedules import fire_due_schedules
from agent.services.jobs.specs import build_job_spec
from sessions.ledger.errors import LedgerError
from sessions.stores.jobs import JobStore
from sessions.stores.schedules import ScheduleSpec, ScheduleStore
from tests.rig.machine import query

START = datetime(2027, 1, 13, tzinfo=UTC)


def hours(count):
    return START + timedelta(hours=count)


@pytest.fixture
def store(host):
    return ScheduleStore(host.ledger.database)


@pytest.fixture
def jobs(host):
    return JobStore(host.ledger)


@pytest.fixture
def add(host, store, project):
    async def add(when):
        timing = parse_timing(when, START, {"TZ": "UTC"})
        spec = ScheduleSpec(timing=timing, job=await build_job_spec(host, str(project), "Tidy up."))
        return await store.add(spec, next_time(timing, START))

    return add


async def set_state(jobs, state):
    (job,) = await jobs.where(limit=1)
    await jobs.apply_transition(job.id, lambda _, job: replace(job, state=state))


async def test_missed_runs_collapse_into_one_and_the_rest_keep_their_times(host, add, store, jobs):
    added = await add("every 2 hours")
    await fire_due_schedules(host, hours(1.99))
    assert await jobs.where() == []

    await fire_due_schedules(host, hours(101))
    await set_state(jobs, "done")
    await fire_due_schedules(host, hours(101.5))

    (job,), (schedule,) = await jobs.where(), await store.all()
    assert (job.spec, job.source) == (added.spec.job, f"schedule:{added.id}")
    assert (schedule.due, schedule.progress.runs, schedule.progress.last_job) == (hours(102), 1, job.id)


@pytest.mark.parametrize("ending", ["done", "failed", "cancelled"])
async def test_a_run_never_overlaps_itself(host, add, jobs, ending):
    await add("hourly")
    await fire_due_schedules(host, hours(1))
    for hour, state in enumerate(("queued", "running", "parked"), 2):
        await set_state(jobs, state)
        await fire_due_schedules(host, hours(hour))
        assert len(await jobs.where()) == 1
    await set_state(jobs, ending)
    await fire_due_schedules(host, hours(4.5))
    assert [job.state for job in await jobs.where()] == ["queued", ending]


async def test_a_schedule_goes_on_when_its_jobs_session_is_deleted(host, add, jobs):
    await add("hourly")
    await fire_due_schedules(host, hours(1))
    await host.delete((await jobs.where())[0].session)
    await fire_due_schedules(host, hours(2))
    assert len(await jobs.where()) == 1


async def test_a_single_run_happens_once_however_late(host, add, store, jobs):
    await add("in 1 hour")
    await fire_due_schedules(host, hours(500))
    await set_state(jobs, "done")
    await fire_due_schedules(host, hours(900))
    assert len(await jobs.where()) == 1
    assert [(each.state, each.due) for each in await store.all()] == [("done", None)]


async def test_several_workers_make_one_job_of_each(env, add, jobs):
    added = [await add("hourly") for _ in range(5)]
    async with AsyncExitStack() as stack:
        hosts = [await stack.enter_async_context(Host(env)) for _ in range(4)]
        await asyncio.gather(*(fire_due_schedules(each, hours(1)) for each in hosts))
    assert sorted(job.source for job in await jobs.where()) == sorted(f"schedule:{each.id}" for each in added)


async def test_no_job_is_made_unless_the_schedule_moves_on_with_it(host, home, add, jobs):
    await add("hourly")
    query(home, "CREATE TRIGGER fault BEFORE UPDATE ON schedules BEGIN SELECT raise(ABORT, 'no room'); END")
    with pytest.raises(LedgerError, match="no room"):
        await fire_due_schedules(host, hours(1))
    assert await jobs.where() == []
    assert query(home, "SELECT count(*) FROM sessions") == [(0,)]


@pytest.mark.parametrize(
    ("damage", "error"),
    [
        ("spec = '{'", "damaged"),
        ("progress = x'ff'", "damaged"),
        ("spec = replace(spec, 'calendar', 'lunar')", "newer Talaria"),
        ("spec = replace(spec, 'UTC', 'Mars/Olympus')", "'Mars/Olympus' is unknown"),
        ("spec = replace(spec, '0 * * * *', '77 * * * *')", "Bad minute"),
    ],
)
async def test_a_damaged_schedule_is_paused_and_stops_no_other(host, home, add, store, jobs, damage, error):
    damaged, sound = await add("hourly"), await add("hourly")
    query(home, f"UPDATE schedules SET {damage} WHERE id = ?", damaged.id)
    await fire_due_schedules(host, hours(1))
    assert [job.source for job in await jobs.where()] == [f"schedule:{sound.id}"]
    assert error in (await store.all())[0].progress.error
    assert await store.ready(hours(2)) == []
