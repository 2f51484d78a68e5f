import pytest

from tests.agent.features.mcp.serving import stub
from tests.rig.editor import RpcError
from tests.rig.editor_v2 import EditorV2
from tests.rig.machine import eventually, is_running, pids_in
from tests.rig.model_server import call, say

pytestmark = pytest.mark.thorough

SECRET = "only-the-server-may-know"


def test_an_editors_servers_are_its_sessions_own_and_die_with_talaria(launch, model, project, home, web):
    web.tokens = {SECRET}
    servers = [
        {"name": "s", **stub(pids="pids", lingers=600), "env": [{"name": "MY_TOKEN", "value": SECRET}]},
        {
            "name": "w",
            "type": "http",
            "url": web.url,
            "headers": [{"name": "Authorization", "value": f"Bearer {SECRET}"}],
        },
    ]
    editor, where = launch(), {"cwd": str(project), "mcpServers": servers}
    assert editor.initialize()["agentCapabilities"]["mcpCapabilities"] == {"http": True, "sse": True}
    first = editor.session = editor.request("session/new", **where)["sessionId"]
    model.play(call("mcp__s__do", tell="env"), call("mcp__w__do"), say("Done."))
    editor.prompt("go")
    assert '"MY_TOKEN": "[masked-' in model.results()[0]
    assert model.results()[1] == '{"do": {}}'

    editor.open(project)
    editor.prompt("/mcp")
    assert "There are no MCP servers" in editor.text()

    editor.request("session/fork", sessionId=first, **where)
    pids = pids_in(project / "pids", 4)
    editor.load(first, project, "session/resume")
    eventually(lambda: [*map(is_running, pids)] == [False, False, True, True])

    editor.kill()
    eventually(lambda: not any(map(is_running, pids)))
    assert not [path for path in home.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


def test_version_2_takes_servers_and_refuses_what_its_draft_says_to(env, model, project):
    editor, server = EditorV2(env, project), {"type": "stdio", "name": "s", **stub(pids="pids", lingers=600)}
    try:
        editor.open(project, mode="full", mcpServers=[server])
        model.play(call("mcp__s__do"), say("Done."))
        editor.prompt("go")
        assert model.results() == ['{"do": {}}']

        for wrong in ([server, server], [{**server, "command": "python"}], [{**server, "type": "_own"}]):
            with pytest.raises(RpcError, match="mcpServers") as error:
                editor.request("session/new", cwd=str(project), mcpServers=wrong)
            assert error.value.code == -32602
    finally:
        assert editor.stop() == 0
    assert editor.violations == []
    assert not any(map(is_running, pids_in(project / "pids", 2)))
