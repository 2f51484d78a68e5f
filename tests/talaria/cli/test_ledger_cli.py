import json

import pytest

from tests.rig.machine import query
from tests.rig.model_server import call, say


@pytest.fixture
async def session(start):
    agent = await start("ask")
    agent.user.choices = ["always"]
    await agent.prompt("Make 文件 ```", call("run_command", command="echo hi > made"), say("Made it."))
    await agent.session.configure(mode="full")
    return agent.session.id


@pytest.mark.thorough
def test_receipts_are_listed_exported_and_verified(cli, session, home, tmp_path):
    assert [(r["turn"], r["files"]) for r in json.loads(cli("receipts", "list", "--json").stdout)] == [(1, 1)]
    kept, exported = tmp_path / "kept.json", cli("receipts", "show", session[:6], "--json").stdout
    kept.write_text(exported, encoding="utf-16", newline="\r\n")
    assert cli("receipts", "verify", session, "--against", kept).returncode == 0

    kept.write_text(exported.replace("Made it.", "Made more."))
    edited = cli("receipts", "verify", session, "--against", kept)
    assert (edited.returncode, "wrong in 'steps'" in edited.stdout) == (1, True)

    query(home, "UPDATE entries SET body = replace(body, 'Make', 'Take')")
    altered = cli("receipts", "verify", session)
    assert (altered.returncode, "Entry 1 was altered" in altered.stdout) == (1, True)


@pytest.mark.thorough
def test_stats_and_search_read_the_ledger(cli, session, project):
    stats = cli("stats").stdout
    assert [
        part
        for part in ("openai/mock", str(project), "1 end_turn", "200, 40", "unknown")
        if part not in stats
    ] == []
    assert cli("sessions", "search", "文件", "-it").stdout.startswith(session[:8])


@pytest.mark.thorough
def test_an_export_is_imported_whole_but_brings_no_rights(cli, session, env, model, project, tmp_path):
    assert "````\nMake 文件 ```\n````" in cli("sessions", "export", session).stdout
    exported = cli("sessions", "export", session, "--json").stdout
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "config.toml").write_text("find_local_servers = false")
    env["TALARIA_HOME"] = str(tmp_path / "other")

    refused = cli("sessions", "import", "-", stdin=exported.replace("Made it.", "Made more."))
    assert (refused.returncode, "was altered" in refused.stderr) == (1, True)
    for _ in range(2):
        assert cli("sessions", "import", "-", stdin="\ufeff" + exported).stdout == f"{session}\n"
    assert (
        json.loads(cli("sessions", "export", session, "--json").stdout)["entries"]
        == json.loads(exported)["entries"]
    )

    model.play(call("run_command", command="echo hi > made"), say("ok"))
    assert "needs approval" in cli("run", "--session", session, "again").stderr
    assert "no file was touched" in cli("run", "--session", session, "/rewind 2").stdout
    assert (project / "made").exists()


@pytest.mark.thorough
async def test_prune_deletes_old_sessions_and_what_they_kept(cli, session, start, home):
    recent = (await start()).session.id
    query(home, "UPDATE sessions SET updated = '2020-01-01T00:00:00+00:00' WHERE id = ?", session)

    assert cli("sessions", "prune", "--older-than", "soon").returncode == 2
    assert cli("sessions", "prune", "--older-than", "30d", "--dry-run").stdout.startswith(session[:8])
    assert len(query(home, "SELECT id FROM sessions")) == 2
    assert cli("sessions", "prune", "--older-than", "30d").returncode == 0
    assert query(home, "SELECT id FROM sessions") == [(recent,)]
    assert not list(home.glob("checkpoints/*/objects"))


@pytest.mark.thorough
async def test_one_damaged_session_is_named_and_stops_no_other(cli, session, start, home):
    await (await start()).prompt("sound", say("ok"))
    query(home, "UPDATE entries SET body = CAST(x'ff' AS TEXT) WHERE session = ? AND seq = 1", session)

    listed = cli("receipts", "list")

    assert ("sound" in listed.stdout, f"Entry 1 of session {session}" in listed.stderr) == (True, True)
    assert "sound" in cli("sessions", "search", "sound").stdout
