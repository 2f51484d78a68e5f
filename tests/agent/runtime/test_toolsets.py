import pytest

from agent.config.toolsets import BUILT_IN_TOOLSETS, expand_toolsets
from tests.rig.host import Driver, User
from tests.rig.model_server import call, say


def listed(model):
    return [tool["function"]["name"] for tool in model.requests[-1]["tools"]]


def test_toolsets_include_each_other_even_in_a_ring():
    toolsets = {**BUILT_IN_TOOLSETS, "a": ["B", "search"], "b": ["a", "web", "mcp__git"]}

    assert expand_toolsets(["A"], toolsets) == (
        "web_fetch",
        "web_search",
        "mcp__git",
        "mcp__git__*",
        "search",
    )
    assert expand_toolsets(["memory"], toolsets) == ("memory",)


async def test_a_rare_tool_is_named_in_the_prompt_and_carried_once_the_model_asks(agent, model):
    await agent.prompt("go", say("done"))
    assert "web_fetch" not in listed(model)
    assert "- web: " in model.requests[0]["messages"][0]["content"]
    assert len(model.bodies[0]) < 12_000
    before = listed(model)

    assert "web_fetch" in await agent.use("find_tools", query="fetch a page")
    await agent.prompt("go", say("done"))

    assert listed(model)[: len(before)] == before
    assert "web_fetch" in listed(model)
    assert model.breaks() == 1
    assert "A change to the list of tools" in await agent.command("/context")
    assert "No tool fits" in await agent.use("find_tools", query="xyzzy")


async def test_a_switch_holds_for_the_session_and_outlasts_it(host, agent, model):
    await agent.prompt("go", say("done"))
    assert "off: `run_command`" in await agent.command("/tools off Shell")
    await agent.command("/tools on run_code, web")
    await host.close(agent.session.id)
    user = User()
    agent = Driver(await host.open(user.make_frontend, agent.session.id), user, model)

    assert "switched run_command off" in await agent.run("true")
    assert {"run_command", "run_code", "web_fetch"} & set(listed(model)) == {"run_code", "web_fetch"}
    assert "switched run_command off" in await agent.use("run_code", code="tools.run_command(command='true')")
    assert "no toolset or tool `shel`" in await agent.command("/tools on shel")

    await agent.command("/tools reset")
    assert await agent.run("true") == "[exit code 0]"


async def test_a_role_names_toolsets_and_a_subagent_has_no_more_than_its_parent(
    start, model, home, configure
):
    configure('tools.off = ["write_file"]\ntoolsets.Look = ["files", "web"]')
    (home / "roles").mkdir()
    (home / "roles" / "scout.md").write_text("---\ntools: look\n---\nLook.")
    agent, seen = await start(), []

    def child(request):
        seen.extend(tool["function"]["name"] for tool in request["tools"])
        return say("nothing")

    await agent.prompt("go", call("delegate", tasks=[{"goal": "look", "role": "scout"}]), child, say("done"))

    assert {"read_file", "web_fetch"} <= set(seen)
    assert not {"write_file", "run_command", "memory"} & set(seen)


async def test_a_tool_that_lacks_a_key_says_what_it_needs(agent):
    assert "needs" in await agent.use("web_search", query="x")
    assert "web_search needs" in await agent.use("find_tools", query="web")
    assert "needs" in await agent.command("/tools")


@pytest.mark.parametrize(("key", "applies"), [("off", True), ("on", False)])
async def test_an_untrusted_project_can_only_switch_tools_off(start, model, project, key, applies):
    (project / ".talaria").mkdir()
    name = {"off": "run_command", "on": "web_fetch"}[key]
    (project / ".talaria" / "config.toml").write_text(f'tools.{key} = ["{name}"]')
    agent = await start()
    agent.user.choices = ["reject"]

    await agent.prompt("go", say("done"))

    assert name not in listed(model)
    assert bool(agent.user.approvals) != applies
