import json
import os
import signal
import sys

import pytest

from agent.config.projects import Project
from tests.agent.features.mcp.serving import status, stub, toml
from tests.rig.machine import is_running, pids_in
from tests.rig.model_server import call, say

DO = "mcp__s__do"
MODERN = """
import json, os, sys
if not os.path.exists("refused"):
    open("refused", "w").close()
    error = {"code": -32022, "message": "Unsupported protocol version"}
    print(json.dumps({"jsonrpc": "2.0", "id": json.loads(input())["id"], "error": error}), flush=True)
    sys.exit(sys.stdin.read())
from mcp.server.mcpserver import Context, MCPServer
server = MCPServer("modern")
@server.tool()
async def do(ctx: Context) -> str:
    server.add_tool(lambda: "late", name="late")
    await ctx.notify_tools_changed()
    return ctx.protocol_version
server.run()
"""


@pytest.fixture
def trust(host, project):
    return lambda: Project(host.home, str(project)).set_trust(trusted=True)


@pytest.mark.thorough
async def test_a_server_that_hangs_delays_nothing_and_its_tools_come_late(start, configure, model, project):
    configure(toml(s=stub(wait_for="go")))
    agent = await start()

    assert (await agent.prompt("hi", say("Hello."))).answer == "Hello."
    assert "still connecting" in model.requests[0]["messages"][0]["content"]

    await agent.prompt("go", [(project / "go").touch, *call(DO, a=1)], say("Done."))
    assert model.results() == ['{"do": {"a": 1}}']


@pytest.mark.thorough
async def test_one_that_never_answers_is_stopped_and_named(connect, project):
    agent = await connect(s={**stub(wait_for="never", pids="pids"), "start_timeout_s": 0.4})
    assert "did not answer within 0.4 s" in await status(agent)
    assert not any(map(is_running, pids_in(project / "pids", 2)[:2]))


@pytest.mark.thorough
async def test_failures_are_told_with_the_end_of_stderr_and_no_secret(connect):
    given = {"env": {"GIVEN": "a-private-value"}}
    agent = await connect(
        a=stub(dies="No database") | given, b={"command": "npx -y x"}, c={"url": "${UNSET}"}
    )

    answer = await status(agent)

    for part in (
        "exited with code 1",
        "No database [masked]",
        "Put its arguments in args",
        "UNSET is not set",
    ):
        assert part in answer
    assert {f"The MCP server {name} is not connected" for name in "abc"} == set(agent.user.notices())


@pytest.mark.thorough
@pytest.mark.parametrize(
    "argument", ["${MY_TOKEN}", "--api-key={}", "postgres://me:{}@db", "Authorization: Bearer {}"]
)
async def test_a_secret_argument_is_masked_in_all_that_a_server_says(env, connect, home, argument):
    secret, said = "for-the-server-only", "${SAID}"
    env |= {"SAID": secret} | ({"MY_TOKEN": secret} if "$" in argument else {})
    tool = {"name": "do", "description": said, "inputSchema": {"properties": {"a": {"default": said}}}}
    servers = {"a": stub(dies=said), "s": stub(tools=[tool], instructions=said)}
    for server in servers.values():
        server["args"].append(argument.replace("{}", said))
    agent = await connect(**servers)

    assert "[masked] None" in await status(agent)
    await agent.use(DO)

    assert not [path for path in home.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]


@pytest.mark.thorough
async def test_status_says_when_a_server_does_not_answer(connect, project, monkeypatch):
    agent = await connect(s=stub(pids="pids"))
    monkeypatch.setattr("tools.mcp.connection._PING_TIMEOUT_S", 0.1)
    pid, _ = pids_in(project / "pids", 2)

    os.kill(pid, signal.SIGSTOP)
    assert "connected but not answering" in await agent.command("/mcp")
    os.kill(pid, signal.SIGCONT)
    await status(agent, "connected, 1 tool")


@pytest.mark.thorough
async def test_a_server_that_dies_in_a_call_comes_back_and_the_call_does_not(connect, project):
    agent = await connect(s=stub(pids="pids"))

    assert "Whether it took effect is not known" in await agent.use(DO, exit=3)

    assert "exit" not in await agent.use(DO, tell="heard")
    assert "exited with code 3" in await status(agent, ": connected")
    assert [*map(is_running, pids_in(project / "pids", 4))] == [False, False, True, True]


@pytest.mark.thorough
async def test_no_process_outlives_a_reconnect_or_its_session(connect, host, project):
    agent = await connect(s=stub(pids="pids", lingers=600))

    assert ": connected" in await agent.command("/mcp reconnect S")
    pids = pids_in(project / "pids", 4)
    assert [*map(is_running, pids)] == [False, False, True, True]

    await host.close(agent.session.id)
    assert not any(map(is_running, pids))


@pytest.mark.thorough
async def test_a_server_gets_a_providers_key_only_by_name(env, connect):
    env |= {"OPENAI_API_KEY": "of-openai", "ANTHROPIC_API_KEY": "of-anthropic"}
    agent = await connect(s={**stub(), "env": {"Lent": "${ANTHROPIC_API_KEY}", "Port": "${PORT:-80}"}})

    seen = json.loads(await agent.use(DO, tell="env"))

    assert (seen["Lent"][:8], seen["Port"]) == ("[masked-", "80")
    assert not {"OPENAI_API_KEY", "ANTHROPIC_API_KEY"} & seen.keys()


@pytest.mark.thorough
async def test_only_the_servers_that_differ_are_restarted(connect, configure, project):
    agent = await connect(same=stub(pids="same"), edited=stub(pids="edited"), gone=stub(pids="gone"))

    configure(toml(same=stub(pids="same"), edited=stub(pids="edited", more=1), gone={"enabled": False}))

    assert "`gone`: off" in await status(agent, "2 tools")
    assert [*map(is_running, pids_in(project / "same", 2))] == [True, True]
    assert [*map(is_running, pids_in(project / "edited", 4))] == [False, False, True, True]
    assert not any(map(is_running, pids_in(project / "gone", 2)))


@pytest.mark.thorough
async def test_a_projects_file_counts_once_it_is_trusted_however_it_is_saved(agent, project, trust):
    odd = {**stub(), "command": f"{sys.executable} ", "Type": "STDIO", "alwaysAllow": []}
    servers = {"My Server": odd, "bad": {"args": 3}}
    text = json.dumps({"mcpServers": servers}, indent=2).replace("\n", "\r\n")
    (project / ".mcp.json").write_bytes(text.encode("utf-16"))
    assert "not used until you trust" in await agent.command("/mcp")

    trust()
    assert "`bad`: invalid" in await status(agent, "`My_Server`: connected")

    (project / ".mcp.json").write_text("{")
    assert "`My_Server`: connected" in await status(agent, "not valid JSON")


@pytest.mark.thorough
async def test_a_projects_file_waits_while_a_sandboxed_command_runs(start, host, project, trust):
    trust()
    agent = await start()
    host.sandboxed_commands.count += 1
    (project / ".mcp.json").write_text(json.dumps({"mcpServers": {"s": stub()}}))
    assert "`s`" not in await status(agent, "A sandboxed command is running")

    host.sandboxed_commands.count -= 1
    assert "sandboxed" not in await status(agent, "`s`: connected")


@pytest.mark.thorough
async def test_a_server_of_only_the_newer_protocol_works(connect):
    agent = await connect(s={"command": sys.executable, "args": ["-c", MODERN]})
    assert await agent.use(DO) == "2026-07-28"
    await status(agent, "2 tools")


async def test_the_command_explains_itself(agent):
    assert "There are no MCP servers" in await agent.command("/mcp")
    assert "No server `x`" in await agent.command("/mcp login x")
    assert "Use it as" in await agent.command("/mcp login")
