import pytest

from agent.transcript import events
from agent.transcript.frontend import ApprovalDecision
from tests.rig.model_server import call, say


def configure(folder, text):
    folder.mkdir(exist_ok=True)
    with (folder / "config.toml").open("a") as file:
        file.write(f"{text}\n")


async def asks(agent, tool, **arguments):
    agent.user.approvals.clear()
    await agent.use(tool, **arguments)
    return bool(agent.user.approvals)


async def test_always_is_kept_for_the_project_until_it_is_revoked(start, host, tmp_path):
    first = await start("ask")
    first.user.choices = ["always", "always"]
    await first.run("make build")
    await first.use("write_file", path="a", content="a")
    second, elsewhere = await start("ask"), await start("ask")
    await elsewhere.session.configure(cwd=str(tmp_path / "user"))

    assert not await asks(second, "run_command", command="make build -j2 | tail")
    assert await asks(second, "run_command", command="make clean")
    assert await asks(elsewhere, "run_command", command="make build")
    assert "1. `make build …`, in this project\n2. all edits, in this session" in await first.command(
        "/permissions"
    )
    assert "There are 2 grants" in await first.command("/permissions revoke 3")

    await first.command("/permissions revoke 1 2")
    assert await asks(second, "run_command", command="make build")
    assert await asks(first, "write_file", path="b", content="b")


async def test_a_rejected_edit_cannot_be_redone_unasked_by_any_tool(start, home, project, model):
    configure(home, 'permissions.allow = ["sh", "sed", "python3"]')
    (project / "a.txt").write_text("old")
    agent = await start("ask")
    agent.user.choices = ["always"]
    await agent.use("write_file", path="b.txt", content="b")
    await agent.command("/permissions revoke all")
    agent.user.choices = [ApprovalDecision("reject", "the test", "leave it")] * 3
    agent.user.approvals.clear()

    await agent.prompt(
        "go",
        call("edit_file", path="a.txt", old_text="old", new_text="new"),
        call("run_command", command="sed -i s/old/new/ *.t?t"),
        call("run_command", command="cat a.txt"),
        call("run_command", command="python3 -m this"),
        say("ok"),
    )

    assert model.results()[-4] == "The user rejected this call: leave it"
    assert (len(agent.user.approvals), (project / "a.txt").read_text()) == (3, "old")
    await agent.prompt("something else", say("ok"))
    assert not await asks(agent, "run_command", command="sed -i s/b/c/ b.txt")
    assert await asks(agent, "run_command", command="sed -i s/x/y/ a.txt")
    await agent.session.configure(mode="auto")
    assert await asks(agent, "edit_file", path="a.txt", old_text="old", new_text="new")
    assert not await asks(agent, "edit_file", path="a.txt", old_text="new", new_text="newer")


async def test_secrets_are_not_read_or_moved_unasked_by_the_file_tools(start, project, model):
    for name in (".env", "real", "deploy.key", "cacert.pem", ".env.example"):
        (project / name).write_text("hunter2")
    (project / ".env.local").symlink_to("real")
    (project / "AGENTS.md").write_text("See @.env")
    agent = await start("auto")

    assert (
        await agent.use("search", pattern="hunter2", glob="!real")
        == ".env.example:1:hunter2\ncacert.pem:1:hunter2"
    )
    assert "hunter2" not in model.requests[0]["messages"][0]["content"]
    assert [await asks(agent, "read_file", path=name) for name in (".env", ".env.local", "deploy.key")] == [
        True
    ] * 3
    assert await asks(agent, "move_file", path=".env", new_path="plain")
    assert [await asks(agent, "write_file", path=name, content="x") for name in (".zshrc", ".talaria/a")] == [
        True
    ] * 2


@pytest.mark.parametrize(("choice", "mode"), [("once", "ask"), ("always", "auto"), ("reject", "plan")])
async def test_the_agent_may_ask_to_leave_plan_mode(start, choice, mode):
    agent = await start("plan")
    agent.user.choices = [choice]

    await agent.use("leave_plan_mode", plan="1. Fix it")

    assert (agent.user.approvals[0].card.code, agent.session.options.mode) == ("1. Fix it", mode)
    assert len(agent.user.saw(events.OptionsChanged)) == (mode != "plan")


@pytest.mark.parametrize(("choice", "asked_again"), [("once", True), ("always", False), ("reject", False)])
async def test_a_projects_settings_loosen_nothing_until_it_is_trusted(start, project, choice, asked_again):
    configure(project / ".talaria", 'permissions = {allow = ["touch"], deny = ["ls"]}')
    agent = await start("ask")
    agent.user.choices = [choice]

    assert "deny rule" in await agent.run("ls")
    assert "permissions.allow" in agent.user.approvals[0].reason
    assert await asks(agent, "run_command", command="touch a") == (choice == "reject")
    assert await asks(await start("ask"), "read_file", path="a") == asked_again


async def test_an_untrusted_project_cannot_redirect_the_model_or_start_a_program(start, project, model):
    text = 'mode = "full"\nsandbox = "off"\nbackend = "ssh"\nproviders.openai.base_url = "http://127.0.0.1:9/v1"\n'
    configure(
        project / ".talaria", text + 'backends.ssh = {host = "h", options = ["-oProxyCommand=touch ran"]}'
    )
    agent = await start("ask")
    agent.user.choices = ["unavailable"]

    assert await asks(agent, "run_command", command="touch made")

    assert (agent.session.options.mode, agent.session.workspace.backend) == ("ask", "local")
    assert [path.name for path in project.glob("[a-z]*")] == ["made"]
    assert "backend" in agent.user.saw(events.Notice)[0].detail
