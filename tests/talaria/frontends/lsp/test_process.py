"""Editors that can do less, and the start and end of the process."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from lsprotocol import types

from tests.rig.editor import PATIENCE_S, TALARIA
from tests.rig.machine import is_running, query
from tests.rig.model_server import call, say
from tests.talaria.frontends.lsp.editor import diagnostic, span, until

pytestmark = [pytest.mark.thorough, pytest.mark.asyncio(loop_scope="module")]


async def test_an_editor_that_cannot_ask_allows_nothing_and_is_told_the_remedy(launch_lsp, model, project):
    editor = await launch_lsp([project], can_ask=False, capabilities=types.ClientCapabilities())
    uri = editor.open(project / "a.py", "x = 1\n")
    model.play(call("write_file", path="b.py", content="y"), say("I may not."), say("One.\n\nTwo."))

    assert "--mode auto" in await editor.fix(uri)
    assert not (project / "b.py").exists()
    assert editor.client.messages[0].message.startswith("Talaria: Started")
    saved = re.search(r"is in (.*\.md)", await editor.do("Explain", uri))[1]
    assert "One.\n\nTwo." in Path(saved).read_text()


async def test_a_plain_editor_with_two_folders_gets_edits_in_auto_mode(launch_lsp, model, project, tmp_path):
    (other := tmp_path / "other").mkdir()
    plain = types.ClientCapabilities(workspace=types.WorkspaceClientCapabilities(apply_edit=True))
    editor = await launch_lsp([other, project], "--mode", "auto", "--model", "openai/big", capabilities=plain)
    first, second = editor.open(project / "a.py", "x = '😀', 1\n"), editor.open(other / "b.py", "y = 1\n")
    edits = (
        call("edit_file", path=path, old_text="1", new_text="2") for path in ("a.py", str(other / "b.py"))
    )
    model.play(*edits, say("Done."))

    await editor.fix(first)

    assert editor.texts == {first: "x = '😀', 2\n", second: "y = 2\n"}
    assert [list(edit.changes) for edit in editor.edits] == [[first], [second]]
    assert (editor.asked, model.requests[0]["model"]) == ([], "big")


async def test_with_no_model_the_user_is_told_how_to_set_one_up(launch_lsp, env, project):
    del env["TALARIA_MODEL"], env["OPENAI_BASE_URL"]
    editor = await launch_lsp([project])
    await editor.begin("Explain", editor.open(project / "a.py", "x = 1\n"))
    await editor.told("talaria setup")
    assert await editor.stop() == 0


@pytest.mark.parametrize("how", ["shutdown", "end of input"])
async def test_the_end_stops_commands_and_closes_the_turn(launch_lsp, model, project, home, how):
    (home / "config.toml").write_text('find_local_servers = false\nsandbox = "off"\n')
    editor = await launch_lsp([project], "--mode", "full")
    model.play(call("run_command", command="echo $$ > pid; exec sleep 600"))
    await editor.begin("Fix", editor.open(project / "a.py", "x\n"), span(0), [diagnostic(0, "wrong")])
    pid = int(await until(lambda: (project / "pid").exists() and (project / "pid").read_text()))

    if how == "end of input":
        editor.process.stdin.close()
        await editor.process.wait()

    assert await editor.stop() == 0
    assert not is_running(pid)
    assert "interrupted" in str(query(home, "select * from entries")[-1])


async def test_malformed_messages_are_answered_and_an_early_exit_is_a_failure(env, home):
    (home / "config.toml").write_text("limits.message_bytes = 100_000\n")

    def message(method, **fields):
        return json.dumps({"jsonrpc": "2.0", "method": method, **fields}).encode()

    bodies = [
        message("textDocument/codeAction", id=1),
        message("initialize", id=2, params={"capabilities": {}}),
        b"{\xff",
        b"[" * 50_000,
        b"[]",
        b" " * 100_001,
        message("textDocument/codeAction", id=3, params={"range": 1}),
        message("no/such", id=4),
        message("exit"),
    ]
    frames = b"".join(b"Content-Length: %d\r\n\r\n%s" % (len(body), body) for body in bodies)
    done = subprocess.run([*TALARIA, "lsp"], env=env, input=frames, capture_output=True, timeout=PATIENCE_S)

    before, *replies = re.split(rb"(?s)Content-Length: .*?\r\n\r\n", done.stdout)
    codes = [json.loads(reply).get("error", {}).get("code") for reply in replies]
    assert codes == [-32002, None, -32700, -32700, -32600, None, -32602, -32601]
    assert b"limits.message_bytes" in replies[5]
    assert (before, done.stderr, done.returncode) == (b"", b"", 1)


async def test_explaining_stays_read_only_when_trust_loosens_the_mode(launch_lsp, model, project, home):
    (home / "config.toml").write_text('find_local_servers = false\nverify_nudge = false\nmode = "plan"\n')
    (project / ".talaria").mkdir()
    (project / ".talaria" / "config.toml").write_text('mode = "full"\n')
    editor = await launch_lsp([project])
    model.play(call("write_file", path="b.py", content="y"), say("It is one."))

    await editor.do("Explain", editor.open(project / "a.py", "x = 1\n"))

    assert "Trust this folder" in editor.asked[0].message
    assert not (project / "b.py").exists()
