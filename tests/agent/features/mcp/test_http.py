import json
import socket
import sys

import pytest

from tests.agent.features.mcp.serving import status, toml

pytestmark = pytest.mark.thorough

DO = "mcp__s__do"
VISIT = """#!{}
import sys, urllib.request
urllib.request.urlopen(sys.argv[1])
"""


@pytest.fixture
def guarded(web, env, tmp_path):
    """It needs a login, and the user's browser agrees to anything."""
    browser = tmp_path / "browser"
    browser.write_text(VISIT.format(sys.executable))
    browser.chmod(0o755)
    env["BROWSER"], web.tokens = str(browser), set()
    return web


async def test_a_restart_goes_unnoticed_and_a_dropped_call_is_not_repeated(connect, web):
    web.plan = {"tools": [{"name": "do", "description": "Cut \ud83d"}]}
    agent = await connect(s={"url": web.url})

    web.sessions.clear()
    assert await agent.use(DO, a=1) == '{"do": {"a": 1}}'
    assert "Whether it took effect is not known" in await agent.use(DO, drop=True)
    await agent.use(DO, a=2)

    assert web.calls == [{"a": 1}, {"drop": True}, {"a": 2}]


async def test_a_server_that_refuses_pings_keeps_its_session(connect, web):
    web.plan = {"ping": {"error": {"code": -32603, "message": "Unknown method"}}}
    agent = await connect(s={"url": web.url})

    assert await agent.use(DO) == '{"do": {}}'
    assert len(web.sessions) == 1


async def test_a_compressed_answer_is_read_and_bounded(connect, web, monkeypatch):
    web.packs = True
    agent = await connect(s={"url": web.url})
    assert await agent.use(DO) == '{"do": {}}'

    monkeypatch.setattr("tools.mcp.line_buffer.MAX_MESSAGE_BYTES", 5_000)
    assert "It sent a message of more than" in await agent.use(DO, a="x" * 6_000)


async def test_status_notices_a_server_that_has_gone(connect, web):
    agent = await connect(s={"url": web.url})
    web.shutdown()
    web.server_close()

    assert ": connected" not in await agent.command("/mcp")
    assert "Nothing was sent" in await agent.use(DO)


async def test_a_wrong_transport_path_or_key_is_named(connect, guarded):
    agent = await connect(
        a={"url": guarded.url, "type": "sse"},
        b={"url": f"{guarded.origin}/private-path"},
        c={"url": guarded.url, "headers": {"Authorization": "Bearer wrong"}},
        d={"url": f"{guarded.origin}/moved"},
        e={"url": f"{guarded.origin}/page"},
    )
    answer = await status(agent)
    for part in ("405. Check its url, and whether its type", "404. Check its url", "401. Check the key"):
        assert part in answer
    assert "redirects elsewhere (HTTP 307)" in answer
    assert "answered with a web page" in answer
    assert "private-path" not in answer


async def test_only_a_login_opens_the_browser_and_its_token_is_refreshed(guarded, connect, home):
    agent = await connect(s={"url": guarded.url})
    assert "/mcp login s" in await status(agent, "needs login")
    assert guarded.authorizations == []

    assert "`s`: connected" in await agent.command("/mcp login s")
    guarded.tokens.clear()
    assert await agent.use(DO) == '{"do": {}}'

    assert guarded.grants == ["authorization_code", "refresh_token"]
    holders = [path for path in home.rglob("*") if path.is_file() and b"again-token" in path.read_bytes()]
    assert [(path.parent.name, path.stat().st_mode & 0o777) for path in holders] == [("mcp", 0o600)]
    assert "needs login" in await agent.command("/mcp logout s")
    assert guarded.revoked
    assert len(guarded.authorizations) == 1


async def test_a_client_that_was_registered_beforehand_is_used(guarded, connect, configure):
    guarded.registers = False
    agent = await connect(s={"url": guarded.url})
    assert "does not let Talaria register itself" in await agent.command("/mcp login s")

    with socket.create_server(("127.0.0.1", 0)) as free:
        back = f"http://127.0.0.1:{free.getsockname()[1]}/callback"
    oauth = {"issuer": guarded.origin, "client_id": "ours", "redirect_uri": back}
    configure(toml(s={"url": guarded.url, "oauth": oauth}))

    assert "`s`: connected" in await agent.command("/mcp login s")
    assert guarded.authorizations[0]["client_id"] == "ours"


async def test_a_login_in_the_terminal_serves_an_open_session(guarded, connect, cli):
    agent = await connect(s={"url": guarded.url})
    listing = cli("mcp", "list", "--json")
    assert (listing.returncode, json.loads(listing.stdout)[0]["state"]) == (1, "needs login")

    assert cli("mcp", "login", "S").stdout == "Logged in to s.\n"

    await status(agent, "`s`: connected")
