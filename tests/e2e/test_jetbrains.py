"""The handshake and quirks that others have reported of JetBrains' AI Assistant. No IDE is run here."""

import json

import pytest

from tests.rig.editor import FILES, RpcError
from tests.rig.model_server import call, say

HANDSHAKE = {
    "protocolVersion": 1,
    "clientCapabilities": {**FILES, "terminal": False},
    "clientInfo": {"name": "JetBrains.IntelliJ IDEA", "version": "2026.1"},
}
IDE_TOOLS = {"name": "idea", "command": "idea-mcp", "args": [], "env": []}


@pytest.fixture
def greet(monkeypatch):
    """Shakes hands as the IDE does, and from then on adds its extra key to every message."""

    def greet(editor):
        send = editor.send

        def send_typed(message):
            send({"type": "request" if "method" in message else "response", **message})

        monkeypatch.setattr(editor, "send", send_typed)
        editor.capabilities = HANDSHAKE["clientCapabilities"]
        return editor.request("initialize", **HANDSHAKE)

    return greet


def open_session(editor, project, *servers):
    editor.session = editor.request("session/new", cwd=str(project), mcpServers=servers)["sessionId"]


@pytest.mark.thorough
def test_a_turn_needs_no_sign_in_or_terminal_and_uses_the_ides_buffers(greet, editor, model, project):
    file = project / "a.txt"
    file.write_text("saved\n")
    editor.buffers[file] = "unsaved\n"
    model.play(
        call("read_file", path="a.txt"),
        call("edit_file", path="a.txt", old_text="unsaved", new_text="edited"),
        call("run_command", command="cat a.txt && touch ran"),
        say("Done."),
    )
    greet(editor)
    open_session(editor, project)

    assert editor.prompt("go") == "end_turn"

    _, edit, command = editor.cards()
    assert len(editor.asked()) == 2
    assert [each["content"] for each in editor.asked("fs/write_text_file")] == ["edited\n"]
    assert "diff" in [block["type"] for block in edit["content"]]
    assert {block["type"] for block in command["content"]} == {"content"}
    assert "edited" in json.dumps(command["content"])
    assert not [message for message in editor.messages if message.get("method", "").startswith("terminal/")]


def test_session_capabilities_are_objects_and_never_true(greet, editor):
    reply = greet(editor)

    assert reply["protocolVersion"] == 1
    assert reply["agentCapabilities"]["sessionCapabilities"]["list"] == {}
    assert {type(each) for each in reply["agentCapabilities"]["sessionCapabilities"].values()} == {dict}


def test_the_sign_in_on_offer_opens_no_terminal(greet, editor):
    (method,) = greet(editor)["authMethods"]

    assert set(method) == {"id", "name", "description"}
    assert "talaria setup" in method["description"]
    assert editor.request("authenticate", methodId=method["id"]) == {}


def test_a_new_session_is_answered_before_its_commands_are_listed(greet, editor, project):
    greet(editor)
    open_session(editor, project)
    editor.wait_for(lambda: editor.updates("available_commands_update"))

    first = next(message for message in editor.messages if editor.session in json.dumps(message))
    assert "result" in first


@pytest.mark.thorough
def test_nothing_is_said_outside_a_turn(greet, editor, model, project):
    greet(editor)
    open_session(editor, project, IDE_TOOLS)
    editor.wait_for(lambda: editor.updates("available_commands_update"))
    assert editor.updates() == editor.updates("available_commands_update")

    editor.prompt("/mcp")
    editor.request("session/set_mode", sessionId=editor.session, modeId="plan")

    ended = next(i for i, message in enumerate(editor.messages) if "stopReason" in message.get("result", {}))
    assert "The MCP server idea is not connected" in json.dumps(editor.cards())
    assert "agent_message_chunk" not in json.dumps(editor.messages[ended:])


@pytest.mark.thorough
def test_what_is_wrong_is_told_when_a_session_opens_and_not_at_initialize(greet, launch, env, home, project):
    del env["TALARIA_MODEL"], env["OPENAI_BASE_URL"]
    sound = (home / "config.toml").read_text()
    (home / "config.toml").write_text("mode = \n")
    editor = launch()
    greet(editor)

    with pytest.raises(RpcError, match=r"config\.toml"):
        open_session(editor, project)
    (home / "config.toml").write_text(sound)
    with pytest.raises(RpcError, match="talaria setup"):
        open_session(editor, project)
