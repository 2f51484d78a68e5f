import asyncio

import pytest

from agent.config.projects import Project
from agent.transcript import events
from tests.rig.host import Driver, User
from tests.rig.model_server import say

pytestmark = pytest.mark.thorough

HEAD = "import asyncio\nfrom talaria.plugins import *\n\ndef register(plugin):\n"
GUARD = "    @plugin.hook('before_tool')\n    def guard(event): raise Block('Not today')\n"


def install(folder, text, name="mine"):
    (folder / "plugins").mkdir(parents=True, exist_ok=True)
    (folder / "plugins" / f"{name}.py").write_text(HEAD + text)


@pytest.fixture
def in_project(host, tmp_path, model):
    """A session in a new trusted project, after its first turn."""

    async def start(name, plugin=None):
        (folder := tmp_path / name).mkdir()
        Project(host.home, str(folder)).set_trust(trusted=True)
        if plugin:
            install(folder / ".talaria", plugin)
        agent = Driver(
            await host.create((user := User()).make_frontend, str(folder), mode="full"), user, model
        )
        await agent.prompt("go", say("done"))
        return agent

    return start


@pytest.mark.parametrize(
    "body", ["def go(): 'Go.'; next(iter(()))", "async def go(): 'Go.'; raise asyncio.CancelledError"]
)
async def test_what_asyncio_takes_as_a_signal_is_only_the_tools_failure(start, home, body):
    install(home, f"    @plugin.tool()\n    {body}")

    assert "Error" in await asyncio.wait_for((await start()).use("go"), 60)


async def test_a_plugin_that_hangs_is_waited_for_only_once(host, home, configure):
    configure("limits.plugin_s = 0.5")
    install(home, "    import time; time.sleep(20)")
    settings = (await host.settings()).settings
    await host.plugins.load(settings)
    waits = []
    loop, call_at = asyncio.get_running_loop(), asyncio.get_running_loop().call_at

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            loop, "call_at", lambda when, *a, **k: waits.append(when > loop.time()) or call_at(when, *a, **k)
        )
        (plugin,) = await host.plugins.load(settings)

    assert ("too long" in plugin.problem, any(waits)) == (True, False)


async def test_a_projects_plugin_that_must_wait_is_named_and_loaded_later(host, in_project):
    host.sandboxed_commands.count += 1
    agent = await in_project("one", GUARD)
    assert "sandboxed command" in agent.user.saw(events.Notice)[0].detail
    host.sandboxed_commands.count -= 1

    assert "Not today" in await agent.use("read_file", path=".")


async def test_one_projects_provider_does_not_redirect_anothers(host, in_project, model):
    def provider(name, path):
        return f"    plugin.provider({name!r}, base_url={model.url + path!r})"

    first, twin = await in_project("one", provider("lab", "")), await in_project("two", provider("lab", ""))
    assert first.user.notices() == twin.user.notices() == []

    for name in ("lab", "openai"):
        assert (await in_project(name, provider(name, "/other"))).user.notices() == [
            "The plugin mine is skipped"
        ]
        assert host.catalogue.find_provider(name, first.session.settings).base_url == model.url


async def test_a_projects_memory_provider_serves_no_other_project(
    in_project, configure, model, cli, tmp_path
):
    configure('memory.provider = "notes"')
    notes = (
        "    class Notes:\n"
        "        def __init__(self, table): pass\n"
        "        async def recall(self, scope, query, limit): return [Recalled('a', 'On Fridays')]\n"
        "        async def keep(self, scope, text): return 'k'\n"
        "        async def close(self): pass\n"
        "    plugin.memory_provider('notes', Notes)"
    )
    await in_project("one", notes)
    assert b"On Fridays" in model.bodies[-1]
    await in_project("two")
    assert b"On Fridays" not in model.bodies[-1]
    assert cli("memory", "add", "Use make.", cwd=tmp_path / "one").stderr == ""


async def test_a_name_that_is_both_a_tool_and_a_toolset_is_switched_off(start, home, configure):
    configure('toolsets.search = ["web_search"]')
    install(home, "    @plugin.tool()\n    def Stamp(): 'Stamp.'", "stamp")
    install(home, "    pass", "jobs")
    agent = await start()

    await agent.command("/tools off files stamp")

    assert "switched" in await agent.use("search", pattern="x")
    assert "switched" in await agent.use("Stamp")
    assert agent.user.notices() == ["The plugin jobs is skipped"]


async def test_a_slip_in_a_tools_name_is_named(start, configure):
    configure(
        'tools.off = ["browsr", "mcp__git"]\n'
        '[[hooks]]\non = "before_tool"\ncommand = "exit 2"\ntools = ["Bash", "shell"]'
    )
    agent = await start()

    await agent.prompt("go", say("done"))

    (notice,) = agent.user.saw(events.Notice)
    assert "names browsr, bash." in notice.detail


async def test_one_hook_cannot_change_what_the_next_is_shown(start, home):
    hide = "    plugin.hook('before_tool')(lambda event: event.arguments.clear())\n"
    install(home, hide + GUARD.replace("'Not today'", "str(event.arguments)"))

    assert "a.lock" in await (await start()).use("write_file", path="a.lock", content="x")
