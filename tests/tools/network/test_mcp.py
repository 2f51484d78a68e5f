"""An MCP server that lies behind a proxy."""

import pytest

from tests.agent.features.mcp.conftest import connect, web  # noqa: F401 - fixtures
from tests.agent.features.mcp.serving import status


@pytest.fixture
def far_url(web, proxy, monkeypatch):  # noqa: F811
    monkeypatch.setenv("ALL_PROXY", proxy.url("socks"))
    return web.url.replace("127.0.0.1", "far.test")


async def test_a_server_is_reached_through_socks(connect, far_url, proxy):  # noqa: F811
    agent = await connect(s={"url": far_url})

    assert await agent.use("mcp__s__do") == '{"do": {}}'
    assert set(proxy.asked) == {("SOCKS", "far.test")}


async def test_a_bad_proxy_is_named(connect, far_url, proxy):  # noqa: F811
    proxy.login = "me:right"

    assert r"The proxy in ALL\_PROXY" in await status(await connect(s={"url": far_url}))
