"""Each folder in `released` is what one format version stored. It is never edited, and must always open."""

import json
import shutil
from pathlib import Path

import pytest

from agent.transcript import events
from sessions.ledger import migrations
from sessions.reports.export import import_session, read_export
from sessions.reports.receipts import receipts_of
from sessions.reports.search import search
from sessions.reports.verify import is_contained_in, read_chain
from tests.rig.host import Driver, User
from tests.rig.model_server import say

RELEASED = Path(__file__).with_name("released")

pytestmark = pytest.mark.parametrize("version", range(1, len(migrations.MIGRATIONS) + 1))


async def test_a_released_ledger_opens_whole_and_goes_on(version, home, host, model, project):
    folder, user = RELEASED / str(version), User()
    shutil.copy(folder / "ledger.db", home)
    shutil.unpack_archive(folder / "checkpoints.zip", home / "checkpoints")
    (record,) = await host.ledger.recent()

    receipts = receipts_of(record.id, await host.ledger.entries(record.id))
    assert is_contained_in(
        json.loads((folder / "receipts.json").read_bytes()), [r.model_dump(mode="json") for r in receipts]
    )
    assert [match.session for match in await search(host.ledger.database, "文件")] == [record.id]

    agent = Driver(await host.open(user.make_frontend, record.id, cwd=str(project)), user, model)
    await agent.session.replay()
    prompts = [event.parts[0].text for event in user.saw(events.UserText)]
    assert prompts == ["Change 文件", "/clear", "Once more", "Cut short", "Still queued"]
    assert "".join(event.text for event in user.saw(events.ModelText)) == "Café Done.Again.Half"
    assert "-one\n+two" in await agent.command("/diff all")

    await agent.prompt("Go on", say("ok"))
    sent = json.loads((folder / "messages.json").read_bytes())
    assert model.requests[0]["messages"][: len(sent)] == sent
    assert (await read_chain(host.ledger, record.id))[1] is None


async def test_a_released_export_is_imported_whole(version, host):
    export = read_export((RELEASED / str(version) / "export.json").read_text(encoding="utf-8"))

    record, _ = await import_session(host.ledger, export)

    assert [stored.hash for stored in await host.ledger.entries(record.id)] == [
        e.hash for e in export.entries
    ]
