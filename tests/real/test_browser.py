"""Real Chromium, on pages that each test serves itself."""

import asyncio
import base64
import io
import json
import os
import re
from contextlib import suppress

import psutil
import pytest
from PIL import Image

from sessions.ledger.entries import Result
from sessions.ledger.values import Text
from tests.rig.editor import PATIENCE_S
from tests.rig.machine import eventually, is_running, pids_in, require
from tests.rig.model_server import call, say
from tests.rig.scripted_subagents import cast, does, told
from tests.rig.wire_formats import Says
from tests.tools.web.sites import Page, looked_up, moved, serve, site, visitor
from tools.web.browser_install import missing_browser_requirements

__all__ = ["looked_up", "serve", "site", "visitor"]

SHOP = """<!doctype html><title>Shop</title><body style="background: rgb(0, 128, 128)"><h1>Shop</h1>
<img src="/logo.png" alt="Logo"><form method="post" action="/order"><label>Name <input name="who"></label>
<select name="size" aria-label="Size"><option>Small<option>Large</select></form>
<button onclick="cart.add()">Add</button><a href="/file">Price list</a>
<a href="/help" target="_blank">Help</a>
<button onclick="this.textContent = confirm('Sure?') ? 'Emptied' : 'Kept'">Empty</button>
<button onclick="while (true);">Spin</button><script>console.log("ready")</script>"""


@pytest.fixture(autouse=True)
def shop(site):
    lacks = missing_browser_requirements(None, os.environ)
    require(not lacks, lacks)
    site.pages |= {
        "/": Page(SHOP, headers={"Set-Cookie": "seen=1"}),
        "/order": lambda visit: Page(f"<h1>Ordered {visit.body.decode()}</h1>"),
        "/file": Page("1,2", "text/csv", headers={"Content-Disposition": "attachment"}),
        "/help": Page("<h1>Ask us</h1>"),
    }


def ref(tree, name):
    return re.findall(rf'"{name}"[^\n]*?\[ref=(\w+)\]', tree)[-1]


def browsers(pid=None):
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.Error):
            found += [process.pid] * bool(re.search("chrom|edge|node", process.name(), re.IGNORECASE))
    return found


def user_of(agent):
    return lambda action, **arguments: agent.use("browser", action=action, **arguments)


async def test_it_drives_a_page_and_asks_for_all_but_looking(visitor, site, looked_up):
    agent = await visitor(mode="ask")
    do = user_of(agent)
    assert ("No page is open" in await do("snapshot"), browsers()) == (True, [])

    tree = await do("navigate", url=site.url)
    assert 'heading "Shop"' in tree
    await do("screenshot")
    picture = Image.open(io.BytesIO(base64.b64decode(agent.entries(Result)[-1].images[0].data)))
    assert (picture.size, picture.getpixel((600, 600))[:3]) == ((1280, 800), (0, 128, 128))
    assert "Unread errors" in await do("click", ref=ref(tree, "Add"))
    console = await do("console")
    assert all(each in console for each in ("log: ready", "cart is not defined", f"404 GET {site.url}/logo"))
    assert len(agent.user.approvals) == 2
    assert agent.user.approvals[1].card.title == f'Click button "Add" at {site.url}/'

    tree = await do("click", ref=ref(tree, "Empty"))
    assert "dismissed" in tree
    tree = await do("click", ref=ref(tree, "Kept"), accept_dialog=True)
    assert 'button "Emptied"' in tree
    assert "A download was refused" in await do("click", ref=ref(tree, "Price list"))
    assert "has no ref" in await do("click", ref="e1 >> css=body")
    await do("type", ref=ref(tree, "Size"), text="Large")
    await do("type", ref=ref(tree, "Name"), text="Zoe")
    assert "Ordered who=Zoe&size=Large" in await do("press", text="Enter")
    await do("click", ref=ref(await do("navigate", url=site.url), "Help"))
    await asyncio.to_thread(eventually, lambda: "/help" in site.paths())
    assert "Ask us" in await do("press", text="Tab") + await do("snapshot")
    assert looked_up == []
    assert not any("Proxy-Authorization" in visit.headers for visit in site.visits)

    pids = browsers()
    await agent.session.close()
    assert pids
    await asyncio.to_thread(eventually, lambda: not any(map(is_running, pids)))


async def test_plan_mode_may_look_and_not_act(visitor, site):
    do = user_of(await visitor(mode="plan"))
    assert "Plan mode" in await do("click", ref=ref(await do("navigate", url=site.url), "Add"))


async def test_the_guard_and_deny_rules_hold_for_all_that_a_page_loads(visitor, site, serve, tmp_path):
    agent, other = await visitor('permissions.deny_tools = ["browser denied.test"]'), serve()
    do, secret = user_of(agent), tmp_path / "secret.txt"
    secret.write_text("classified")
    site.pages["/bounce"] = moved(other.url)
    site.pages["/"] = Page(f"""<img src="{other.url}/a"><img src="/bounce"><iframe src="{other.url}"></iframe>
        <img src="http://a.test:{other.port}/"><iframe src="{secret.as_uri()}"></iframe>
        <img src="http://denied.test:{site.port}/denied"><img src="http://cdn.test:{site.port}/cdn">
        <iframe src="http://cdn.test:{site.port}/help"></iframe>
        <iframe loading="lazy" src="/lazy" style="margin-top: 20000px"></iframe>
        <script>new WebSocket("ws://127.0.0.1:{other.port}"); new WebSocket("ws://127.0.0.1:{site.port}/ws");
        new Worker(URL.createObjectURL(new Blob(['fetch("{other.url}")'])));
        fetch("https://localhost:{other.port}")</script>""")

    tree = await do("navigate", url=site.url)
    await asyncio.to_thread(eventually, lambda: {"/ws", "/cdn", "/help"} <= set(site.paths()))
    tree += await do("snapshot")

    assert all(each in tree for each in (f'["127.0.0.1:{other.port}"]', "forbids denied.test", "Ask us"))
    assert "classified" not in tree
    assert "private or local" in await do("navigate", url=f"{site.url}/bounce")
    assert "private or local" in await do("navigate", url=f"http://a.test:{other.port}/")
    assert "must begin with http" in await do("navigate", url=secret.as_uri())
    assert (other.connections, "/denied" in site.paths()) == (0, False)


async def test_a_tab_goes_to_another_host_only_through_the_gate(visitor, site):
    do, far = user_of(await visitor()), f"http://b.test:{site.port}/help"
    site.pages["/away"] = moved(far)
    site.pages["/"] = Page(f'<a href="{far}">Link</a> <a href="/away" target="_blank">Tab</a>')

    assert f"navigate to {far}" in await do("navigate", url=f"{site.url}/away")
    tree = await do("navigate", url=site.url)
    for name in ("Link", "Tab"):
        assert f"navigate to {far}" in (tree := await do("click", ref=ref(tree, name)))
    assert "/help" not in site.paths()
    assert "Ask us" in await do("navigate", url=far)


async def test_it_gets_over_a_stuck_page_a_cancel_and_its_own_death(visitor, site):
    agent = await visitor("web.timeout_s = 5")
    do, site.pages["/slow"] = user_of(agent), lambda visit: site.stopped.wait() and Page()
    assert "failed" in await do("click", ref=ref(await do("navigate", url=site.url), "Spin"))

    turn = asyncio.create_task(agent.prompt("go", call("browser", action="navigate", url=f"{site.url}/slow")))
    await asyncio.to_thread(eventually, lambda: "/slow" in site.paths())
    agent.session.cancel()
    assert (await turn).reason == "cancelled"
    assert "Ask us" in await do("navigate", url=f"{site.url}/help")

    for pid in browsers():
        with suppress(psutil.NoSuchProcess):
            psutil.Process(pid).kill()
    await asyncio.to_thread(eventually, lambda: not any(map(is_running, browsers())))
    await do("snapshot")
    assert "Ask us" in await do("navigate", url=f"{site.url}/help")


def test_it_ends_when_talaria_is_killed(launch, configure, model, project, site):
    configure(f'mode = "full"\nfind_local_servers = false\nweb.allow_private = ["127.0.0.1:{site.port}"]')
    editor = launch()
    editor.open(project)
    model.play(call("browser", action="navigate", url=f"{site.url}/help"), say("done"))
    editor.prompt("go")
    pids = browsers(editor.process.pid)
    assert len(pids) > 2

    editor.process.kill()

    eventually(lambda: not any(map(is_running, pids)))


async def test_the_qa_crew_reports_the_bugs_that_two_browsers_saw(visitor, site, model):
    def click_add(request):
        return does("browser", action="click", ref=ref(request["messages"][-1]["content"], "Add"))

    def report(request):
        seen = next(m["content"] for m in reversed(request["messages"]) if m["role"] == "tool")
        bug = {"title": "Add does nothing", "severity": "high", "category": "function", "url": site.url}
        bug |= {"steps": ["Click Add"], "expected": "An item", "actual": "An error"}
        bug["evidence"] = re.search(r"uncaught: .* defined", seen)[0]
        return Says(json.dumps({"url": site.url, "bugs": [bug], "checked": ["Add"], "not_checked": []}))

    steps = [does("browser", action="navigate", url=site.url), click_add, does("browser", action="console")]
    cast(
        model,
        **{"Open the page": [*steps, Says("It is broken."), report], "Follow the steps": [*steps, report]},
    )

    answer = await (await visitor()).command(f"/crew qa {site.url}")

    assert json.loads(answer)["bugs"][0]["evidence"] == "uncaught: ReferenceError: cart is not defined"
    assert "Add does nothing" in told(model, "Objective")
    assert [visit.headers["Cookie"] for visit in site.visits if visit.path == "/"] == [None, None]
    await asyncio.to_thread(eventually, lambda: not any(map(is_running, browsers())))


async def test_a_browser_that_never_starts_is_stopped(visitor, site, tmp_path, monkeypatch):
    program = tmp_path / "stuck"
    program.write_text(f"#!/bin/sh\nsleep 600 &\necho $! > {tmp_path}/pids\nwait\n")
    program.chmod(0o755)
    agent = await visitor(f'web.browser = "{program}"')
    agent.model.play(call("browser", action="navigate", url=site.url))
    turn = agent.session.submit([Text(text="go")])
    (pid,) = await asyncio.to_thread(pids_in, tmp_path / "pids", 1)
    turn.cancel()
    await turn.result()

    monkeypatch.setattr("tools.web.browser._START_ALLOWANCE_S", -29.9)
    assert "did not respond within 0.1 s" in await user_of(agent)("navigate", url=site.url)
    eventually(lambda: not is_running(pid))


async def test_a_browser_that_is_frozen_ends_with_its_session(visitor, site, host):
    agent = await visitor()
    await user_of(agent)("navigate", url=site.url)
    started = [psutil.Process(pid) for pid in browsers()]
    next(each for each in started if "--remote-debugging-pipe" in " ".join(each.cmdline())).suspend()

    await asyncio.wait_for(host.close(agent.session.id), PATIENCE_S)

    eventually(lambda: not any(is_running(each.pid) for each in started))
