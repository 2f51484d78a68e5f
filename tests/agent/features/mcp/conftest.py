import pytest

from tests.agent.features.mcp.serving import WebServer, status, toml


@pytest.fixture
def connect(start, configure):
    """A session whose servers have each connected or failed."""

    async def connect(mode="full", **servers):
        configure(toml(**servers))
        agent = await start(mode)
        await status(agent)
        return agent

    return connect


@pytest.fixture
def web():
    server = WebServer()
    yield server
    server.shutdown()
    server.server_close()
