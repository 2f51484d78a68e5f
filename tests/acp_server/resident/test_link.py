"""Our own front ends' end of the connection, and what the host does with sessions left behind."""

import asyncio
import json
import time

import pytest

from acp_server.client.connection import (
    ConnectionLostError,
    RemoteError,
    connect_to_host,
    is_resident_running,
)
from acp_server.resident.server import ResidentServer
from agent.host.host import Host
from tests.rig.model_server import STALL, call, delta, say
from tests.rig.resident import Served

GO = [{"type": "text", "text": "Go"}]


class Peer:
    def __init__(self):
        self.text, self.has_heard = "", asyncio.Event()

    def on_notification(self, method, params):
        if params["update"]["sessionUpdate"] == "agent_message_chunk":
            self.text += params["update"]["content"]["text"]
            self.has_heard.set()

    async def on_request(self, method, params):
        return {"outcome": {"outcome": "selected", "optionId": "once"}, "_meta": {"talaria": {"by": "@me"}}}


async def new(link, project):
    return (await link.request("session/new", {"cwd": str(project), "mcpServers": []}))["sessionId"]


@pytest.mark.parametrize("attach", [True, False])
async def test_a_turn_is_the_same_in_either_place(served, model, project, attach):
    model.play(call("run_command", command="printenv WHOSE > whose"), say("Done."))
    async with (
        Host(served.env | {"WHOSE": "mine"}) as host,
        connect_to_host(host, peer := Peer(), name="door", attach=attach) as link,
    ):
        assert (link.address, await is_resident_running(host)) == (served.address if attach else None, True)
        session = await new(link, project)
        await link.request("session/prompt", {"sessionId": session, "prompt": GO})
        assert (peer.text, (project / "whose").read_text()) == ("Done.", "mine\n")
        await link.request(
            "session/prompt", {"sessionId": session, "prompt": [{**GO[0], "text": "/receipt"}]}
        )
        assert "@me in door" in peer.text
        with pytest.raises(RemoteError, match="Session not found") as raised:
            await link.request("session/prompt", {"sessionId": "none", "prompt": GO})
        assert raised.value.code == -32002


async def test_a_turn_in_this_process_ends_with_the_link(host, model, project):
    model.play([delta(content="Half"), STALL])
    async with connect_to_host(host, peer := Peer(), name="door") as link:
        session = await new(link, project)
        turn = asyncio.create_task(link.request("session/prompt", {"sessionId": session, "prompt": GO}))
        await peer.has_heard.wait()
    with pytest.raises(ConnectionLostError):
        await turn
    assert (await host.ledger.entries(session))[-1].entry.reason == "interrupted"


@pytest.mark.thorough
async def test_a_host_that_stops_ends_its_turns_and_its_links(host, env, model, project):
    model.play([delta(content="Half"), STALL])
    async with Served(env, project) as served, connect_to_host(host, peer := Peer(), name="door") as link:
        session = await new(link, project)
        turn = asyncio.create_task(link.request("session/prompt", {"sessionId": session, "prompt": GO}))
        await peer.has_heard.wait()
        served.process.terminate()
        await link.wait_closed()
        with pytest.raises(ConnectionLostError):
            await turn
        assert await asyncio.to_thread(served.process.wait) == 0
    assert "Traceback" not in "".join(served.told)
    assert (await host.ledger.entries(session))[-1].entry.reason == "interrupted"
    assert not await is_resident_running(host)


async def test_only_what_nobody_uses_is_closed(host, env, model, project):
    up, down = asyncio.Queue(), asyncio.Queue()

    async def request(method, **params):
        up.put_nowait(json.dumps({"jsonrpc": "2.0", "id": "a", "method": method, "params": params}).encode())
        while (message := json.loads(await down.get())).get("id") != "a" and "id" not in message:
            pass
        return message.get("result")

    async with ResidentServer(host, "1") as resident:
        serving, open_sessions = asyncio.create_task(resident.serve(up.get, down.put)), resident.open_sessions
        await request("_talaria/attach", environ=env | {"MORE": "1"})
        seen, used, waiting = [(await request("session/new", cwd=str(project), mcpServers=[])) for _ in "abc"]
        model.play(say("Hi."), call("write_file", path="a", content="a"))
        for each in (used, waiting):
            await request("session/prompt", sessionId=each["sessionId"], prompt=GO)
        await open_sessions.close_unused(now := time.monotonic() + 10_000)
        up.put_nowait(None)
        await serving
        for later, left in [(1, (seen, used, waiting)), (60, (used, waiting)), (4_000, (waiting,))]:
            await open_sessions.close_unused(now + later)
            assert list(open_sessions.by_id) == [each["sessionId"] for each in left]
        assert [each.session_id for each in resident.pending_approvals()] == [waiting["sessionId"]]


def test_the_model_is_not_shown_the_token_unasked(attach, served, model, project):
    editor = attach("--mode", "auto")
    model.otherwise = lambda _: say("Done.")
    editor.open(project)
    editor.answers = ["reject"] * 4
    paths = [f"{served.env['TALARIA_HOME']}/{name}" for name in ("token", "resident.json")]
    for path in paths:
        for step in (call("read_file", path=path), call("run_command", command=f"cat {path}")):
            model.play(step)
            editor.prompt("Go")
    editor.prompt("And?")
    with open(paths[1]) as file:
        key = json.load(file)["key"]
    assert len(model.results()) == 4
    assert not any(secret.encode() in body for body in model.bodies for secret in (served.token, key))
