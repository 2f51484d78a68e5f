"""A real llama.cpp server. Its tiny model proves the wire, and nothing about ability."""

import json
import socket
import subprocess
from pathlib import Path

import httpx
import psutil
import pytest

from tests.rig.editor import RpcError
from tests.rig.hub import REPOSITORY, hub
from tests.rig.machine import eventually, is_running
from tests.rig.model_server import call, say

pytestmark = pytest.mark.timeout(300)

TEMPLATE = str(Path(__file__).with_name("chat_template.jinja"))
PLAIN = 'tool_calling = "plain"\n'  # a model this small would be guided
OPTIONS = ["--chat-template-file", TEMPLATE, "--parallel", "1", "--temp", "0", "--predict", "100"]


@pytest.fixture
def llama_url(component):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [component("llama/bin/llama-server"), "--model", component("tiny.gguf"), "--port", str(port)]
    command += ["--jinja", "--host", "127.0.0.1", "--ctx-size", "4096", *OPTIONS]

    def is_up():
        try:
            return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
        except httpx.TransportError:
            return False

    with subprocess.Popen(command) as server:
        try:
            eventually(is_up)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def read_a_file(launch, model, project, name):
    """Returns the editor, and its reply to a prompt that the real model answered."""
    editor = launch()
    editor.open(project)
    # The model is too small to follow instructions, so the scripted one first sets it a pattern to copy.
    for file in ("a.py", "b.py", "c.py"):
        (project / file).write_text("x = 1\n")
        model.play(call("read_file", path=file), say("Done."))
        editor.prompt(f"Read {file}")
    (project / "calc.py").write_text("x = 1\n")
    editor.request("session/set_config_option", sessionId=editor.session, configId="model", value=name)
    editor.messages.clear()

    reply = editor.start_prompt("Read calc.py").result(240)

    assert reply["stopReason"] == "end_turn"
    assert [(c["title"], c["status"]) for c in editor.cards() if c["kind"] == "read"] == [
        ("Read calc.py", "completed")
    ]
    return editor, reply


@pytest.mark.parametrize("wire", ["chat", "messages", "responses"])
def test_llama_cpp_streams_a_tool_call_through_talaria(llama_url, launch, home, model, project, wire):
    (home / "config.toml").write_text(
        f'{PLAIN}providers.llamacpp = {{base_url = "{llama_url}", wire = "{wire}"}}'
    )

    editor, reply = read_a_file(launch, model, project, "llamacpp/tiny")

    assert reply["usage"]["cachedReadTokens"] > 1_000, "the second request reused the first one's prefix"
    with pytest.raises(RpcError, match="larger window"):
        editor.prompt("word " * 5_000)
    editor.prompt("/context")
    assert "of 4,096" in editor.text()


def test_a_small_model_on_llama_cpp_is_guided(llama_url, launch, home, model, project):
    (home / "config.toml").write_text(f'providers.llamacpp.base_url = "{llama_url}"')

    editor, _ = read_a_file(launch, model, project, "llamacpp/tiny")

    assert "final_answer" not in editor.text()
    assert any("Guiding the tool calls" in card["title"] for card in editor.cards())
    assert not any("cannot be guided" in card["title"] for card in editor.cards())


def test_a_local_model_is_downloaded_started_and_stopped(component, launch, env, home, model, project):
    program = component("llama/bin/llama-server")
    (home / "config.toml").write_text(
        f'{PLAIN}local = {{program = "{program}", arguments = {json.dumps(OPTIONS)}}}'
    )
    with hub({"tiny-Q8_0.gguf": component("tiny.gguf").read_bytes()}) as (env["HF_ENDPOINT"], _):
        editor, _ = read_a_file(launch, model, project, f"local/{REPOSITORY}")

    assert any("Downloading tiny-Q8_0.gguf" in card["title"] for card in editor.cards())
    assert editor.updates("usage_update")[-1]["size"] == 8192, (
        "the server caps it at what the model was trained on"
    )
    (server,) = (p for p in psutil.Process(editor.process.pid).children() if p.name() == "llama-server")
    editor.process.kill()
    eventually(lambda: not is_running(server.pid))
