"""What the dashboard is told, and what it may decide."""

import json
import re
import threading
import zipfile

import httpx
import pytest
from hatchling.builders.wheel import WheelBuilder
from starlette.applications import Starlette

from acp_server.resident.server import ResidentServer
from sessions.reports.receipts import receipts_of
from sessions.stores.memories import MemoryStore
from sessions.stores.proposals import ProposalStore
from talaria.frontends.serve.dashboard import receipt_reader
from talaria.frontends.serve.dashboard.routes import dashboard_routes, sign_in_page
from tests.rig.jobs import Office
from tests.rig.machine import query
from tests.rig.model_server import Refusal, call, say
from tests.rig.paths import ROOT
from tests.talaria.frontends.serve.dashboard import filling
from tools.process.marks import COMMAND_MARK_VARIABLE


class Api:
    def __init__(self, client):
        self.client = client

    async def get(self, name, **params):
        return (await self.client.get(name, params=params)).raise_for_status().json()

    async def post(self, name, status=200, **body):
        response = await self.client.post(name, json=body)
        assert response.status_code == status, response.text
        return response.json() if status == 200 else response.json()["error"]

    async def provider(self, name="openai"):
        return next(each for each in await self.get("providers") if each["name"] == name)


@pytest.fixture
async def api(host):
    async with ResidentServer(host, "1") as resident:
        transport = httpx.ASGITransport(Starlette(routes=dashboard_routes(host, resident)))
        async with httpx.AsyncClient(transport=transport, base_url="http://test/dashboard/api/") as client:
            yield Api(client)


def test_the_sign_in_page_runs_only_its_own_script_and_cannot_be_framed():
    page, other = sign_in_page(), sign_in_page()
    policy = page.headers["content-security-policy"]
    (nonce,) = set(re.findall(r"nonce-([\w-]+)", policy))
    assert re.findall(r"<(?:script|style)(.*?)>", page.body.decode()) == [f' nonce="{nonce}"'] * 2
    assert nonce not in other.headers["content-security-policy"]
    assert {"default-src 'none'", "frame-ancestors 'none'", "img-src data:"} <= set(policy.split("; "))


@pytest.mark.thorough
def test_a_wheel_holds_the_whole_dashboard_and_its_licences(tmp_path):
    root = ROOT
    (wheel,) = WheelBuilder(str(root)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        for name in ("sign_in.html", "static/app.js", "static/app.css", "static/THIRD-PARTY.txt"):
            path = f"talaria/frontends/serve/dashboard/{name}"
            assert archive.read(path) == (root / path).read_bytes()


async def test_an_empty_ledger_gives_empty_lists(api):
    for name in ("sessions", "approvals", "receipts", "proposals", "jobs", "schedules", "inbox"):
        assert await api.get(name) == []
    assert await api.get("waiting") == {"approvals": 0, "proposals": 0}
    assert (await api.get("usage"))["total"]["cost_usd"] is None


@pytest.mark.parametrize(
    ("address", "status", "cause"),
    [
        ("sessions?limit=0", 400, "limit: "),
        ("sessions?word=a", 400, "word: "),
        ("session?id=nope", 404, "Session not found: nope"),
        ("verdict", 400, "id: "),
        ("usage?zone=Nowhere/Land", 400, "not a known time zone"),
        ("usage?zone=", 400, "not a known time zone"),
        ("usage?zone=../../etc/passwd", 400, "not a known time zone"),
        ("usage?zone=%00", 400, "not a known time zone"),
        ("usage?zone=Europe", 400, "not a known time zone"),
        ("receipts?session=%00%ff", 404, "Session not found"),
        ("receipt?id=&turn=99999999999999999999", 404, "Session not found"),
        ("payload?id=nope", 409, "nope"),
    ],
)
async def test_a_bad_request_is_told_its_cause(api, address, status, cause):
    response = await api.client.get(address)
    assert (response.status_code, cause in response.json()["error"]) == (status, True)


async def test_a_bad_body_is_told_its_cause(api):
    assert "Invalid JSON" in (await api.client.post("approvals", content=b"{")).json()["error"]
    assert "choice: " in await api.post("approvals", 400, id="a", choice="yes")
    assert "longer than" in await api.post("approvals", 400, id="a", choice="reject", reason="x" * 200_000)
    assert "No proposal" in await api.post("proposals", 400, id="p", decision="approved")
    assert "no provider" in await api.post("providers", 400, id="nope")


async def test_sessions_are_listed_and_searched(api, agent, project):
    await agent.prompt("Why is the total off?", say("A float is rounded twice."))
    assert [each["id"] for each in await api.get("sessions")] == [agent.session.id]
    assert "rounded twice" in (await api.get("sessions", words="rounded"))[0]["excerpt"]
    assert await api.get("sessions", words='absent "(') == []
    assert (await api.get("folders"))[0] == str(project)


async def test_verifying_reads_the_ledger_afresh(api, agent, home):
    await agent.prompt("first", say("One."))
    await agent.prompt("second", say("Two."))
    assert [each["prompts"] for each in await api.get("receipts")] == [["second"], ["first"]]
    assert "Receipt for turn 2" in await api.get("receipt", id=agent.session.id, turn=2)
    assert (await api.get("verdict", id=agent.session.id))["intact"]

    query(home, "UPDATE entries SET body = replace(body, 'One.', 'Uno.')")
    verdict = await api.get("verdict", id=agent.session.id)
    assert (verdict["intact"], "altered" in verdict["fault"].values()) == (False, True)


@pytest.mark.thorough
async def test_the_figures_are_those_of_the_stats_command(api, configure, start, cli):
    configure(filling.PRICED)
    agent = await start()
    await agent.prompt("read", call("read_file", path="absent"), say("It is not there."))
    report = await api.get("usage", days=7, zone="Pacific/Kiritimati")
    assert report["by"] == json.loads(cli("stats", "--json").stdout)
    assert (len(report["days"]), sum(day["turns"] for day in report["days"])) == (7, 1)
    assert (report["total"]["cost_usd"], report["total"]["failed"]) == (pytest.approx(0.12), 1)


async def test_only_sessions_that_have_grown_are_read_again(api, host, start, monkeypatch):
    async def turns():
        await api.get("providers")
        return (await api.get("usage"))["total"]["turns"], len(await api.get("receipts"))

    def fold(session, stored):
        read.add(session)
        assert threading.current_thread().name.startswith("asyncio")  # neither the loop's nor the ledger's
        return receipts_of(session, stored)

    read, old, new = set(), await start(), await start()
    for agent in (old, new):
        await agent.prompt("first", say("One."))
    assert await turns() == (2, 2)
    monkeypatch.setattr(receipt_reader, "receipts_of", fold)
    await new.prompt("second", say("Two."))
    assert (await turns(), read) == ((3, 3), {new.session.id})
    await host.delete(new.session.id)
    assert await turns() == (1, 1)


async def test_a_damaged_session_is_named_and_hides_no_other(api, start, home):
    agents = [await start() for _ in range(3)]
    for agent in agents:
        await agent.prompt("first", say("One."))
    damaged, mistimed, _ = (agent.session.id for agent in agents)
    query(home, "UPDATE entries SET body = '{' WHERE session = ?", damaged)
    query(home, "UPDATE entries SET time = 'never' WHERE session = ?", mistimed)
    usage = await api.get("usage")
    assert (usage["total"]["turns"], usage["unreadable"]) == (1, [damaged])
    assert [each["session"] for each in await api.get("receipts") if "is_unreadable" in each] == [damaged]
    assert [(await api.get("verdict", id=each.session.id))["intact"] for each in agents] == [
        False,
        False,
        True,
    ]


async def test_a_parked_job_is_answered_once_and_goes_on(api, host, project, model):
    job = await filling.park_job(host, project, model)
    (asked,) = await api.get("approvals")
    assert (asked["job"], asked["card"]["diffs"][0]["path"]) == (job.id, str(project / "NOTES.md"))
    assert "no longer waits" in await api.post("approvals", 409, id=asked["id"][:4], choice="once")

    await api.post("approvals", id=asked["id"], choice="once")
    assert "no longer waits" in await api.post("approvals", 409, id=asked["id"], choice="reject")
    model.play(say("Written."))
    office = Office(host, project)
    await office.work(job)
    assert [each["state"] for each in await api.get("jobs")] == ["done"]
    assert (await office.receipts(job))[0].calls()[0].approval.by == "user in the dashboard"


async def test_proposals_are_shown_as_diffs_and_decided_once(api, host, project, home):
    memory, skill = await filling.propose_memory(host, project), await filling.propose_skill(host, home)
    first, second = [each["changes"][0] for each in await api.get("proposals")]
    assert (first["diff"], second["name"]) == (f"+ {memory.new}", "SKILL.md (changed)")
    assert "\n+2. Update CHANGELOG.md." in second["diff"]

    for proposal in (memory, skill):
        await api.post("proposals", id=proposal.id, decision="approved")
        await api.post("proposals", 409, id=proposal.id, decision="rejected")
        assert (
            await ProposalStore(host.ledger.database).get(proposal.id)
        ).decided_by == "user in the dashboard"
    assert [fact.text for fact in await MemoryStore(host.ledger.database).facts(None)] == [memory.new]
    assert (home / "skills/release/SKILL.md").read_text() == filling.BETTER_SKILL


async def test_a_skill_that_was_edited_meanwhile_is_kept(api, host, home):
    proposal = await filling.propose_skill(host, home)
    (home / "skills/release/SKILL.md").write_text("Mine")
    assert "has changed since" in await api.post("proposals", 409, id=proposal.id, decision="approved")
    assert (home / "skills/release/SKILL.md").read_text() == "Mine"


async def test_a_server_that_the_agent_started_decides_nothing(api, host, project, home, model, env):
    await filling.park_job(host, project, model)
    proposals = [await filling.propose_memory(host, project), await filling.propose_skill(host, home)]
    env[COMMAND_MARK_VARIABLE] = "1"
    for proposal in proposals:
        assert "Only the user" in await api.post("proposals", 409, id=proposal.id, decision="approved")
    (asked,) = await api.get("approvals")
    assert "Only the user" in await api.post("approvals", 409, id=asked["id"], choice="once")


async def test_a_payload_is_given_as_it_came(api, host):
    item = await filling.receive(host, "push", {"id": 2**63 + 1})
    assert [each["event"] for each in await api.get("inbox")] == ["push"]
    assert str(2**63 + 1) in await api.get("payload", id=item.id)


async def test_a_provider_has_a_status_only_on_evidence(api, agent, model, env):
    env["OPENAI_API_KEY"] = "sk-not-to-be-shown"
    before = await api.provider()
    assert (before["credential"], before["latest"], model.bodies) == ("present", None, [])
    assert (await api.provider("anthropic"))["credential"] == "missing"

    await agent.prompt("hello", say("Hello."))
    assert (await api.provider())["latest"]["outcome"] == "answered"
    await agent.prompt("again", Refusal(402, "Out of credit"))
    latest = (await api.provider())["latest"]
    assert (latest["outcome"], "Out of credit" in latest["detail"]) == ("failed", True)

    for reply, outcome in ((call("ping"), "answered"), (say("No."), "warning"), (Refusal(401), "failed")):
        model.play(reply)
        await api.post("providers", id="openai")
        latest = (await api.provider())["latest"]
        assert (latest["source"], latest["outcome"]) == ("check", outcome)
    assert "sk-not" not in json.dumps(await api.get("providers"))
