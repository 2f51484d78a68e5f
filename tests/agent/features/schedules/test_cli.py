import json
from datetime import UTC, datetime, timedelta

import pytest

from agent.base.errors import AgentError
from agent.services.jobs.due_schedules import fire_due_schedules
from sessions.stores.jobs import JobStore
from sessions.stores.schedules import ScheduleStore
from talaria.cli.schedules import commands
from tests.rig.machine import query
from tests.rig.model_server import say

LONG_AGO = "2020-01-01T00:00:00.000000+00:00"


@pytest.fixture
def add(host, project, capsys):
    async def add(when, task="Tidy up."):
        await commands.add(host, when, "UTC", task, project, {}, as_json=False)
        return capsys.readouterr().out.strip()

    return add


@pytest.mark.thorough
def test_preview_prints_five_local_times_and_nothing_else(cli, env):
    env["TZ"] = "Asia/Kolkata"
    done = cli("schedules", "preview", "every weekday at 9am")
    times = list(map(datetime.fromisoformat, done.stdout.splitlines()))
    assert [line[10:] for line in done.stdout.splitlines()] == ["T09:00:00+05:30"] * 5
    assert {time.weekday() for time in times} == set(range(5))
    assert times[0] > datetime.now(UTC)
    assert done.stderr == "At 09:00 on Monday through Friday (Asia/Kolkata)\n"


async def test_a_paused_schedule_makes_no_job_and_does_not_catch_up(host, home, add):
    schedule = await add("every hour")
    query(home, "UPDATE schedules SET due = ?", LONG_AGO)
    await commands.pause(host, [schedule[:4].upper()], as_json=False)
    await fire_due_schedules(host)
    await commands.resume(host, [schedule], as_json=False)
    await fire_due_schedules(host)
    assert await JobStore(host.ledger).where() == []
    await fire_due_schedules(host, datetime.now(UTC) + timedelta(hours=1))
    assert len(await JobStore(host.ledger).where()) == 1


async def test_a_single_run_that_is_over_cannot_be_resumed(host, add):
    schedule = await add("in 1 hour")
    await fire_due_schedules(host, datetime.now(UTC) + timedelta(hours=1))
    await commands.pause(host, [schedule], as_json=False)
    with pytest.raises(AgentError, match="has had its only run"):
        await commands.resume(host, [schedule], as_json=False)


async def test_a_damaged_schedule_is_listed_and_can_be_removed(host, home, add, capsys):
    damaged, sound = await add("daily"), await add("daily", "Say \x1b[2J.")
    query(home, "UPDATE schedules SET spec = '' WHERE id = ?", damaged)
    await commands.list_schedules(host, as_json=False)
    listed = capsys.readouterr().out
    assert f"{damaged}  paused\n    It is damaged" in listed
    assert f"{sound}  active  At 00:00 every day (UTC)\n    Say \\x1b[2J." in listed
    await commands.remove(host, [damaged], as_json=False)
    assert [each.id for each in await ScheduleStore(host.ledger.database).all()] == [sound]


async def test_the_agent_cannot_start_a_schedule_with_a_command(host, add, env):
    schedule = await add("daily")
    env["TALARIA_COMMAND"] = "1"
    for attempt in (add("daily"), commands.resume(host, [schedule], as_json=False)):
        with pytest.raises(AgentError, match="Only the user"):
            await attempt


@pytest.mark.thorough
def test_bad_usage_stores_nothing(cli):
    for arguments, reason in (
        (("preview", "at", "9"), "ambiguous"),
        (("add", "tomorrow", "at", "9am", "Go."), "extra argument"),
        (("add", "daily", "Go.", "--tz", "Mars"), "time zone"),
        (("add", "daily", "Go.", "--skill", "missing"), "no skill"),
    ):
        done = cli("schedules", *arguments)
        assert (done.returncode, done.stdout) == (2, "")
        assert reason in done.stderr
    assert cli("schedules", "list", "--json").stdout == "[]\n"


@pytest.mark.thorough
def test_a_schedule_runs_with_its_skill_and_delivers(cli, home, project, model):
    (skill := home / "skills" / "haiku").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: haiku\ndescription: Poems\n---\nUse three short lines.")
    options = ("--tz", "asia/tokyo", "--mode", "auto", "--skill", "Haiku", "--deliver", "out.md", "--json")
    added = json.loads(
        cli("schedules", "add", "daily at 7am", "-", *options, stdin="\ufeffReport.\r\n").stdout
    )
    assert (added["zone"], added["next"][10:]) == ("Asia/Tokyo", "T07:00:00+09:00")
    assert (added["prompt"], added["mode"], added["cwd"]) == ("Report.", "auto", str(project))
    query(home, "UPDATE schedules SET due = ?", LONG_AGO)

    model.play(say("All is well."))
    assert cli("jobs", "run-due").returncode == 0

    assert (project / "out.md").read_text() == "All is well.\n"
    assert "Use three short lines." in json.dumps(model.requests)
    assert [each["runs"] for each in json.loads(cli("schedules", "list", "--json").stdout)] == [1]
