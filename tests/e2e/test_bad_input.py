import json

import pytest

from tests.rig.editor import FILES, RpcError
from tests.rig.model_server import Refusal, call, say
from tests.rig.protocol import violation


def error_for(editor, line):
    editor.send_bytes(line + b"\n")
    (message,) = editor.wait_for(lambda: [message for message in editor.messages if "error" in message])
    assert editor.initialize()["protocolVersion"] == 1, "the connection lives"
    return message["id"], message["error"]["code"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (b"not json", (None, -32700)),
        (b'{"id": "x", "method": "initialize"', (None, -32700)),
        (b"\xff\xfe{}", (None, -32700)),
        (b'{"id": "x", "method": "logout", "params": NaN}', (None, -32700)),
        (b"[]", (None, -32600)),
        (b"7", (None, -32600)),
        (b'{"id": "x", "method": 7}', ("x", -32600)),
        (b'{"id": {}, "method": "logout"}', (None, -32600)),
        (b'{"id": "x", "method": "no/such"}', ("x", -32601)),
        (b'{"id": "x", "method": "_private"}', ("x", -32601)),
        (b'{"id": "x", "method": "session/new", "params": []}', ("x", -32602)),
        (b'{"id": "x", "method": "session/close", "params": {"sessionId": "\\ud800"}}', ("x", -32002)),
        pytest.param(
            b'{"id": "x", "method": "logout", "params": ' + b"[" * 201 + b"]" * 201 + b"}",
            ("x", -32600),
            id="deep",
        ),
        pytest.param(
            b'{"method": "logout", "params": ' + b"[" * 10**5 + b"]" * 10**5 + b', "id": "x"}',
            ("x", -32600),
            id="far too deep",
        ),
    ],
)
def test_a_bad_line_gets_its_error_and_the_connection_lives(editor, line, expected):
    assert error_for(editor, line) == expected


@pytest.mark.thorough
def test_a_message_just_under_the_size_limit_is_taken_and_one_over_it_is_refused(editor):
    def line(size):
        head = b'{"id": "x", "method": "no/such", "params": "'
        return head + b"a" * (size - len(head) - 2) + b'"}'

    assert error_for(editor, line(64 * 2**20)) == ("x", -32601)
    editor.messages.clear()
    assert error_for(editor, line(64 * 2**20 + 1)) == ("x", -32600)


@pytest.mark.thorough
def test_an_oversized_answer_fails_our_request_rather_than_hanging_it(launch, home, model, project):
    (home / "config.toml").write_text("limits.message_bytes = 5000")
    model.play(call("run_command", command="touch a"), say("ok"))
    editor = launch()
    editor.open(project, FILES)
    editor.answers = [{"outcome": {"outcome": "selected", "optionId": "once"}, "padding": "x" * 9000}]

    assert editor.prompt("go") == "end_turn"
    assert not (project / "a").exists()


TEXT = [{"type": "text", "text": "hi"}]


@pytest.mark.parametrize(
    ("method", "params", "field"),
    [
        ("initialize", {}, "protocolVersion"),
        ("authenticate", {"methodId": "other"}, "methodId"),
        ("session/new", {"cwd": 7}, "cwd"),
        ("session/new", {"cwd": "relative"}, "cwd"),
        ("session/new", {"cwd": "/no/such/folder"}, "cwd"),
        ("session/new", {"additionalDirectories": ["relative"]}, "additionalDirectories"),
        ("session/new", {"systemPrompt": {"mode": "merge", "content": TEXT}}, "systemPrompt.mode"),
        ("session/new", {"systemPrompt": {"mode": "append", "content": []}}, "systemPrompt.content"),
        ("session/new", {"systemPrompt": "plain"}, "systemPrompt"),
        ("session/list", {"cursor": "made up"}, "cursor"),
        ("session/set_mode", {"modeId": "wild"}, "modeId"),
        ("session/set_config_option", {"configId": "colour", "value": "red"}, "configId"),
        ("session/set_config_option", {"configId": "model", "value": "nobody/x"}, "value"),
        ("session/set_config_option", {"configId": "mode", "type": "boolean", "value": True}, "value"),
        ("session/prompt", {"prompt": "plain"}, "prompt"),
        ("session/prompt", {"prompt": []}, "prompt"),
        ("session/prompt", {"prompt": [{"type": "text"}]}, "prompt.0.text"),
        (
            "session/prompt",
            {"prompt": [{"type": "image", "mimeType": "image/png", "data": "!"}]},
            "prompt.0.data",
        ),
        (
            "session/prompt",
            {"prompt": [{"type": "audio", "mimeType": "audio/wav", "data": ""}]},
            "prompt.0.data",
        ),
    ],
)
def test_bad_parameters_are_named(editor, project, method, params, field):
    editor.open(project)
    with pytest.raises(RpcError, match=field) as error:
        editor.request(
            method, **{"sessionId": editor.session, "cwd": str(project), "mcpServers": [], **params}
        )
    assert error.value.code == -32602


@pytest.mark.parametrize("method", ["load", "resume", "close", "prompt", "set_mode", "set_config_option"])
def test_an_unknown_session_is_not_found(editor, project, method):
    params = {
        "cwd": str(project),
        "mcpServers": [],
        "prompt": TEXT,
        "modeId": "ask",
        "configId": "mode",
        "value": "ask",
    }
    with pytest.raises(RpcError, match="not found") as error:
        editor.request(f"session/{method}", sessionId="never", **params)
    assert error.value.code == -32002


def test_a_bom_crlf_blank_lines_and_unknown_envelope_keys_are_accepted(editor):
    request = {"jsonrpc": "2.0", "type": "request", "method": "no/such", "id": "x"}
    assert error_for(editor, b"\r\n\n\xef\xbb\xbf" + json.dumps(request).encode() + b"\r") == ("x", -32601)


def test_a_provider_failure_is_an_error_and_the_session_goes_on(editor, model, project):
    model.play(Refusal(404, "The model does not exist"), say("Back."))
    editor.open(project)

    with pytest.raises(RpcError, match=r"HTTP 404: The model does not exist\. Check the model's name"):
        editor.prompt("go")

    assert editor.text() == ""
    assert editor.prompt("again") == "end_turn"


def test_a_bad_config_lets_initialize_through_and_is_named_at_the_session(launch, home, project):
    (home / "config.toml").write_text("# mine\n[limits]\nmodel_cals = 3\n")
    editor = launch()
    with pytest.raises(RpcError, match=r"config\.toml, line 3, key limits\.model_cals: .* model_calls"):
        editor.open(project)

    (home / "config.toml").write_bytes(b'\xef\xbb\xbfmode = "plan"\r\n')
    assert editor.open(project)["modes"]["currentModeId"] == "plan"


def test_the_schema_check_can_fail():
    chunk = {"sessionId": "s", "update": {"sessionUpdate": "agent_message_chunk", "content": "bare"}}
    assert violation({"jsonrpc": "2.0", "method": "session/update", "params": chunk})
    assert violation({"jsonrpc": "2.0", "id": 1, "result": {"stopReason": "failed"}}, "session/prompt")
