import json
from datetime import datetime, timedelta

import pytest

from agent.features.schedules import proposal
from agent.transcript.frontend import ApprovalDecision
from sessions.stores.schedules import ScheduleStore
from tests.rig.model_server import call, say

DAILY = {"when": "every weekday at 9am Europe/Berlin", "prompt": "Run the tests.\nReport failures."}


class Tomorrow(datetime):
    @classmethod
    def now(cls, zone):
        return datetime.now(zone) + timedelta(days=1)


@pytest.fixture
def stored(host):
    return ScheduleStore(host.ledger.database).all


@pytest.mark.parametrize("mode", ["ask", "auto", "full"])
async def test_each_proposal_asks_and_gets_the_sessions_own_rights(mode, start, stored, project):
    agent = await start(mode, tool_switches=("-web",))
    agent.user.choices = [
        "always",
        "reject",
        ApprovalDecision("unavailable", "nobody", "there is no terminal"),
    ]
    told = [await agent.use("propose_schedule", **DAILY) for _ in range(3)]

    (schedule,) = await stored()
    assert schedule.id in told[0]
    assert schedule.spec.job.options == agent.session.options
    assert [approval.always for approval in agent.user.approvals] == [""] * 3
    assert agent.user.approvals[0].card.code.splitlines() == [
        "When: At 09:00 on Monday through Friday (Europe/Berlin)",
        f"Folder: {project}",
        f"Mode: {mode}",
        "Model: openai/mock",
        "Prompt:",
        "Run the tests.",
        "Report failures.",
    ]


async def test_plan_mode_refuses_it(start, stored):
    agent = await start("plan")
    assert "Refused. Plan mode" in await agent.use("propose_schedule", **DAILY)
    assert (agent.user.approvals, await stored()) == ([], [])


@pytest.mark.parametrize(("before", "after"), [("full", "ask"), ("ask", "full")])
async def test_a_change_of_mode_while_it_asks_never_adds_rights(start, stored, before, after):
    agent = await start(before)

    async def change_and_allow():
        await agent.session.configure(mode=after)
        return "once"

    agent.user.choices = [change_and_allow]
    await agent.use("propose_schedule", **DAILY)
    assert [each.spec.job.options.mode for each in await stored()] == ["ask"]


async def test_a_time_that_passes_while_it_asks_is_not_scheduled(agent, stored, monkeypatch):
    async def allow_late():
        monkeypatch.setattr(proposal, "datetime", Tomorrow)
        return "once"

    agent.user.choices = [allow_late]
    assert "passed while it waited" in await agent.use("propose_schedule", when="in 2 hours", prompt="Go.")
    assert await stored() == []


async def test_a_faulty_proposal_goes_back_to_the_model_unasked(agent, stored):
    for fault, reason in (
        ({"when": "every day at 9"}, '"9am" or "9pm"'),
        ({"prompt": " "}, "Say what the job is to do"),
        ({"prompt": "/crew review all"}, "slash command"),
        ({"skills": ["missing"]}, "no skill 'missing'"),
        ({"mode": "full"}, "Bad arguments"),
    ):
        assert reason in await agent.use("propose_schedule", **DAILY | fault)
    assert (agent.user.approvals, await stored()) == ([], [])


async def test_it_is_loaded_on_demand(agent, model):
    assert "Loaded: propose_schedule" in await agent.use("find_tools", query="schedules")
    assert "propose_schedule" not in json.dumps(model.requests[0])
    assert "propose_schedule" in json.dumps(model.requests[1]["tools"])


async def test_a_subagent_does_not_have_it(agent, model, stored):
    delegate, propose = call("delegate", tasks=[{"goal": "Plan."}]), call("propose_schedule", **DAILY)
    await agent.prompt("go", delegate, propose, say("I cannot."), say("done"))
    assert "There is no tool 'propose_schedule'" in model.requests[2]["messages"][-1]["content"]
    assert await stored() == []


@pytest.mark.thorough
def test_a_job_that_proposes_one_parks_and_gets_the_time_that_was_shown(cli, model):
    model.play(call("propose_schedule", when="in 2 hours", prompt="Look again."), say("done"))
    job = cli("jobs", "add", "--mode", "full", "Plan.").stdout.strip()
    cli("jobs", "run-due")
    shown = cli("approvals", "list").stdout
    assert cli("schedules", "list", "--json").stdout == "[]\n"

    assert cli("approvals", "allow", job).returncode == 0
    cli("jobs", "run-due")

    (schedule,) = json.loads(cli("schedules", "list", "--json").stdout)
    assert f"When: {schedule['meaning']}" in shown
