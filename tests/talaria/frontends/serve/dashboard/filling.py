"""Puts in a ledger what the dashboard shows."""

from datetime import UTC, datetime, timedelta
from unittest.mock import patch

from agent.features.schedules.when.next_times import next_time
from agent.features.schedules.when.parser import parse_timing
from agent.features.skills.revision import Revision
from agent.services.jobs.specs import build_job_spec
from sessions.ledger import hash_chain
from sessions.stores.inbox import InboxContent, InboxStore
from sessions.stores.memories import project_scope
from sessions.stores.proposals import ProposalStore
from sessions.stores.schedules import ScheduleSpec, ScheduleStore
from tests.rig.jobs import Office
from tests.rig.model_server import Refusal, call, say

SKILL = "---\nname: release\ndescription: Cut a release\n---\n\n1. Run the tests.\n2. Tag the commit.\n"
BETTER_SKILL = SKILL.replace("2. Tag", "2. Update CHANGELOG.md.\n3. Tag")
FIX = "The total was rounded **twice**, in `prices.py:7`:\n\n```py\nreturn round(sum(prices), 2)\n```\n"
PRICED = 'find_local_servers = false\n[model_facts."openai/mock"]\ninput_usd = 300\noutput_usd = 1500\n'


async def propose_memory(host, project, text="Prices are kept in whole cents, never as floats."):
    return await ProposalStore(host.ledger.database).add(
        "memory", project_scope(str(project)), "", None, text, None
    )


async def propose_skill(host, home):
    (folder := home / "skills" / "release").mkdir(parents=True)
    (folder / "SKILL.md").write_text(SKILL)
    revision = Revision("release", folder, {"SKILL.md": SKILL}, {"SKILL.md": BETTER_SKILL})
    return await ProposalStore(host.ledger.database).add("skill", *revision.as_stored(), None)


async def park_job(host, project, model, task="Write the release notes", content="# 1.4\n\nRounds totals.\n"):
    office = Office(host, project)
    model.play(call("write_file", path="NOTES.md", content=content))
    job = await office.work(await office.add(task, mode="ask"))
    assert job.state == "parked"
    return job


async def add_schedule(host, project, task="Check for outdated dependencies"):
    timing = parse_timing("every weekday at 9am", now := datetime.now(UTC), host.environ, "Europe/Berlin")
    spec = ScheduleSpec(timing=timing, job=await build_job_spec(host, str(project), task))
    return await ScheduleStore(host.ledger.database).add(spec, next_time(timing, now))


async def receive(host, event, payload):
    content = InboxContent(event=event, payload=payload)
    return await InboxStore(host.ledger).add("github", [event], content, per_minute=100, keep=100)


async def work_for_weeks(host, start, project, home, model):
    """Gives the latest session."""
    tasks = ("Add a discount for members", "Explain the tax rules", "Rename total to subtotal")
    for days in (24, 20, 16, 13, 8, 6, 1):
        with patch.object(
            hash_chain, "now", lambda days=days: (datetime.now(UTC) - timedelta(days)).isoformat()
        ):
            agent = await start()
            for turn in range(days % 3 + 1):
                reading = call("read_file", path="prices.py" if (days + turn) % 4 else "tax.py")
                ending = say("It is done.") if (days + turn) % 7 else Refusal(402, "Out of credit")
                await agent.prompt(tasks[(days + turn) % 3], reading, ending)
    office = Office(host, project)
    model.play(say("All **12** dependencies are current."), Refusal(402, "Out of credit"))
    for task in ("Check for outdated dependencies", "Summarise yesterday's commits"):
        await office.work(await office.add(task))
    await park_job(host, project, model)
    agent = await start("ask")
    steps = [call("read_file", path="prices.py"), call("write_file", path="cents.py", content="CENT = 1\n")]
    await agent.prompt("Why is the total off by a cent?", *steps, say(FIX), say("I ran no tests."))
    await propose_memory(host, project)
    await propose_skill(host, home)
    await add_schedule(host, project)
    await receive(host, "issues", {"action": "opened", "issue": {"title": "Totals are a cent off"}})
    return agent.session.id
