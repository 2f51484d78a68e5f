"""Undo does not reach a backend on another machine, so `auto` asks before it edits there."""

import pytest

from tests.e2e.test_policy import PLUGIN

pytestmark = pytest.mark.thorough


@pytest.fixture
def remote(start, home, project):
    async def remote(settings=""):
        (home / "plugins").mkdir()
        registration = "def register(plugin):\n    plugin.backend('subshell', Subshell)\n"
        (home / "plugins" / "subshell.py").write_text(f"{PLUGIN}\n{registration}")
        (home / "config.toml").write_text(
            f'find_local_servers = false\nbackend = "subshell"\nbackends.subshell.greeting = "hi"\n{settings}'
        )
        (project / "data").write_text("kept")
        return await start("auto")

    return remote


async def test_a_deletion_asks_and_says_why(remote, project):
    agent = await remote()
    agent.user.choices = ["reject"]

    await agent.use("delete_file", path="data")

    assert (project / "data").exists()
    assert "undo does not reach the subshell backend" in agent.user.approvals[0].reason


async def test_one_answer_covers_the_sessions_edits(remote, project):
    agent = await remote()
    agent.user.choices = ["always"]

    await agent.use("write_file", path="new", content="x")
    await agent.use("move_file", path="new", new_path="moved")
    await agent.use("delete_file", path="data")

    assert [path.name for path in project.iterdir()] == ["moved"]
    assert len(agent.user.approvals) == 1


async def test_nothing_is_asked_of_a_user_who_has_turned_checkpoints_off(remote, project):
    agent = await remote("checkpoints = false")

    await agent.use("delete_file", path="data")

    assert not (project / "data").exists()
    assert agent.user.approvals == []
