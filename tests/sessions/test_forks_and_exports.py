"""Copies of a session keep what its entries refer to."""

import json
import re
from pathlib import Path

import pytest

from agent.host.host import Host
from agent.services.queries.receipts import verify_session
from sessions.reports.export import read_export
from talaria.cli.sessions.export import export, import_from_file
from tests.rig.host import Driver, User
from tests.rig.machine import environment, query
from tests.rig.scripted_subagents import cast, delegates, does


async def fork_of(host, model, session_id):
    user = User()
    return Driver(await host.fork(user.make_frontend, session_id), user, model)


async def long_output_of(agent):
    return Path(re.search(r"all of it is in (.*)\]", await agent.run("seq 30000"))[1])


def sessions_in(home):
    return query(home, "SELECT count(*) FROM sessions")[0][0]


@pytest.fixture
async def delegator(agent, model):
    """A session with a subagent, which has one too."""
    cast(model, lead=[delegates("aide")], aide=[delegates("deep")], deep=[does("read_file", path=".")])
    await agent.prompt("lead")
    return agent.session.id


@pytest.fixture
async def exported(delegator, host, tmp_path):
    await export(host, delegator, tmp_path / "export.json", as_json=True)
    return json.loads((tmp_path / "export.json").read_text())


@pytest.fixture
async def elsewhere(tmp_path):
    async with Host(environment(tmp_path / "elsewhere")) as host:
        yield host


async def imported(host, document, tmp_path):
    (tmp_path / "given.json").write_text(json.dumps(document))
    await import_from_file(host, tmp_path / "given.json", None, as_json=False)
    return await host.ledger.get(document["id"])


async def test_a_fork_reads_its_long_output_unasked_until_the_last_copy_is_deleted(agent, host, model, home):
    shared = await long_output_of(agent)
    fork = await fork_of(host, model, agent.session.id)
    second = await fork_of(host, model, fork.session.id)
    later = await long_output_of(agent)
    (later.with_suffix(".files") / "data").mkdir(parents=True)

    await host.delete(agent.session.id)
    await host.delete(fork.session.id)

    await second.session.configure(mode="ask")
    assert "12345" in await second.use("read_file", path=str(shared), offset=12_345, limit=1)
    assert (second.user.approvals, later.exists()) == ([], False)
    await host.delete(second.session.id)
    assert list((home / "output").iterdir()) == []


async def test_deleting_a_fork_takes_nothing_from_the_original(agent, host, model):
    shared = await long_output_of(agent)

    await host.delete((await fork_of(host, model, agent.session.id)).session.id)

    assert shared.exists()


async def test_a_fork_keeps_its_subagents_until_it_is_deleted_too(delegator, host, model, home):
    await host.delete((await fork_of(host, model, delegator)).session.id)
    fork = (await fork_of(host, model, delegator)).session.id

    await host.delete(delegator)

    verdict = await verify_session(host, await host.ledger.get(fork))
    assert (sessions_in(home), verdict["intact"], verdict["absent_subagents"]) == (3, True, [])
    await host.delete(fork)
    assert sessions_in(home) == 0


async def test_an_export_brings_the_work_of_subagents_along(exported, elsewhere, host, tmp_path):
    record = await imported(elsewhere, exported, tmp_path)

    assert len(exported["subagents"]) == 2
    for child in exported["subagents"]:
        assert await elsewhere.ledger.entries(child["id"]) == await host.ledger.entries(child["id"])
    assert (await verify_session(elsewhere, record))["absent_subagents"] == []
    assert await elsewhere.ledger.recent() == [record]
    await elsewhere.delete(record.id)
    assert sessions_in(elsewhere.home.data_folder) == 0


async def test_an_export_with_a_subagent_missing_altered_or_added_is_refused(exported):
    child, grandchild = exported["subagents"]
    cut = child | {"entries": child["entries"][:1], "head": 1, "head_hash": child["entries"][0]["hash"]}
    altered = json.loads(json.dumps(grandchild).replace("deep is done", "deep is gone"))
    stranger = child | {"id": "00000000-0000-4000-8000-000000000000"}

    for subagents, reason in (
        ([], "is missing"),
        ([child], "is missing"),
        ([cut], "cut or replaced"),
        ([child, altered], "was altered"),
        ([child, grandchild, stranger], "not one of its"),
    ):
        with pytest.raises(ValueError, match=reason):
            read_export(json.dumps(exported | {"subagents": subagents}))


async def test_an_earlier_releases_export_is_taken_and_says_what_it_lacks(
    exported, elsewhere, tmp_path, capsys
):
    earlier = {key: value for key, value in exported.items() if "subagents" not in key}

    record = await imported(elsewhere, earlier | {"format": "talaria-session-1"}, tmp_path)

    assert "not their own work" in capsys.readouterr().err
    verdict = await verify_session(elsewhere, record)
    assert (verdict["intact"], len(verdict["absent_subagents"])) == (True, 1)
    await export(elsewhere, record.id, tmp_path / "again.json", as_json=True)
    assert len(read_export((tmp_path / "again.json").read_text()).absent_subagents) == 1
