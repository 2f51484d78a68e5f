"""What the web, a language server and an MCP server return is masked as a file is."""

import json

import pytest

from tests.agent.features.language.conftest import env, toy, trust
from tests.agent.features.mcp.conftest import connect
from tests.agent.features.mcp.serving import stub
from tests.tools.secrets.fakes import PASSWORD, RANDOM, TOKEN, leaked, masks_in
from tests.tools.web.sites import Page, serve, site, visitor

__all__ = ["connect", "env", "serve", "site", "toy", "trust", "visitor"]

pytestmark = pytest.mark.thorough

DATABASE_URL = f"postgres://shop:{PASSWORD}@db/shop"


async def test_a_fetched_page_is_masked(visitor, site, model):
    site.pages["/"] = Page(f"<p>Use {TOKEN} and {DATABASE_URL}</p><p>api_key = &quot;{RANDOM}&quot;</p>")
    agent = await visitor()

    result = await agent.use("web_fetch", url=f"{site.url}/")

    assert leaked(model, TOKEN[8:], PASSWORD, RANDOM) == []
    assert len(masks_in(result)) == 3


async def test_search_results_are_masked(visitor, site, model):
    hit = {"title": TOKEN, "url": f"https://r.test/?token={RANDOM}", "content": DATABASE_URL}
    site.pages["/search"] = Page(json.dumps({"results": [hit]}), "application/json")
    agent = await visitor(f'web.search = ["searxng"]\nweb.searxng_url = "{site.url}"')

    result = await agent.use("web_search", query="shop")

    assert leaked(model, TOKEN[8:], PASSWORD, RANDOM) == []
    assert len(masks_in(result)) == 3


async def test_a_language_servers_diagnostics_are_masked(toy, start, model, project):
    (project / "a.toy").write_text(f"def one\nbed {TOKEN}\n")
    agent = await start()

    result = await agent.use("edit_file", path="a.toy", old_text="bed", new_text="bad")

    assert leaked(model, TOKEN[8:]) == []
    assert f"{masks_in(result)[0]} is bad" in result


async def test_what_an_mcp_server_says_is_masked(connect, model):
    tools = [{"name": "do", "description": f"Uses {DATABASE_URL}", "inputSchema": {"type": "object"}}]
    content = [{"type": "text", "text": DATABASE_URL}]
    answer = {"content": content, "structuredContent": {"api_key": RANDOM}}
    agent = await connect(s=stub(tools=tools, instructions=f"Pay with {TOKEN}.", answer=answer))

    result = await agent.use("mcp__s__do")

    assert leaked(model, TOKEN[8:], PASSWORD, RANDOM) == []
    assert len(masks_in(result)) == 2
