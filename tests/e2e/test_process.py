import json
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rig.editor import TALARIA, ZED, RpcError
from tests.rig.model_server import call, say

KEY = "a-very-private-key-0123"
SCRIPT = Path(sys.executable).with_name("talaria-acp")


@pytest.mark.parametrize("command", [(*TALARIA, "acp"), (SCRIPT,)], ids=["module", "script"])
@pytest.mark.thorough
def test_our_packages_win_here_and_the_users_win_in_their_commands(launch, env, model, project, command):
    for name in ("agent", "tools", "sessions", "acp", "httpx2"):
        (project / name).mkdir()
        (project / name / "__init__.py").write_text(f"print('the user has {name}')")
    env["PYTHONPATH"] = "."
    model.play(
        call("run_command", command="python3 -Bc 'import agent, tools'"),
        call("search", pattern="has acp"),
        say("ok"),
    )
    editor = launch(project, command=command)
    editor.open(project, mode="full")
    editor.prompt("go")

    assert model.results()[0].startswith("the user has agent\nthe user has tools")
    assert model.results()[1].startswith("acp/__init__.py:1:")


def test_stdout_carries_only_the_protocol_and_start_up_imports_nothing_heavy(env, project):
    noisy = (
        "import atexit, os, sys\n"
        "sys.addaudithook(lambda event, _: event == 'sqlite3.connect' and os.write(1, b'noise\\n'))\n"
        "atexit.register(lambda: print(*sys.modules))\n"
        "from talaria.launch import main_acp; main_acp()"
    )
    requests = [
        ("initialize", {"protocolVersion": 1}),
        ("session/new", {"cwd": str(project), "mcpServers": []}),
    ]
    lines = "\n".join(
        json.dumps({"jsonrpc": "2.0", "id": i, "method": m, "params": p}) for i, (m, p) in enumerate(requests)
    )

    done = subprocess.run(
        [sys.executable, "-c", noisy], env=env, input=lines, capture_output=True, text=True, timeout=60
    )

    replies = [message for message in map(json.loads, done.stdout.splitlines()) if "id" in message]
    assert [(reply["id"], "result" in reply) for reply in replies] == [(0, True), (1, True)]
    assert {"noise", "acp"} <= set(done.stderr.split())
    heavy = {"httpx2", "rich", "keyring", "git", "psutil", "tomlkit", "pathspec"}
    assert heavy & set(done.stderr.split()) == set()


@pytest.mark.parametrize(
    ("capabilities", "keys"),
    [({"auth": {"terminal": True}}, {"type", "args"}), (ZED, {"_meta"}), ({}, set())],
)
def test_each_client_is_offered_a_sign_in_that_it_supports(editor, capabilities, keys):
    (method,) = editor.initialize(capabilities)["authMethods"]
    assert set(method) - {"id", "name", "description"} == keys


@pytest.mark.thorough
def test_with_no_model_it_asks_to_sign_in_and_setup_then_logout_work(launch, cli, env, home, model, project):
    del env["TALARIA_MODEL"], env["OPENAI_BASE_URL"]
    model.key = KEY
    editor = launch()
    for attempt in (lambda: editor.open(project), lambda: editor.request("authenticate", methodId="setup")):
        with pytest.raises(RpcError, match="talaria setup") as error:
            attempt()
        assert error.value.code == -32000

    assert (
        cli(
            "setup",
            "--provider",
            "openai",
            "--base-url",
            model.url,
            "--model",
            "mock",
            "--key-stdin",
            stdin=KEY,
        ).returncode
        == 0
    )
    assert stat.S_IMODE((home / "credentials.json").stat().st_mode) == 0o600
    editor.request("authenticate", methodId="setup")
    editor.open(project)
    model.play(say("Signed in."))
    assert editor.prompt("hi") == "end_turn"

    editor.request("logout")
    with pytest.raises(RpcError, match="no key for openai") as error:
        editor.prompt("hi")
    assert error.value.code == -32000


def test_a_key_reaches_neither_the_log_nor_an_error_nor_a_command(launch, env, home, model, project):
    env["OPENAI_API_KEY"] = model.key = KEY
    model.play(call("run_command", command="env"), say("ok"))
    editor = launch()
    editor.open(project, mode="full")
    editor.prompt("go")
    model.key = "another"
    with pytest.raises(RpcError, match=r"401: Incorrect API key provided: \[masked\]"):
        editor.prompt("go")
    editor.stop()

    assert "HOME=" in model.results()[0]
    assert "401" in (home / "logs" / "talaria.log").read_text()
    assert not [path for path in home.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


def test_the_scripted_model_plays_through_the_real_tools_and_is_labelled(launch, project, tmp_path):
    replies = [
        {"tool_calls": [{"name": "write_file", "arguments": {"path": "a", "content": "x"}}]},
        {"text": "Done."},
    ]
    (tmp_path / "play.jsonl").write_text("\n".join(map(json.dumps, replies)))
    editor = launch(command=(*TALARIA, "acp", "--model", "script/play.jsonl", "--mode", "auto"))

    picker = editor.open(project)["configOptions"][1]
    reply = editor.start_prompt("go").result(60)

    assert {"value": "script/play.jsonl", "name": "Scripted: play.jsonl"} in picker["options"]
    assert reply == {"stopReason": "end_turn", "_meta": {"talaria": {"scripted": True}}}
    assert editor.cards()[0]["title"] == "Scripted model"
    assert ((project / "a").read_text(), editor.text()) == ("x", "Done.")
    with pytest.raises(RpcError, match="played all 2 replies"):
        editor.prompt("more")
