import json

import httpx
import pytest
from acp import connect_to_agent
from acp.schema import TextContentBlock
from acp.ws import create_websocket_stream
from starlette.responses import PlainTextResponse
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from agent.base.errors import BadRequestError
from talaria.frontends.serve.access_guard import AccessMiddleware, normalise_origin
from tests.acp_server.resident.conftest import PROXY
from tests.rig.model_server import say

FOREIGN = ["https://elsewhere.example", "null", "http://127.0.0.1:1", "http://localhost.example", ""]


def knock(served, **options):
    with connect(f"ws://127.0.0.1:{served.port}/acp", proxy=None, **options) as socket:
        socket.send('{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": 1}}')
        return json.loads(socket.recv())["result"]["agentInfo"]["name"], socket.subprotocol


def status(served, path="/api/none", **headers):
    return httpx.get(served.address + path, headers=headers, trust_env=False).status_code


async def test_the_sdks_own_client_runs_a_turn(served, model, project):
    class Client:
        text = ""

        async def session_update(self, session_id, update, **_):
            if update.session_update == "agent_message_chunk":
                self.text += update.content.text

    model.play(say("Hello there."))
    headers = {"Authorization": f"Bearer {served.token}"}
    transport = await create_websocket_stream(f"ws://127.0.0.1:{served.port}/acp", headers=headers)
    agent = connect_to_agent(client := Client(), transport)
    await agent.initialize(protocol_version=1)
    session = await agent.new_session(cwd=str(project), mcp_servers=[])
    reply = await agent.prompt(
        session_id=session.session_id, prompt=[TextContentBlock(type="text", text="Hi")]
    )
    await agent.close()
    assert (reply.stop_reason, client.text) == ("end_turn", "Hello there.")


def test_a_browser_offers_its_token_as_a_subprotocol(served):
    offer = ["acp", f"talaria.token.{served.token}"]
    for origin in (served.address, PROXY):
        assert knock(served, subprotocols=offer, origin=origin) == ("talaria", "acp")


def test_without_the_token_there_is_only_a_page_to_sign_in(served):
    for wrong in ("", "Bearer", f"Bearer {served.token[:-1]}", f"Basic {served.token}"):
        with pytest.raises(InvalidStatus, match="403"):
            knock(served, additional_headers={"Authorization": wrong} if wrong else {})
        assert status(served, Authorization=wrong) == 401
    assert status(served, f"/api/none?token={served.token}", Cookie=f"token={served.token}") == 401
    assert status(served, Authorization=f"Bearer {served.token}") == 404
    page = httpx.get(served.address, trust_env=False)
    assert (page.status_code, served.token in page.text) == (200, False)
    assert served.token not in "".join(served.told)


@pytest.mark.parametrize("origin", FOREIGN)
def test_a_foreign_origin_gets_nothing_even_with_the_token(served, origin):
    headers = {"Authorization": f"Bearer {served.token}", "Origin": origin}
    with pytest.raises(InvalidStatus, match="403"):
        knock(served, additional_headers=headers)
    assert (status(served, **headers), status(served, "/", **headers)) == (403, 403)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("localhost:9000", 200),
        ("[::1]:9000", 200),
        ("BOX.example.net", 200),
        ("box.example.net:81", 403),
        ("rebound.example", 403),
        ("127.0.0.1.example", 403),
        ("localhost.example:80", 403),
    ],
)
def test_the_host_must_be_a_name_of_its_own(served, name, expected):
    assert status(served, "/", Host=name) == expected


async def test_another_machine_reaches_only_webhooks():
    guard = AccessMiddleware(PlainTextResponse("in"), ["token"], [])
    transport = httpx.ASGITransport(guard, client=("192.0.2.1", 1))
    headers = {"Authorization": "Bearer token", "X-Forwarded-For": "127.0.0.1"}
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost", headers=headers) as client:
        assert [(await client.post(path)).status_code for path in ("/x", "/webhooks/x")] == [403, 200]


def test_an_origin_is_read_as_a_browser_would_send_it():
    given = [" HTTPS://Box.Example:443/ ", "http://[::1]:81", "https://bücher.example"]
    assert [*map(normalise_origin, given)] == [
        "https://box.example",
        "http://[::1]:81",
        "https://xn--bcher-kva.example",
    ]
    for wrong in ("box.example", "*", "https://*.example", "https://box.example/app", "https://box:port"):
        with pytest.raises(BadRequestError, match="--origin"):
            normalise_origin(wrong)
