"""The ledger's file is taken away while Talaria has it open."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from sessions.ledger.errors import LedgerError
from sessions.ledger.ledger import Ledger
from sessions.ledger.values import Options
from sessions.reports.verify import read_chain
from sessions.stores.memories import USER_SCOPE, MemoryEdit, MemoryStore
from tests.rig.editor import RpcError
from tests.rig.machine import query, thorough
from tests.rig.model_server import call, say

PROMPTS = "SELECT body ->> '$.parts[0].text' FROM entries WHERE kind = 'prompt' AND session = ? ORDER BY seq"


def prompts_in(home, session):
    return [text for (text,) in query(home, PROMPTS, session)]


def back_up(home, copy):
    with closing(sqlite3.connect(home / "ledger.db")) as source, closing(sqlite3.connect(copy)) as target:
        source.backup(target)


def remove(pattern):
    return lambda home: [path.unlink() for path in home.glob(pattern)]


HARMS = {
    "all its files": remove("ledger.db*"),
    "the file": remove("ledger.db"),
    "the log": remove("ledger.db-wal"),
    "the side files": remove("ledger.db-*"),
    "moved": lambda home: (home / "ledger.db").rename(home / "moved.db"),
    "a backup": lambda home: (home.parent / "backup.db").replace(home / "ledger.db"),
    "the home": shutil.rmtree,
    "the home moved": lambda home: home.rename(home.with_name("moved")),
}


@pytest.mark.parametrize("harm", ["all its files", *thorough(*list(HARMS)[1:])])
def test_every_turn_is_stored_and_the_user_is_told(launch, model, project, home, harm):
    editor = launch()
    session = editor.open(project)["sessionId"]
    model.play(say("One."), say("Two."), say("Three."))
    editor.prompt("one")
    back_up(home, home.parent / "backup.db")
    editor.prompt("two")

    HARMS[harm](home)
    assert editor.prompt("three") == "end_turn"
    editor.kill()

    assert prompts_in(home, session) == ["one", "two", "three"]
    assert query(home, "PRAGMA integrity_check") == [("ok",)]
    assert "deleted, moved or replaced" in str(editor.messages)


async def test_a_turn_goes_on_when_the_home_is_deleted_in_the_middle_of_it(agent, host, home, project):
    def delete_home():
        shutil.rmtree(home)

    ending = await agent.prompt(
        "go", [delete_home, *call("write_file", path="new", content="x")], say("Done."), say("Unchecked.")
    )

    assert (ending.reason, (await read_chain(host.ledger, agent.session.id))[1]) == ("end_turn", None)
    assert prompts_in(home, agent.session.id) == ["go"]
    await agent.command("/undo")
    assert list(project.iterdir()) == []


async def test_a_command_keeps_its_result_when_the_home_is_deleted_while_it_runs(agent, home):
    assert "still here" in await agent.run(f"rm -r {home}; echo still here | tee made")
    assert prompts_in(home, agent.session.id) == ["go"]


@pytest.mark.thorough
def test_processes_that_had_it_open_and_one_that_made_a_new_one_lose_nothing(
    launch, cli, model, project, home
):
    first, second = launch(), launch()
    model.play(*[say("ok")] * 6)
    for editor in (first, second):
        editor.open(project)
        editor.prompt("before")
    spare = first.request("session/new", cwd=str(project), mcpServers=[])["sessionId"]

    (home / "ledger.db").unlink()
    assert cli("run", "meanwhile").returncode == 0
    first.prompt("after")
    first.request("session/delete", sessionId=spare)
    second.prompt("after")

    sessions = [session for (session,) in query(home, "SELECT id FROM sessions")]
    assert sorted(prompts_in(home, each) for each in sessions) == [["before", "after"]] * 2 + [["meanwhile"]]


@pytest.mark.thorough
def test_a_backup_copied_over_the_file_stops_the_turn_and_stays_sound(launch, cli, model, project, home):
    model.play(say("One."), say("long " * 50_000))
    cli("run", "one")
    backup = (home / "ledger.db").read_bytes()
    cli("run", "two")
    editor = launch()
    editor.open(project)

    (home / "ledger.db").write_bytes(backup)

    with pytest.raises(RpcError, match="was overwritten"):
        editor.prompt("three")
    editor.stop()
    assert (home / "ledger.db").read_bytes() == backup


async def test_memories_are_saved_too_and_a_moved_file_is_whole(tmp_path):
    ledger = Ledger(tmp_path / "ledger.db")
    await MemoryStore(ledger.database).change(MemoryEdit(USER_SCOPE, "", None, "Use tabs."), 100, "the test")

    (tmp_path / "moved").mkdir()
    (tmp_path / "ledger.db").rename(tmp_path / "moved" / "ledger.db")
    await ledger.recent()
    await ledger.close()

    for home in (tmp_path, tmp_path / "moved"):
        assert query(home, "SELECT text FROM memories") == [("Use tabs.",)]


async def test_a_file_that_is_no_ledger_is_left_alone_and_the_sessions_are_saved_beside_it(tmp_path):
    ledger = Ledger(tmp_path / "ledger.db")
    record = await ledger.create(Options(cwd="/project"))
    (tmp_path / "junk").write_bytes(b"?" * 5_000)
    (tmp_path / "junk").replace(tmp_path / "ledger.db")

    with pytest.raises(LedgerError, match=r"replaced.*saved in .*rescued"):
        await ledger.create(Options(cwd="/project"))
    assert (tmp_path / "ledger.db").read_bytes() == b"?" * 5_000

    (tmp_path / "ledger.db").unlink()
    assert await ledger.recent() == [record]
    await ledger.close()
