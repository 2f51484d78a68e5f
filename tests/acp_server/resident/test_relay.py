import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from acp_server.client.connection import is_resident_running
from agent.config.home import Home
from talaria.frontends import attach as relay
from talaria.launch import _parse_attach_options
from tests.rig.editor import PATIENCE_S, TALARIA, RpcError
from tests.rig.model_server import say
from tests.rig.resident import Served
from tools.process.marks import COMMAND_MARK_VARIABLE

ATTACH = (*TALARIA, "acp", "--attach")


def test_it_imports_no_library_that_is_slow_to_load(served):
    command = [sys.executable, "-X", "importtime", *ATTACH[1:], "--model", "openai/mock"]
    env = {**served.env, "COVERAGE_PROCESS_CONFIG": ""}  # Measuring coverage imports sqlite3.
    ran = subprocess.run(command, env=env, input="", capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in ran.stderr.splitlines()}
    assert "socket" in imported
    assert not imported & {"asyncio", "pydantic", "typer", "sqlite3", "ssl", "sessions", "tools"}


@pytest.mark.parametrize("variables", ["", "TALARIA_HOME=~/h", "XDG_DATA_HOME=/x", "TALARIA_PROFILE=Work"])
def test_it_looks_where_the_host_writes(monkeypatch, tmp_path, variables):
    for name in ("TALARIA_HOME", "TALARIA_PROFILE", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    for pair in (f"HOME={tmp_path}", *variables.split()):
        monkeypatch.setenv(*pair.split("="))
    assert relay._address_file() == str(Home.find(os.environ).resident)


def test_only_plain_options_skip_the_parser():
    assert _parse_attach_options(["--model=a/b=c", "--attach", "--role", "x"]) == {
        "model": "a/b=c",
        "role": "x",
    }
    for words in ("", "--attach --model", "--attach --acp-v2", "--attach --mode --role", "--attach x y"):
        assert _parse_attach_options(words.split()) is None
    assert relay._MARK == COMMAND_MARK_VARIABLE


@pytest.mark.parametrize("size", [100, 1_000, 200_000])
def test_messages_of_each_length_pass_both_ways(attach, model, project, size):
    editor = attach()
    editor.open(project)
    model.play(say("é" * size))
    editor.prompt("ü" * size)
    assert (editor.text(), "ü" * size in str(model.requests[0])) == ("é" * size, True)


def test_bad_lines_are_answered_and_the_next_is_served(attach):
    editor = attach()
    editor.send_bytes(b"\xff\xfe not json\r\n\n[]\n")
    assert editor.initialize()["protocolVersion"] == 1
    assert [each["error"]["code"] for each in editor.messages[:2]] == [-32700, -32600]


def test_what_was_piped_in_is_answered(served):
    line = '{"jsonrpc": "2.0", "id": 0, "method": "session/list", "params": {}}'
    ran = subprocess.run(ATTACH, env=served.env, input=line, capture_output=True, text=True, check=True)
    assert "sessions" in json.loads(ran.stdout)["result"]


def test_a_refusal_reaches_the_editor(attach, launch):
    for editor, cause in [
        (launch(command=ATTACH), "`talaria serve` is not running"),
        (attach("--mode", "reckless"), "--mode"),
        (attach(**{COMMAND_MARK_VARIABLE: "1"}), "Only the user"),
    ]:
        with pytest.raises(RpcError, match=cause):
            editor.initialize()
        assert editor.stop() == 1


async def test_whatever_took_the_port_after_a_crash_is_told_nothing(launch, host, home, env):
    heard = []

    class Squatter(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\n")
            heard.append(self.rfile.read())
            self.close_connection = True

    with HTTPServer(("127.0.0.1", 0), Squatter) as server:
        stale = {"authority": f"127.0.0.1:{server.server_port}", "key": "k", "proof": "p", "message_bytes": 9}
        (home / "resident.json").write_text(json.dumps(stale))
        (thread := threading.Thread(target=lambda: [server.handle_request() for _ in "ab"])).start()
        with pytest.raises(RpcError, match="is not running"):
            launch(command=ATTACH).initialize()
        assert not await is_resident_running(host)
        thread.join(PATIENCE_S)
    assert heard == [b"", b""]


@pytest.mark.thorough
def test_a_line_over_the_limit_is_refused_under_its_id(env, project, launch, configure):
    configure("limits.message_bytes = 20_000")
    with Served(env, project):
        editor = launch(command=ATTACH)
        editor.open(project)
        for size in (20_000, 3_000_000):
            with pytest.raises(RpcError, match="message_bytes"):
                editor.prompt("x" * size)
        assert editor.request("session/list")


@pytest.mark.thorough
def test_the_token_outlasts_a_kill_and_so_does_the_session(env, home, project, launch, model):
    model.play(say("Kept."))
    with Served(env, project) as first, Served(env, project) as second:
        assert "Another `talaria serve`" in "".join(second.told)
        editor = launch(command=ATTACH)
        editor.open(project)
        editor.prompt("Hello")
        assert {(home / name).stat().st_mode & 0o777 for name in ("token", "resident.json")} == {0o600}
        first.process.kill()
        assert editor.process.wait(PATIENCE_S) == 1
    with Served(env, project, "--new-token") as third:
        assert first.token == second.token != third.token
        (again := launch(command=ATTACH)).initialize()
        again.load(editor.session, project)
        assert again.text() == "Kept."
    assert not (home / "resident.json").exists()
