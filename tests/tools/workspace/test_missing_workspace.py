import asyncio

import pytest

from tests.rig.machine import eventually

CALLS = {
    "write_file": {"path": "new/b.txt", "content": "b"},
    "edit_file": {"path": "a.txt", "old_text": "a", "new_text": "b"},
    "read_file": {"path": "a.txt"},
    "search": {"pattern": "a"},
    "move_file": {"path": "a.txt", "new_path": "b.txt"},
    "delete_file": {"path": "a.txt"},
    "run_command": {"command": "touch b.txt"},
    "run_code": {"code": "print(1)"},
    "delegate": {"tasks": [{"goal": "Write b.txt"}]},
}


async def test_every_tool_fails_in_a_renamed_workspace_until_it_is_back(agent, project):
    (project / "a.txt").write_text("a")
    renamed = project.rename(project.with_name("renamed"))

    for tool, arguments in CALLS.items():
        assert "has been renamed, moved or deleted" in await agent.use(tool, **arguments), tool
        assert not project.exists(), tool

    renamed.rename(project)
    assert await agent.use("read_file", path="a.txt") == "1\ta"


async def test_a_workspace_that_is_deleted_while_the_user_is_asked_is_not_made_again(start, project):
    async def delete_and_allow():
        project.rmdir()
        return "once"

    agent = await start(mode="ask")
    agent.user.choices = [delete_and_allow]

    assert "has been renamed, moved or deleted" in await agent.use("write_file", path="a.txt", content="a")
    assert not project.exists()


@pytest.mark.thorough
async def test_undo_makes_nothing_in_a_renamed_workspace_and_works_once_it_is_back(agent, project):
    (project / "a.txt").write_text("a")
    await agent.use("delete_file", path="a.txt")
    renamed = project.rename(project.with_name("renamed"))

    ending = await agent.prompt("/undo")
    assert "has been renamed, moved or deleted" in f"{ending.error} {ending.answer}"
    assert not project.exists()

    renamed.rename(project)
    await agent.command("/undo")
    assert (project / "a.txt").read_text() == "a"


@pytest.mark.thorough
async def test_a_command_during_which_the_workspace_was_renamed_is_undone_once_it_is_back(agent, project):
    (project / "a.txt").write_text("a")
    (project / "untouched.txt").write_text("untouched")
    renamed = project.with_name("renamed")
    command = "echo b > a.txt; touch new; until [ -e moved ]; do sleep 0.02; done"
    running = asyncio.create_task(agent.run(command))
    await asyncio.to_thread(eventually, (project / "new").exists)
    project.rename(renamed)
    (renamed / "moved").touch()
    await running
    await agent.prompt("/diff")

    renamed.rename(project)
    await agent.command("/undo")

    left = {path.name: path.read_text() for path in project.iterdir() if path.name != "moved"}
    assert left == {"a.txt": "a", "untouched.txt": "untouched"}
