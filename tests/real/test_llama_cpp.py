"""A real llama.cpp server. Its tiny model proves the wire, and nothing about ability."""

import socket
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.rig.editor import RpcError
from tests.rig.machine import eventually
from tests.rig.model_server import call, say


@pytest.fixture
def llama_url(component):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [component("llama/bin/llama-server"), "--model", component("tiny.gguf"), "--port", str(port)]
    command += ["--jinja", "--chat-template-file", Path(__file__).with_name("chat_template.jinja")]
    command += [
        "--host",
        "127.0.0.1",
        "--ctx-size",
        "4096",
        "--parallel",
        "1",
        "--temp",
        "0",
        "--predict",
        "100",
    ]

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


@pytest.mark.timeout(300)
def test_llama_cpp_streams_a_tool_call_through_talaria(llama_url, launch, home, model, project):
    (home / "config.toml").write_text(f'providers.llamacpp.base_url = "{llama_url}"')
    editor = launch()
    editor.open(project)
    # The model is too small to follow instructions, so the scripted one first sets it a pattern to copy.
    for name in ("a.py", "b.py", "c.py"):
        (project / name).write_text("x = 1\n")
        model.play(call("read_file", path=name), say("Done."))
        editor.prompt(f"Read {name}")
    (project / "calc.py").write_text("x = 1\n")
    editor.request(
        "session/set_config_option", sessionId=editor.session, configId="model", value="llamacpp/tiny"
    )
    editor.messages.clear()

    reply = editor.start_prompt("Read calc.py").result(240)

    assert reply["stopReason"] == "end_turn"
    assert [(card["title"], card["status"]) for card in editor.cards()] == [("Read calc.py", "completed")]
    assert reply["usage"]["cachedReadTokens"] > 1_000, "the second request reused the first one's prefix"
    assert editor.updates("usage_update")[-1]["size"] == 4096
    with pytest.raises(RpcError, match=r"exceeds the available context size.*/clear"):
        editor.prompt("word " * 5_000)
