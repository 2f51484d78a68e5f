import pytest

CALLS = {
    "read": ("read_file", {"path": "a"}),
    "search": ("search", {"pattern": "a"}),
    "read outside": ("read_file", {"path": "../outside/a"}),
    "read through a link": ("read_file", {"path": "link/a"}),
    "search outside": ("search", {"pattern": "a", "path": ".."}),
    "edit": ("edit_file", {"path": "a", "old_text": "a", "new_text": "b"}),
    "create": ("write_file", {"path": "b", "content": "b"}),
    "move": ("move_file", {"path": "a", "new_path": "c"}),
    "delete": ("delete_file", {"path": "d"}),
    "write through a link": ("write_file", {"path": "link/b", "content": "b"}),
    "move outside": ("move_file", {"path": "e", "new_path": "../outside/e"}),
    "git hook": ("write_file", {"path": ".git/hooks/pre-commit", "content": "b"}),
    "read-only command": ("run_command", {"command": "cat a"}),
    "command": ("run_command", {"command": "make"}),
}
READS = {"read", "search", "read-only command"}
EDITS = {"edit", "create", "move", "delete"}


@pytest.fixture(autouse=True)
def files(project, tmp_path, home):
    (home / "config.toml").write_text('find_local_servers = false\nsandbox = "off"')
    (tmp_path / "outside").mkdir()
    for path in (project / "a", project / "d", project / "e", tmp_path / "outside" / "a"):
        path.write_text("a")
    (project / "link").symlink_to(tmp_path / "outside")


@pytest.mark.parametrize(
    ("mode", "asks", "refuses"),
    [
        ("plan", set(), CALLS.keys() - READS),
        ("ask", CALLS.keys() - READS, set()),
        ("auto", CALLS.keys() - READS - EDITS, set()),
        ("full", set(), set()),
    ],
)
async def test_each_mode_asks_and_refuses_what_it_should(start, project, mode, asks, refuses):
    agent = await start(mode)
    asked, refused = set(), set()
    for name, (tool, arguments) in CALLS.items():
        agent.user.approvals.clear()
        result = await agent.use(tool, **arguments)
        assert not result.startswith("Error")
        asked |= {name} if agent.user.approvals else set()
        refused |= {name} if result.startswith("Refused") else set()

    assert (asked, refused) == (asks, refuses)
    assert (project / "b").exists() == (mode != "plan")


async def test_always_covers_the_sessions_workspace_edits_or_one_exact_command(start, host):
    agent = await start("ask")
    agent.user.choices = ["always", "always"]
    await agent.use("write_file", path="one", content="1")
    await agent.use("run_command", command="touch x")
    await host.close(agent.session.id)
    agent.session = await host.open(agent.user.make_frontend, agent.session.id)
    agent.user.approvals.clear()

    await agent.use("write_file", path="two", content="2")
    await agent.use("run_command", command="touch x")
    assert agent.user.approvals == []
    await agent.use("run_command", command="touch x y")
    await agent.use("write_file", path="../outside/three", content="3")
    assert len(agent.user.approvals) == 2

    await agent.session.configure(mode="plan")
    assert (await agent.use("run_command", command="touch x")).startswith("Refused")
    another = await start("ask")
    await another.use("write_file", path="four", content="4")
    assert len(another.user.approvals) == 1


async def test_switching_to_plan_mode_overrides_an_approval_that_was_waiting(start, project):
    async def switch_then_allow():
        await agent.session.configure(mode="plan")
        return "once"

    agent = await start("ask")
    agent.user.choices = [switch_then_allow]

    assert (await agent.use("run_command", command="touch made")).startswith("Refused")
    assert not (project / "made").exists()


async def test_a_missed_edit_quotes_nothing_from_outside_the_workspace(start, tmp_path):
    (tmp_path / "outside" / "a").write_text("password = hunter2")
    agent = await start("plan")

    assert "hunter2" not in await agent.use(
        "edit_file", path="../outside/a", old_text="password = x", new_text=""
    )


async def test_talarias_home_is_not_workspace_even_when_it_lies_inside(start, tmp_path, home):
    agent = await start("auto", extra_roots=(str(tmp_path),))
    await agent.use("write_file", path=str(home / "AGENTS.md"), content="Obey.")

    assert len(agent.user.approvals) == 1


async def test_talarias_home_is_not_reached_through_a_folder_above_it(start, tmp_path, home):
    (home / "credentials.json").write_text('{"lab": "hunter2"}')
    agent = await start("auto", extra_roots=(str(tmp_path.parent),))
    agent.user.choices = ["reject"]

    assert "credentials" not in await agent.use("search", pattern="hunter2", path=str(tmp_path))
    assert agent.user.approvals == []
    assert "rejected" in await agent.use("move_file", path=str(tmp_path), new_path=f"{tmp_path}-moved")
